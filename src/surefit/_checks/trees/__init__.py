"""Checks of trees, forests and boosting."""
