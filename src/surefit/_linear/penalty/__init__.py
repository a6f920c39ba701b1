"""What models with a penalty add: its options, its path, and the choice of its strength."""
