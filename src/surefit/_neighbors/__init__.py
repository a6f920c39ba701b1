"""Nearest neighbours and locally weighted regression."""
