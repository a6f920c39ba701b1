"""The one layout of trees, and what reads it."""
