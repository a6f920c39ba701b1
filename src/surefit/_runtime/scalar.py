"""The array namespace `xp` as kernels see it: the same names, on single float64s.

Nothing here branches or calls the C library, so loops over these functions vectorise. Results are
within two units in the last place.
"""

import math

from surefit._runtime.compiling import inline
from surefit._runtime.intrinsics import fma, from_bits, select, to_bits

inf = math.inf
nan = math.nan
where = select
abs = math.fabs
sqrt = math.sqrt

# log(2) in two parts; the first has few enough bits that its multiples are exact.
_LOG2_HIGH = math.floor(math.log(2) * 2**32) / 2**32
_LOG2_LOW = 1.9082149292705877e-10
_ROUNDER = 1.5 * 2**52  # adding it rounds to an integer, which then sits in the low bits
_ROUNDER_BITS = 0x4338000000000000
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_SMALLEST_NORMAL = 2.0**-1022
_EXPM1_SERIES = tuple(1 / math.factorial(k) for k in range(13, 1, -1))
_ATANH_SERIES = tuple(2 / k for k in range(21, 1, -2))


@inline
def maximum(a: float, b: float) -> float:
    return float(select(a < b, b, a))


@inline
def minimum(a: float, b: float) -> float:
    return float(select(a > b, b, a))


@inline
def horner(coefficients: tuple[float, ...], x: float) -> float:
    total = coefficients[0]
    for k in range(1, len(coefficients)):
        total = fma(total, x, coefficients[k])
    return total


@inline
def _split_exp(x: float) -> tuple[float, float]:
    """(h, e) with exp(x) = 2h(1 + e). Halving the power of two keeps it finite near overflow."""
    x = minimum(maximum(x, -708.5), 710.0)  # at the lower end the exponent bits become zero
    shifted = fma(x, 1 / math.log(2), _ROUNDER)
    count = shifted - _ROUNDER
    rest = fma(-count, _LOG2_LOW, fma(-count, _LOG2_HIGH, x))
    half_power = from_bits((to_bits(shifted) + 1022) << 52)
    return half_power, fma(rest * rest, horner(_EXPM1_SERIES, rest), rest)


@inline
def exp(x: float) -> float:
    """Flushes results below 1e-307 to zero."""
    half_power, excess = _split_exp(x)
    return float(2.0 * fma(half_power, excess, half_power))


@inline
def expm1(x: float) -> float:
    half_power, excess = _split_exp(x)
    return float(2.0 * fma(half_power, excess, half_power - 0.5))


@inline
def log(x: float) -> float:
    tiny = x < _SMALLEST_NORMAL
    bits = to_bits(select(tiny, x * 2.0**54, x))
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    excess = from_bits(bits - (exponent << 52)) - 1.0
    count = from_bits(exponent + _ROUNDER_BITS) - _ROUNDER - select(tiny, 54.0, 0.0)
    # log(1 + f) = 2 atanh(s) with s = f / (2 + f), and 2s = f - sf.
    s = excess / (2.0 + excess)
    small = fma(s, fma(s * s, horner(_ATANH_SERIES, s * s), -excess), count * _LOG2_LOW)
    result = fma(count, _LOG2_HIGH, excess + small)
    return float(
        select((x > 0.0) & (x < inf), result, select(x == 0.0, -inf, select(x > 0.0, x, nan)))
    )


@inline
def log1p(x: float) -> float:
    rounded = 1.0 + x
    lost = (x - (rounded - 1.0)) / rounded
    return float(log(rounded) + select(abs(lost) < 1.0, lost, 0.0))


@inline
def pow(base: float, exponent: float) -> float:
    """For a base that is not negative; the error grows with the logarithm of the result."""
    return exp(select(exponent == 0.0, 0.0, exponent * log(base)))
