"""Covariances and profile likelihoods at an optimum."""
