"""What can be asked of a fitted linear model: errors, tests, intervals, effects and tables."""
