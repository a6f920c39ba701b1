"""Rows that stay in files, in an iterable or on a cluster, and the passes that visit them."""
