"""Each kernel's formula, its derivatives, its default width and its spectrum."""

import dataclasses
import math
from collections.abc import Iterator
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import scipy.sparse

from surefit._engines.distances.measures import DOT, MANHATTAN, SQUARED
from surefit._engines.distances.points import Points
from surefit._engines.kernels.matrices import Compiled
from surefit._engines.kernels.program import DECAY, POWER, ROOT_DECAY, Factor, as_program
from surefit._runtime.messages import require_choice, require_count, require_number
from surefit._saved import record
from surefit._types import Floats
from surefit.errors import DataError, SurefitError

Products = list[tuple[Factor, ...]]

# For each nu, the polynomial in r that multiplies exp(-r), and that of its slope in log(length).
_MATERN = {
    0.5: ((1.0, 0.0, 0.0, 0.0), (0.0, 1.0, 0.0, 0.0)),
    1.5: ((1.0, 1.0, 0.0, 0.0), (0.0, 0.0, 1.0, 0.0)),
    2.5: ((1.0, 1.0, 1 / 3, 0.0), (0.0, 0.0, 1 / 3, 1 / 3)),
}


def _as_points(values: Any) -> Points:
    if scipy.sparse.issparse(values):
        points = scipy.sparse.csr_array(values, dtype=np.float64, copy=True)
        points.check_format(full_check=True)
        points.sum_duplicates()
    else:
        points = np.ascontiguousarray(np.atleast_2d(values), np.float64)
    numbers = points.data if scipy.sparse.issparse(points) else points
    if points.ndim != 2 or not np.isfinite(numbers).all():
        raise DataError("A kernel takes matrices of finite numbers, with a point in each row.")
    return points


class Kernel:
    """The base of the built-in kernels. A kernel of your own is a plain function."""

    _width: ClassVar[str | None] = None  # the field that is tuned, and that None leaves to the data

    def __call__(self, X: Any, Z: Any = None) -> Floats:
        """The kernel of each row of `X` with each row of `Z`, which is `X` by default.

        A width left at None suits columns of variance 1.
        """
        rows = _as_points(X)
        columns = rows if Z is None else _as_points(Z)
        return self._resolved(np.ones(rows.shape[1]))._compiled().at(columns).matrix(rows)

    def __add__(self, other: Any) -> "Kernel":
        is_kernel = isinstance(other, Kernel)
        return KernelSum(self, other) if is_kernel else NotImplemented  # type: ignore[arg-type]

    def __radd__(self, other: Any) -> "Kernel":
        """So that `sum` works, which starts from zero."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __mul__(self, other: Any) -> "Kernel":
        if isinstance(other, Real):
            return ScaledKernel(other, self)  # type: ignore[arg-type]
        is_kernel = isinstance(other, Kernel)
        return KernelProduct(self, other) if is_kernel else NotImplemented  # type: ignore[arg-type]

    __rmul__ = __mul__

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __post_init__(self) -> None:
        if self._width and getattr(self, self._width) is not None:
            require_number(self._width, getattr(self, self._width), 0, ends="()")

    def _products(self) -> Products:
        raise NotImplementedError

    def _slopes(self) -> list[Products]:
        """The derivative in the logarithm of each of `_numbers`."""
        return []

    def _default_width(self, variances: Floats) -> float:
        return 1 / float(variances.sum())

    def _frequencies(self, random: Any, shape: tuple[int, int]) -> Floats:
        """Rows drawn from the kernel's Fourier transform."""
        raise SurefitError(
            f"{self!r} does not depend on differences alone, so it has no Fourier features. Use "
            "Nystroem, or approximation='nystroem'."
        )

    def _compiled(self) -> Compiled:
        return Compiled(as_program(self._products()))

    def _is_stationary(self) -> bool:
        return all(factor.measure != DOT for product in self._products() for factor in product)

    def _peak(self) -> float:
        """The kernel of a point with itself, where that is the same for all."""
        return float(self._compiled().diagonal(np.zeros((1, 1)))[0])

    def _parts(self) -> dict[str, "Kernel"]:
        return {name: part for name, part in vars(self).items() if isinstance(part, Kernel)}

    def _changed(self, **fields: Any) -> Any:
        return dataclasses.replace(self, **fields)  # type: ignore[type-var]

    def _resolved(self, variances: Floats) -> "Kernel":
        """With any width that was left out chosen for columns of these variances."""
        fields: dict[str, Any] = {k: part._resolved(variances) for k, part in self._parts().items()}
        if self._width and getattr(self, self._width) is None:
            fields[self._width] = self._default_width(variances if variances.any() else np.ones(1))
        return self._changed(**fields)  # type: ignore[no-any-return]

    def _numbers(self) -> list[float]:
        own = [getattr(self, self._width)] if self._width else []
        return own + [number for part in self._parts().values() for number in part._numbers()]

    def _with_numbers(self, numbers: Iterator[float]) -> "Kernel":
        fields: dict[str, Any] = {self._width: next(numbers)} if self._width else {}
        fields |= {name: part._with_numbers(numbers) for name, part in self._parts().items()}
        return self._changed(**fields)  # type: ignore[no-any-return]


@record
class Linear(Kernel):
    """`x.z`"""

    def _products(self) -> Products:
        return [(Factor(DOT, POWER, 1.0, (1.0, 0.0, 1.0, 0.0)),)]


@record
class Polynomial(Kernel):
    """`(gamma x.z + coef0)^degree`. A `gamma` of None is 1 / the sum of the columns' variances."""

    degree: int = 3
    gamma: float | None = 1.0
    coef0: float = 1.0

    _width = "gamma"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("degree", self.degree, 1, 1000)
        if isinstance(self.coef0, Real) and self.coef0 < 0:
            raise SurefitError(
                f"With coef0={self.coef0!r} the polynomial kernel is not positive semidefinite. "
                "It must be at least 0."
            )
        require_number("coef0", self.coef0, 0)

    def _power(self, scale: float, offset: float, degree: int) -> Factor:
        return Factor(DOT, POWER, self.gamma or 1.0, (scale, offset, degree, 0.0))

    def _products(self) -> Products:
        return [(self._power(1.0, self.coef0, self.degree),)]

    def _slopes(self) -> list[Products]:
        return [[(self._power(self.degree, self.coef0, self.degree - 1), self._power(1.0, 0.0, 1))]]


class _Exponential(Kernel):
    gamma: float | None
    _measure: ClassVar[int]
    _width = "gamma"

    def _products(self) -> Products:
        return [(Factor(self._measure, DECAY, self.gamma or 1.0, (1.0, 0.0, 0.0, 0.0)),)]

    def _slopes(self) -> list[Products]:
        return [[(Factor(self._measure, DECAY, self.gamma or 1.0, (0.0, -1.0, 0.0, 0.0)),)]]


@record
class RBF(_Exponential):
    """`exp(-gamma |x - z|^2)`. By default `gamma` is 1 / the sum of the columns' variances."""

    gamma: float | None = None

    _measure = SQUARED

    def _frequencies(self, random: Any, shape: tuple[int, int]) -> Floats:
        return np.asarray(math.sqrt(2 * (self.gamma or 1.0)) * random.standard_normal(shape))


@record
class Laplacian(_Exponential):
    """`exp(-gamma |x - z|_1)`. By default `gamma` is 1 / the sum of the standard deviations."""

    gamma: float | None = None

    _measure = MANHATTAN

    def _default_width(self, variances: Floats) -> float:
        return 1 / float(np.sqrt(variances).sum())

    def _frequencies(self, random: Any, shape: tuple[int, int]) -> Floats:
        return np.asarray(self.gamma * random.standard_cauchy(shape))


@record
class Matern(Kernel):
    """For rougher functions than `RBF`'s: `nu` of 0.5, 1.5 or 2.5 gives 0, 1 or 2 derivatives.

    By default `length_scale` squared is half the sum of the columns' variances.
    """

    length_scale: float | None = None
    nu: float = 1.5

    _width = "length_scale"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("nu", self.nu, list(_MATERN))

    def _default_width(self, variances: Floats) -> float:
        return math.sqrt(variances.sum() / 2)

    def _decay(self, polynomial: int) -> Products:
        rate = 2 * self.nu / (self.length_scale or 1.0) ** 2
        return [(Factor(SQUARED, ROOT_DECAY, rate, _MATERN[self.nu][polynomial]),)]

    def _products(self) -> Products:
        return self._decay(0)

    def _slopes(self) -> list[Products]:
        return [self._decay(1)]

    def _frequencies(self, random: Any, shape: tuple[int, int]) -> Floats:
        spread = np.sqrt(2 * self.nu / random.chisquare(2 * self.nu, (shape[0], 1)))
        return np.asarray(spread * random.standard_normal(shape) / self.length_scale)


def _bracketed(kernel: Kernel) -> str:
    return f"({kernel!r})" if isinstance(kernel, KernelSum) else repr(kernel)


def _multiplied(left: Products, right: Products) -> Products:
    return [a + b for a in left for b in right]


@record
class ScaledKernel(Kernel):
    scale: float
    kernel: "BuiltIn"

    _width = "scale"

    def __post_init__(self) -> None:
        if not 0 < self.scale < math.inf:
            raise SurefitError(
                f"A kernel times {self.scale!r} is not positive semidefinite, or is zero. Scale it "
                "by a positive number."
            )

    def __repr__(self) -> str:
        return f"{self.scale:.6g} * {_bracketed(self.kernel)}"

    def _scaled(self, products: Products) -> Products:
        return [(first.times(self.scale), *rest) for first, *rest in products]

    def _products(self) -> Products:
        return self._scaled(self.kernel._products())

    def _slopes(self) -> list[Products]:
        return [self._products(), *map(self._scaled, self.kernel._slopes())]

    def _frequencies(self, random: Any, shape: tuple[int, int]) -> Floats:
        return self.kernel._frequencies(random, shape)


@record
class KernelSum(Kernel):
    left: "BuiltIn"
    right: "BuiltIn"

    def __repr__(self) -> str:
        return f"{self.left!r} + {self.right!r}"

    def _products(self) -> Products:
        return self.left._products() + self.right._products()

    def _slopes(self) -> list[Products]:
        return self.left._slopes() + self.right._slopes()

    def _frequencies(self, random: Any, shape: tuple[int, int]) -> Floats:
        left, right = self.left._frequencies(random, shape), self.right._frequencies(random, shape)
        is_left = random.uniform(0, self._peak(), (shape[0], 1)) < self.left._peak()
        return np.where(is_left, left, right)


@record
class KernelProduct(Kernel):
    left: "BuiltIn"
    right: "BuiltIn"

    def __repr__(self) -> str:
        return f"{_bracketed(self.left)} * {_bracketed(self.right)}"

    def _products(self) -> Products:
        return _multiplied(self.left._products(), self.right._products())

    def _slopes(self) -> list[Products]:
        left, right = self.left._products(), self.right._products()
        return [_multiplied(slope, right) for slope in self.left._slopes()] + [
            _multiplied(left, slope) for slope in self.right._slopes()
        ]

    def _frequencies(self, random: Any, shape: tuple[int, int]) -> Floats:
        return self.left._frequencies(random, shape) + self.right._frequencies(random, shape)


BuiltIn = Linear | Polynomial | RBF | Laplacian | Matern | ScaledKernel | KernelSum | KernelProduct
