"""A device as a place. Its rows are one chunk, which stays there, so a pass costs no reading.

What a solver asks of a chunk is done by the function's device version, if it has one. The others
work on vectors, such as the response, of which the host has a copy.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from surefit._chunks.lazy import Chunk, Chunked, Function, Merge
from surefit._chunks.stream import Stream

_VERSIONS: dict[Any, Callable[..., Any]] = {}


def instead_of(original: Any) -> Callable[[Function], Function]:
    """Make the decorated function the device version of `original`."""

    def register(version: Function) -> Function:
        _VERSIONS[original] = version
        return version

    return register


def device_version(function: Any) -> Any:
    """None if it has none."""
    version = _VERSIONS.get(getattr(function, "__func__", function))
    if version is not None and hasattr(function, "__func__"):
        return partial(version, function.__self__)
    return version


@dataclass
class DeviceChunk(Chunk):
    """A value is computed once, and kept for as long as it can be asked for."""

    device: Any = None
    sample: Any = None  # the rows, as the estimator has read them

    def value_of(self, value: Any) -> Any:
        if not isinstance(value, Chunked) or value._function is None:
            return super().value_of(value)
        known = vars(value).setdefault("_on_device", {})
        if self.is_sample not in known:
            function = device_version(value._function) or value._function
            with self.device.working():
                known[self.is_sample] = function(*map(self.value_of, value._arguments))
        return known[self.is_sample]


class DeviceStream(Stream):
    def __init__(self, whole: DeviceChunk, sample: DeviceChunk) -> None:
        self._whole, self.sample, self.n_rows = whole, sample, whole.n_rows

    def deliver(self, value: Chunked, merge: Merge, keep: Callable[[Any], None]) -> None:
        keep(self._whole.value_of(value))

    def flush(self) -> None:
        """Nothing ever waits."""

    def request(self, value: Chunked, merge: Merge) -> Callable[[], Any]:
        return partial(self._whole.value_of, value)

    def together(self, task: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return list(map(task, items))
