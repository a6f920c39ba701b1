"""Whole-number weights repeat rows. Others are relative, and are scaled to a mean of 1."""

import numpy as np

from surefit._types import Floats

_MOST_REPEATS = 2**40


def are_repeats(weight: Floats) -> bool:
    return bool(weight.max() < _MOST_REPEATS / len(weight) and (weight == np.floor(weight)).all())


def mean_weight(weight: Floats) -> float:
    """Without overflow."""
    largest = float(weight.max())
    return largest * float((weight / largest).mean())
