"""Quantile regression, and the densities that its errors need."""
