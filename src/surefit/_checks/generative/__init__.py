"""Checks of naive Bayes and discriminants."""
