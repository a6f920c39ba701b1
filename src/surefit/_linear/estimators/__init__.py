"""The public classes, a module for each model."""
