"""Data that the command line reads in chunks: a large file, a glob or a folder."""

import operator
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet

from surefit._chunks.files import FilePlace, Files, scan
from surefit._chunks.frames import joined, taken
from surefit._chunks.opening import collected
from surefit._chunks.place import Key, Part, Selection, naming
from surefit._files.cells import Expected
from surefit._files.reading import PARQUET_SUFFIXES, DataFile, Reading
from surefit._runtime.messages import warn
from surefit.errors import DataError, SurefitError

LEAST_BYTES = 2**28  # that a file would take in memory
_GLIMPSED_ROWS = 50_000
_MOST_SHOWN_VALUES = 200  # of the response, from each chunk


def _bytes_in_memory(reading: Reading) -> float:
    """Roughly. Text is held as text and as numbers at once."""
    path, suffix = reading.path, reading.path.suffix.lower()
    if not path.is_file():  # a pipe can be read only once
        return 0
    if suffix not in PARQUET_SUFFIXES:
        return path.stat().st_size * (12 if suffix == ".gz" else 3)
    with reading.naming_faults():
        metadata = pyarrow.parquet.read_metadata(path)
    return float(8 * metadata.num_rows * metadata.num_columns)


def files_of(reading: Reading, client: Any = None) -> Files | None:
    """None for one file that is best read whole."""
    path = reading.path
    is_several = path.is_dir() or (not path.exists() and re.search(r"[*?\[]", str(path)))
    if not (is_several or client or _bytes_in_memory(reading) > LEAST_BYTES):
        return None
    return replace(scan(path, client=client), reading=reading, names_flags=True)


@contextmanager
def cluster_at(address: str | None) -> Iterator[Any]:
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise SurefitError('--scheduler needs Dask: pip install "surefit[dask]".') from None
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SurefitError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        yield client


def header(files: Files) -> DataFile:
    """The columns, without rows."""
    return DataFile(FilePlace(files, ()).head().arguments[0], None, ())


def typed(files: Files, expected: Mapping[str, Expected]) -> Files:
    return replace(files, columns=tuple(expected), expected=expected)


def whole(files: Files) -> Any:
    return collected(FilePlace(files, ()), "This command")[0]


def _glimpse_of(responses: Sequence[str], size: int, key: Key, part: Part) -> list[Any]:
    table, count = part.arguments[0], min(size // (key[1] + 1) + 1, part.n_rows)
    rows: list[Any] = [np.random.default_rng(key).choice(part.n_rows, count, replace=False)]
    for name in responses if part.n_rows else ():
        values = table[name].to_numpy()
        codes = pc.dictionary_encode(table[name]).combine_chunks().indices.fill_null(-1).to_numpy()
        rows.append(np.unique(codes, return_index=True)[1][:_MOST_SHOWN_VALUES])
        if values.dtype.kind in "fiu":
            rows.append([np.fmin(values, np.inf).argmin(), np.fmax(values, -np.inf).argmax()])
    return [taken(table, np.unique(np.concatenate(rows)))]


def glimpse(files: Files, responses: Sequence[str]) -> Any:
    """Enough rows to guess from: they show the response's values."""
    place = FilePlace(files, ())
    task = partial(_glimpse_of, responses, _GLIMPSED_ROWS // max(len(place.pieces()), 1))
    tables = place.fold(task, operator.add)
    try:
        return joined(tables)
    except (pyarrow.ArrowException, ValueError) as error:
        raise DataError(f"The files' columns differ in type: {error}") from None


def results_of(task: Callable[[Any], Any], files: Files, keeps_blanks: bool) -> Iterator[Any]:
    """`task` of each chunk, in order. A warning that several chunks give is given once."""
    place, said = FilePlace(files, ()), dict[str, list[Any]]()
    place.selection = Selection(keeps_blank_rows=keeps_blanks)
    parts = (part for piece in place.pieces() for part in piece())
    for part in (part for part in parts if part.n_rows or keeps_blanks):
        with naming(part), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            result = task(part.arguments[0])
        for warning in caught:
            kind = re.sub(r"(?<![\w'])[\d,]+ \w+|: .*", "", str(warning.message))
            said.setdefault(kind, []).append(warning)
        yield result
    for first, *others in said.values():
        more = f" That is one chunk of rows; {len(others):,} more had the same." * bool(others)
        warn(f"{first.message}{more}", first.category)
