"""Races against peers. Run `python -m benchmarks --help`."""
