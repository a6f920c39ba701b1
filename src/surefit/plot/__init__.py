"""Plots of fitted models. Each takes a Matplotlib `ax`, or makes one, and returns it."""

from surefit.plot._tree import tree

__all__ = ["tree"]
