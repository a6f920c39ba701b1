"""Checks of linear models that have a penalty."""
