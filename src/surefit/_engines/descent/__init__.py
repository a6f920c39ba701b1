"""One pass of averaged stochastic gradient descent, with steps scaled by curvature."""
