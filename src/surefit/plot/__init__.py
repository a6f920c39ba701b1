"""Plots of fitted models. Each takes a Matplotlib `ax`, or makes one, and returns it."""
