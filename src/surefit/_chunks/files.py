"""Parquet and CSV files as a place."""

import glob
import os
import re
import shutil
import tempfile
import urllib.parse
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from surefit._chunks.cluster import fold_on_dask
from surefit._chunks.frames import with_columns
from surefit._chunks.lazy import Merge
from surefit._chunks.place import Part, Piece, Place, Selection, Task
from surefit._files.blocks import typed_blocks
from surefit._files.cells import Expected
from surefit._files.reading import PARQUET_SUFFIXES, DataFile, Reading, from_parquet
from surefit._runtime.messages import require_count
from surefit.errors import DataError

DATA_SUFFIXES = (*PARQUET_SUFFIXES, ".csv", ".tsv", ".txt", ".gz")

_CHUNK_CELLS = 2**21
_MOST_CHUNK_ROWS, _LEAST_CHUNK_ROWS = 2**19, 2**12
_READ_BYTES = 2**18


@dataclass(frozen=True)
class Files:
    """Data files, and how to read them. `surefit.scan` makes one."""

    paths: tuple[Path, ...]
    reading: Reading  # of any of them
    folder: Path | None = None  # below which `name=value` in a path gives a column
    columns: tuple[str, ...] | None = None
    chunk_rows: int | None = None
    client: Any = None
    expected: Mapping[str, Expected] = field(default_factory=dict)
    names_flags: bool = False  # whether messages speak of the command line's options
    converted: list["_Converted"] = field(default_factory=list, compare=False, repr=False)

    def visible(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if self.columns is None or name in self.columns]

    @property
    def is_parquet(self) -> bool:
        return self.paths[0].suffix.lower() in PARQUET_SUFFIXES

    def readings(self) -> list[Reading]:
        return [replace(self.reading, path=path) for path in self.paths]

    def states(self) -> list[tuple[int, int]]:
        return [(own.st_size, own.st_mtime_ns) for own in map(Path.stat, self.paths)]

    def constants(self, path: Path) -> dict[str, str | None]:
        folders = () if self.folder is None else path.parent.relative_to(self.folder).parts
        pairs = (urllib.parse.unquote(name).split("=", 1) for name in folders if "=" in name)
        return {k: None if v == "__HIVE_DEFAULT_PARTITION__" else v for k, v in pairs}


def scan(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    columns: Sequence[str] | None = None,
    chunk_rows: int | None = None,
    client: Any = None,
    encoding: str = "utf-8",
    skip_rows: int = 0,
    decimal: str | None = None,
    date_format: str | None = None,
) -> Files:
    """Files to pass as X, for when a plain path or glob does not say enough. Nothing is read yet.

    Parameters
    ----------
    path : str, path or list of them
        A Parquet or CSV file, a glob, or a folder of them.
    columns : list of str, optional
        The only columns that a model sees.
    chunk_rows : int, optional
        The most rows that a thread holds at once. By default, about two million cells' worth.
    client : dask.distributed.Client, optional
        Read and sum the files on its workers, which must see them at the same paths.
    encoding, skip_rows, decimal, date_format : optional
        For CSV, as on the command line.
    """
    if chunk_rows is not None:
        require_count("chunk_rows", chunk_rows, 1)
    patterns = [os.fspath(p) for p in ([path] if isinstance(path, str | os.PathLike) else path)]
    paths = tuple(found for pattern in patterns for found in _matches(pattern))
    if len({found.suffix.lower() in PARQUET_SUFFIXES for found in paths}) != 1:
        raise DataError(f"{path} must be Parquet files only, or CSV files only.")
    folder = Path(patterns[0]).expanduser() if len(patterns) == 1 else None
    reading = Reading(paths[0], encoding, skip_rows, decimal, date_format)
    folder = folder if folder and folder.is_dir() else None
    if client is not None:  # whose workers run in folders of their own
        paths, folder = tuple(map(Path.absolute, paths)), folder and folder.absolute()
    shown = None if columns is None else (columns,) if isinstance(columns, str) else tuple(columns)
    return Files(paths, reading, folder, shown, chunk_rows, client)


def _matches(pattern: str) -> list[Path]:
    """In natural order, so that part-2 comes before part-10."""
    path = Path(pattern).expanduser()
    if path.is_dir():
        found = [
            own
            for own in path.rglob("*")
            if own.suffix.lower() in DATA_SUFFIXES
            and not any(name[0] in "._" and "=" not in name for name in own.relative_to(path).parts)
        ]
    elif path.exists():
        return [path]
    else:
        found = [Path(name) for name in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if not (found := [own for own in found if own.is_file()]):
        raise DataError(f"No data file is at {pattern!r:.200}.")
    return sorted(found, key=lambda own: re.sub(r"\d+", lambda n: n[0].zfill(24), str(own)))


class FilePlace(Place):
    def __init__(self, files: Files, others: tuple[Any, ...]) -> None:
        super().__init__(others)
        self._files, self._states = files, files.states()
        self._planned: tuple[Selection, list[Piece]] | None = None

    def head(self) -> Part:
        with self._in_own_words():
            reading, file = self._first_file()
        names = [name for name in file.table.column_names if name not in file.row_labels]
        names += [name for name in self._files.constants(reading.path) if name not in names]
        reading.require_columns(DataFile(_empty(names), None, ()), self._files.columns or ())
        return Part((_empty(self._files.visible(names)), *self.others), str(reading.path))

    def _first_file(self) -> tuple[Reading, DataFile]:
        for reading in self._files.readings():
            with reading.naming_faults():
                if self._files.is_parquet:
                    schema = pyarrow.parquet.read_schema(reading.path)
                    return reading, from_parquet(schema.empty_table())
                for file in reading.blocks():
                    return reading, file
        others = ", and so do the other files" * (len(self._files.paths) > 1)
        raise DataError(f"{self._files.paths[0]} has a header but no rows{others}.")

    def pieces(self) -> Sequence[Piece]:
        if self._planned is None or self._planned[0] != self.selection:
            with self._in_own_words():
                plan = self._parquet_pieces if self._files.is_parquet else self._converted_pieces
                self._planned = self.selection, list(plan())
        return self._planned[1]

    def fold(self, task: Task, merge: Merge) -> Any:
        try:
            if (client := self._files.client) is None:
                return super().fold(task, merge)
            return fold_on_dask([(piece,) for piece in self.pieces()], task, merge, client)
        finally:  # a change would be the cause of any other error
            if self._files.is_parquet:  # text is read from its converted copy
                self._require_unchanged()

    def _require_unchanged(self) -> None:
        files = self._files
        for path, before, now in zip(files.paths, self._states, files.states(), strict=True):
            if now != before:
                raise DataError(f"{path} has changed while it was being read. Start again.")

    @contextmanager
    def _in_own_words(self) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            if self._files.names_flags or "--" not in str(error):
                raise
            text = re.sub(r",? or pass --categorical .*", ".", str(error))
            text = re.sub(
                r"--(decimal|date-format|encoding|skip-rows) (\S*[^\s.]|\.)",
                lambda m: f"surefit.scan(path, {m[1].replace('-', '_')}={m[2]!r})",
                text,
            )
            raise DataError(text.replace("='N'", "=N")) from None

    def _chunk_rows(self, width: int) -> int:
        usual = min(max(_CHUNK_CELLS // max(width, 1), _LEAST_CHUNK_ROWS), _MOST_CHUNK_ROWS)
        return self._files.chunk_rows or usual

    def _parquet_pieces(self) -> Iterator[Piece]:
        """Neighbouring row groups, up to a chunk's rows, or one larger group."""
        for reading in self._files.readings():
            with reading.naming_faults(), pyarrow.parquet.ParquetFile(reading.path) as opened:
                metadata, file = opened.metadata, from_parquet(opened.schema_arrow.empty_table())
            own = [name for name in file.table.column_names if name not in file.row_labels]
            constants = {
                k: v for k, v in self._files.constants(reading.path).items() if k not in own
            }
            self._require([*own, *constants], reading.path)
            wanted = set(self.selection.names or self._files.visible([*own, *constants]))
            columns = [name for name in own if name in wanted] or own[:1]
            constants = {name: value for name, value in constants.items() if name in wanted}
            size = self._chunk_rows(len(columns))
            reader = _ParquetReader(
                reading, columns, constants, self._files.expected, size, self.others
            )
            first_row = first = n_rows = 0
            for group in range(metadata.num_row_groups):
                n_rows += metadata.row_group(group).num_rows
                is_last = group + 1 == metadata.num_row_groups
                if is_last or n_rows + metadata.row_group(group + 1).num_rows > size:
                    yield partial(reader.parts, range(first, group + 1), first_row, n_rows)
                    first_row, first, n_rows = first_row + n_rows, group + 1, 0

    def _converted_pieces(self) -> list[Piece]:
        known = {**self.selection.expected, **self._files.expected}
        names = self.selection.names or self.head().arguments[0].column_names
        expected: dict[str, Expected] = {name: known.get(name, "any") for name in names}
        origin = self._files.states(), self.selection.keeps_blank_rows
        kept = self._files.converted
        if not (kept and kept[0].origin == origin and expected.items() <= kept[0].expected.items()):
            kept[:] = [_Converted(origin, expected)]
            try:
                self._convert(kept[0])
            except BaseException:
                kept.clear()
                raise
        self._converted = kept[0]  # whose files last as long as it does
        return [partial(_converted_parts, *own, names, self.others) for own in kept[0].blocks]

    def _convert(self, converted: "_Converted") -> None:
        def expected(reading: Reading, found: Sequence[str]) -> dict[str, Expected]:
            self._require([*found, *self._files.constants(reading.path)], reading.path)
            return {name: own for name, own in converted.expected.items() if name in found}

        readings = self._files.readings()
        for block in typed_blocks(readings, expected, self.selection.keeps_blank_rows):
            path = converted.folder / f"{block.number}.arrow"
            table = _with_constants(block.table, self._files.constants(block.path))
            _write_block(table, path, self._chunk_rows(table.num_columns))
            converted.blocks[block.number :] = [(path, block.path, block.first_row)]

    def _require(self, found: Sequence[str], path: Path) -> None:
        files, selection = self._files, self.selection
        selection = selection._replace(names=selection.names or files.columns)
        selection.require(files.visible(found), str(path))


class _Converted:
    """Text that has been parsed and typed once, into temporary files that are quick to read."""

    def __init__(self, origin: Any, expected: dict[str, Expected]) -> None:
        self.origin, self.expected = origin, expected
        self.blocks: list[tuple[Path, Path, int]] = []  # each file, its source and first row there
        self.folder = Path(tempfile.mkdtemp(prefix="surefit-"))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)


def _empty(names: list[str]) -> Any:
    return pa.table([pa.nulls(0)] * len(names), names)


def _with_constants(table: Any, constants: Mapping[str, str | None]) -> Any:
    for name, value in constants.items():
        if name not in table.column_names:
            column = pa.repeat(pa.scalar(value, pa.string()), len(table))
            table = table.append_column(name, pc.dictionary_encode(column))
    return table


def _is_text(kind: Any) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


@dataclass
class _ParquetReader:
    reading: Reading
    columns: list[str]
    constants: dict[str, str | None]
    expected: Mapping[str, Expected]
    chunk_rows: int
    others: tuple[Any, ...]

    def parts(self, groups: range, first_row: int, n_rows: int) -> Iterator[Part]:
        for table in self._tables(list(groups), n_rows):
            yield Part((table, *self.others), str(self.reading.path), first_row)
            first_row += len(table)

    def _tables(self, groups: list[int], n_rows: int) -> Iterator[Any]:
        path, columns = self.reading.path, self.columns
        with self.reading.naming_faults(), pa.OSFile(str(path)) as source:
            plain = pyarrow.parquet.ParquetFile(source)
            schema = plain.schema_arrow
            file = pyarrow.parquet.ParquetFile(
                source, metadata=plain.metadata, buffer_size=_READ_BYTES, pre_buffer=False,
                read_dictionary=[own.name for own in schema if _is_text(own.type)],
                page_checksum_verification=True,
            )  # fmt: skip
            tables = (
                [file.read_row_groups(groups, columns, use_threads=False)]
                if n_rows <= self.chunk_rows
                else map(pa.table, file.iter_batches(self.chunk_rows, groups, columns, False))
            )
            for table in tables:
                yield self._typed(from_parquet(table.replace_schema_metadata(schema.metadata)))

    def _typed(self, file: DataFile) -> Any:
        """As the user asked: codes as text, and text as dates."""
        table, is_dated = file.table, self.reading.date_format is not None
        for position, own in enumerate(table.schema):
            expected, is_coded = (
                self.expected.get(own.name, "any"),
                pa.types.is_dictionary(own.type),
            )
            is_text = is_coded and _is_text(own.type.value_type)
            if (is_dated or expected == "date") if is_text else expected == "text":
                plain = pa.table([table[position].cast(pa.string())], [own.name])
                typed = self.reading.typed(DataFile(plain, None, ()), {own.name: expected})
                table = table.set_column(position, own.name, typed[own.name])
        return _with_constants(table, self.constants)


def _write_block(table: Any, path: Path, chunk_rows: int) -> None:
    table = table.combine_chunks()
    columns = [pc.dictionary_encode(c) if _is_text(c.type) else c for c in table.columns]
    table = pa.table(columns, table.column_names)
    with pa.ipc.new_file(str(path), table.schema) as writer:
        writer.write_table(table, chunk_rows)


def _converted_parts(
    path: Path, origin: Path, first_row: int, names: Sequence[str], others: tuple[Any, ...]
) -> Iterator[Part]:
    if not path.exists():
        raise DataError(
            f"The converted copy of {origin} is not at {path}. With a cluster, set TMPDIR to a "
            "folder that the workers share, or use Parquet."
        )
    with pa.OSFile(str(path)) as source:
        reader = pa.ipc.open_file(source)
        for number in range(reader.num_record_batches):
            table = with_columns(pa.table(reader.get_batch(number)), names)
            yield Part((table, *others), str(origin), first_row)
            first_row += len(table)
