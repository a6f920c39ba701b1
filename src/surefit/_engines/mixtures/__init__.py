"""Gaussian densities, and EM for mixtures of them."""
