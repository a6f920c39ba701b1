"""Summaries and comparisons, and the tables that they print."""
