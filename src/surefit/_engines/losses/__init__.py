"""The losses that linear models, boosting and descent share."""
