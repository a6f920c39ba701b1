"""Checks of any classifier or regressor. They see it whole, with its wrappers and pipeline."""
