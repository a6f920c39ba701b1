"""A table of numbers, read in blocks of centred rows, and its sums by class."""
