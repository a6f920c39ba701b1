"""Special functions that neither Numba nor the array API offers, from arithmetic that both do."""

import math
from typing import Any

import numpy as np
import scipy.fft
import scipy.special

from surefit._runtime.compiling import inline

_PIVOT = 4.0


def _chebyshev_series(n_terms: int = 24) -> tuple[float, ...]:
    """Of (z + pivot) * Mills(z), which is smooth in t = (z - pivot) / (z + pivot) on [-1, 1]."""
    t = np.cos(np.pi * (np.arange(n_terms) + 0.5) / n_terms)
    z = _PIVOT * (1 + t) / (1 - t)
    values = (z + _PIVOT) * math.sqrt(math.pi / 2) * scipy.special.erfcx(z / math.sqrt(2))
    series = scipy.fft.dct(values) / n_terms
    series[0] /= 2
    return tuple(series[::-1].tolist())


_MILLS_SERIES = _chebyshev_series()


@inline
def mills_ratio(z: Any) -> Any:
    """The normal upper tail over the normal density, for z >= 0. It never underflows."""
    inverse = 1.0 / (z + _PIVOT)
    t = 1.0 - 2.0 * _PIVOT * inverse
    current = previous = 0.0 * t
    for k in range(len(_MILLS_SERIES)):  # Clenshaw's recurrence
        current, previous = 2.0 * t * current + (_MILLS_SERIES[k] - previous), current
    return (current - t * previous) * inverse
