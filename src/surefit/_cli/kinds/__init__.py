"""A module for each kind of `--model`: it chooses the estimator, and sums up its fit."""
