"""The seeded study of `surefit.check`. Each public module here lists its `SCENARIOS`."""
