"""Every estimator and verb, on every kind and size of input, beside the usual peer."""
