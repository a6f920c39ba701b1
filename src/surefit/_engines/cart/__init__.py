"""Trees with exact splits: ranking, searching, growing and pruning."""
