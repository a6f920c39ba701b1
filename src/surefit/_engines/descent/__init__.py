"""One pass over chunks: by Newton's method on few columns, and by stochastic steps on many."""
