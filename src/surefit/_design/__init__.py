"""The design matrix: dense, sparse and integer-coded blocks, summed over row chunks."""
