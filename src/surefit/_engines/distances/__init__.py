"""Distances between rows: all pairs in tiles, and exact searches for the nearest."""
