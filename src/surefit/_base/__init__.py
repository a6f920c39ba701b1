"""What every estimator shares: reading input, roles and the model file."""
