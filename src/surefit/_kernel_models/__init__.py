"""Support vector machines, kernel ridge, Gaussian processes and kernel features."""
