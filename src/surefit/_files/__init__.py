"""Reading data files, and typing the cells of delimited text."""
