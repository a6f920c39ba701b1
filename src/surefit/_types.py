"""Array aliases shared by every layer."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
Record = Any  # one item of a structured array
Index = Any  # a whole number of any type, as kernels index with unsigned ones
