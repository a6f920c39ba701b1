"""Checks of models that rest on distances or margins between rows."""
