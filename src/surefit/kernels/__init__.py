"""Kernels, for `SVC`, `KernelRidge`, `GaussianProcessRegressor` and the feature maps.

They add, multiply, and scale by positive numbers. They use the numbers as given.

>>> from surefit.kernels import RBF, Polynomial
>>> Polynomial(degree=2)([[1, 2]], [[3, 4], [3, -1]])
array([[144.,   4.]])
>>> 2 * RBF(gamma=0.5) + Polynomial(degree=2)
2 * RBF(gamma=0.5) + Polynomial(degree=2, gamma=1.0, coef0=1.0)
"""

from surefit.kernels._kernels import RBF, Kernel, Laplacian, Linear, Matern, Polynomial

__all__ = ["RBF", "Kernel", "Laplacian", "Linear", "Matern", "Polynomial"]
