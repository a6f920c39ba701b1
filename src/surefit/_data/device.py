"""Arrays of PyTorch, CuPy, JAX or any other array API library, and the device that holds them.

Only `Device.put` and `to_host` move numbers between it and NumPy.
"""

import contextlib
import functools
import sys
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from surefit._data.memory import SPAN
from surefit._data.numbers import Numbers
from surefit._data.scan import _ROW_WEIGHTS, CHECKSUM, Scan, _span_weight
from surefit._types import Array
from surefit.errors import DataError, SurefitError

OnDevice = Any  # an array there

# A block's copies should fit in a processor's cache. On a GPU, each operation has a fixed cost.
_PROCESSOR_BLOCK_CELLS, _GPU_BLOCK_CELLS = 2**22, 2**27
_LEAST_BLOCK_ROWS = 4096
_DLPACK_CPU = 1


@functools.lru_cache(maxsize=256)
def _is_device_type(kind: type) -> bool:
    if issubclass(kind, np.ndarray) or not hasattr(kind, "__dlpack__"):
        return False
    libraries = {base.__module__.partition(".")[0] for base in kind.__mro__}
    return hasattr(kind, "__array_namespace__") or not libraries.isdisjoint(("torch", "cupy"))


def is_device_array(value: Any) -> bool:
    return _is_device_type(type(value))  # type: ignore[arg-type]


def to_host(array: OnDevice) -> Array:
    """Types that NumPy lacks, such as bfloat16, become float32."""
    if hasattr(array, "detach"):
        array = array.detach().cpu()
        is_short = array.is_floating_point() and array.element_size() < 4
        return np.asarray((array.float() if is_short else array).numpy())
    if hasattr(array, "__cuda_array_interface__") and hasattr(array, "get"):
        return np.asarray(array.get())
    if not hasattr(array, "addressable_data"):  # JAX's convert from wherever they are
        library = array.__array_namespace__()
        array = array.to_device(library.__array_namespace_info__().default_device())
    found = np.asarray(array)
    return found.astype(np.float32) if found.dtype.kind == "V" else found


class Namespace:
    """The library's functions. Families also pass a plain number to `maximum` and `minimum`."""

    def __init__(self, library: Any) -> None:
        self._library = library

    def __getattr__(self, name: str) -> Any:
        return getattr(self._library, name)

    def maximum(self, a: Any, b: Any) -> OnDevice:
        return self._library.where(a < b, b, a)

    def minimum(self, a: Any, b: Any) -> OnDevice:
        return self._library.where(a > b, b, a)


class Device:
    """Where an array lives. All work there is in float64, inside `working`."""

    def __init__(self, array: OnDevice) -> None:
        import array_api_compat

        self.xp: Any = Namespace(array_api_compat.array_namespace(array))
        self._handle, self._is_jax = (
            array_api_compat.device(array),
            hasattr(array, "addressable_data"),
        )
        if self._is_jax and len(array.devices()) > 1:
            raise DataError(
                "X is sharded over several devices. Put it on one, with jax.device_put."
            )
        self.is_processor = array.__dlpack_device__()[0] == _DLPACK_CPU
        self._kept: dict[int, OnDevice] = {}

    @property
    def has_float64(self) -> bool:
        try:
            with self.working():
                return bool(self.zeros(1).dtype == self.xp.float64)
        except (TypeError, ValueError, RuntimeError):
            return False

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        doubles = sys.modules["jax"].enable_x64(True) if self._is_jax else contextlib.nullcontext()
        with doubles, np.errstate(all="ignore"):
            yield

    def put(self, values: Array) -> OnDevice:
        """PyTorch takes neither read-only arrays nor backward strides."""
        plain = np.require(values, requirements=("C", "W"))
        return self.xp.asarray(plain, device=self._handle)

    def keep(self, values: Array) -> OnDevice:
        """As `put`, but only once for an array that never changes."""
        if id(values) not in self._kept:
            self._kept[id(values)] = self.put(values)
            weakref.finalize(values, _forget, weakref.ref(self), id(values))
        return self._kept[id(values)]

    def zeros(self, *shape: int) -> OnDevice:
        return self.xp.zeros(shape, dtype=self.xp.float64, device=self._handle)

    def arange(self, count: int) -> OnDevice:
        return self.xp.arange(count, device=self._handle)

    def eye(self, order: int) -> OnDevice:
        return self.xp.eye(order, dtype=self.xp.float64, device=self._handle)

    def doubles(self, array: OnDevice) -> OnDevice:
        return self.xp.astype(array, self.xp.float64, copy=False)

    def fetch(self, *arrays: OnDevice) -> list[Array]:
        """All in one transfer, since each makes the host wait for the device."""
        flat = to_host(self.xp.concat([self.xp.reshape(array, (-1,)) for array in arrays]))
        ends = np.cumsum([np.prod(array.shape, dtype=int) for array in arrays])
        parts = np.split(np.require(flat, requirements="W"), ends[:-1])
        return [part.reshape(array.shape) for part, array in zip(parts, arrays, strict=True)]

    def spans(self, n_rows: int, row_cells: int) -> list[slice]:
        cells = _PROCESSOR_BLOCK_CELLS if self.is_processor else _GPU_BLOCK_CELLS
        step = max(cells // max(row_cells, 1), min(_LEAST_BLOCK_ROWS, 16 * cells // row_cells), 1)
        return [slice(start, min(start + step, n_rows)) for start in range(0, n_rows or 1, step)]

    def as_result(self, values: Any, given: OnDevice) -> Any:
        """On the device, and in the precision of the `given` rows. Text stays in NumPy."""
        xp = self.xp
        if isinstance(values, tuple):
            return tuple(self.as_result(part, given) for part in values)
        if isinstance(values, np.ndarray):
            if values.dtype.kind not in "fiub":
                return values
            is_narrowed = values.dtype.kind == "f" and given.dtype != xp.float64
            values = self.put(values.astype(np.float32) if is_narrowed else values)
        kind = values.dtype
        if xp.isdtype(kind, "real floating"):
            is_short = xp.isdtype(given.dtype, "real floating") and given.dtype != xp.float64
            kind = xp.float32 if is_short else kind
        if self._is_jax:
            kind = sys.modules["jax"].dtypes.canonicalize_dtype(kind)
        with self.working():
            return xp.astype(values, kind, copy=False)


def _forget(reference: "weakref.ref[Device]", key: int) -> None:
    if (device := reference()) is not None:
        del device._kept[key]


class DeviceNumbers(Numbers):
    """A matrix on a device, or some of its rows. It has no `layout`: no kernel can read it."""

    def __init__(self, device: Device, matrix: OnDevice, rows: Array | None = None) -> None:
        self.device, self._matrix, self._rows, self._scan = device, matrix, rows, None
        self.n_rows = matrix.shape[0] if rows is None else len(rows)
        self.width = matrix.shape[1]

    def __getattr__(self, name: str) -> Any:
        if name in ("layout", "blocks"):
            raise SurefitError("This cannot be done on X's device. Pass X as a NumPy array.")
        raise AttributeError(name)

    @property
    def matrix(self) -> OnDevice:
        """Rows are gathered only when they are first needed."""
        if self._rows is not None:
            with self.device.working():
                picks = self.device.put(self._rows.astype(np.int64))
                self._matrix, self._rows = self.device.xp.take(self._matrix, picks, axis=0), None
        return self._matrix

    def each_block(self, row_cells: int = 0) -> Iterator[tuple[slice, OnDevice]]:
        """Rows in float64. A caller that makes more than one copy of each says how many cells."""
        spans = self.device.spans(self.n_rows, row_cells or self.width)
        for span in spans:
            yield span, self.device.doubles(self.matrix[span, :] if spans[1:] else self.matrix)

    def columns(self) -> Any:
        return _Columns(self)

    def take(self, rows: Array) -> "DeviceNumbers":
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return DeviceNumbers(self.device, self.matrix, rows)

    def on_host(self) -> Numbers:
        return Numbers(self.n_rows, [to_host(self.matrix)])

    def scan(self) -> Scan:
        """As the host's, so that a fingerprint does not depend on where the rows are."""
        if self._scan is None:
            device, xp = self.device, self.device.xp
            with device.working():
                spans = device.put(_span_weight(np.arange(0, self.n_rows, SPAN)))  # type: ignore[arg-type]
                weights = xp.reshape(spans[:, None] * device.put(_ROW_WEIGHTS), (-1,))
                parts = [
                    xp.stack([xp.min(block, axis=0), xp.max(block, axis=0), weights[span] @ block])
                    for span, block in self.each_block()
                ]
                low, high, checksum = to_host(xp.stack(parts, axis=1))
                found = np.stack([low.min(axis=0), high.max(axis=0), checksum.sum(axis=0)])
            self._scan = Scan(found, bool(np.isfinite(found[CHECKSUM]).all()))
        return self._scan

    def ranked(self, ranks: Array) -> tuple[Array, Array]:
        """(column, rank): the values of these ranks, and how many values do not exceed each."""
        device, xp = self.device, self.device.xp
        with device.working():
            columns = device.doubles(self.matrix).T
            values = xp.take(xp.sort(columns, axis=1, stable=False), device.put(ranks), axis=1)
            counts = xp.count_nonzero(columns[:, None, :] <= values[:, :, None], axis=2)
            values, counts = device.fetch(values, device.doubles(counts))
        return values, counts.astype(np.int16)


class _Columns:
    """Each is fetched only if asked for, as it is to say where a null lies."""

    def __init__(self, numbers: DeviceNumbers) -> None:
        self._numbers = numbers

    def __getitem__(self, position: int) -> Array:
        if position >= self._numbers.width:
            raise IndexError(position)
        return to_host(self._numbers.matrix[:, int(position)])
