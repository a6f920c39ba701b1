"""What `random_state` means."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from surefit.errors import SurefitError


def generator_of(random_state: Any) -> np.random.RandomState:
    try:
        rng: np.random.RandomState = check_random_state(random_state)
    except ValueError:
        raise SurefitError(
            f"random_state={random_state!r} must be None, a RandomState, or a whole number from 0 "
            "to 2**32 - 1."
        ) from None
    return rng


def seed_of(random_state: Any) -> int:
    if isinstance(random_state, Integral) and 0 <= int(random_state) < 2**31:
        return int(random_state)  # making a generator outlasts a small fit
    return int(generator_of(random_state).randint(2**31))
