"""Clusters, mixtures and components."""
