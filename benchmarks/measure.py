"""Time, quality and peak memory of one contender."""

import ctypes
import gc
import re
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_STATUS = Path("/proc/self/status")
_LEAST_SECONDS = 0.5  # quick fits repeat for at least this long
_MOST_SECONDS = 15.0


@dataclass
class Job:
    description: str
    target: float
    make_data: Callable[[], Any]
    # Each takes the data and does the timed work. It returns a function that gives its results.
    contenders: dict[str, Callable[[Any], Callable[[], Any]]]
    quality: Callable[[Any, Any], float]
    quality_name: str = "mean deviance"


def _resident_bytes(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", _STATUS.read_text())[1])


def extra_bytes(work: Callable[[], Any]) -> float:
    """How far the resident memory rises during `work`. Linux only."""
    if not _STATUS.exists():
        return float("nan")
    import pyarrow

    gc.collect()
    pyarrow.default_memory_pool().release_unused()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _resident_bytes("VmRSS")
    work()
    return _resident_bytes("VmHWM") - before


def measure(job: Job, contender: str, repeats: int) -> dict[str, float]:
    warnings.simplefilter("ignore")
    data, run = job.make_data(), job.contenders[contender]
    quality = job.quality(data, run(data)())  # this run also imports and compiles
    extra, times = extra_bytes(lambda: run(data)), []
    while sum(times) < _LEAST_SECONDS or (len(times) < repeats and sum(times) < _MOST_SECONDS):
        start = time.perf_counter()
        run(data)
        times.append(time.perf_counter() - start)
    return {"seconds": min(times), "quality": quality, "extra_bytes": extra}
