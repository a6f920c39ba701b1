"""The HTML report of a supervised model."""
