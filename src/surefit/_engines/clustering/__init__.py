"""k-means: seeding, the nearest centre of each row, and Lloyd's iteration."""
