"""Checks of linear models and GLMs. They use score tests at the one fit, and rarely refit."""
