"""The checks of `drift`. They take a `DriftContext`."""
