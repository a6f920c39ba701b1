"""From scores to decisions: wrappers, evaluation and comparison, for any estimator."""
