"""Rows that stay in their chunks or on their device, as an estimator sees them."""
