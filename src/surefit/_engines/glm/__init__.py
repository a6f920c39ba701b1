"""Newton's method for a linear predictor, with its conditioning and its hard cases."""
