"""The command line, and the data files that it reads and writes."""
