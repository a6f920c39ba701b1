"""Checks of clusters, mixtures and components."""
