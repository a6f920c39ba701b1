"""Where chunks live. A place maps a function over them, and merges the results in order."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from surefit._chunks.frames import digest, has_rows, names_of, standard, with_columns
from surefit._chunks.lazy import Merge
from surefit._files.cells import Expected
from surefit._runtime.messages import listed
from surefit._runtime.threads import Jobs, for_each, thread_count
from surefit.errors import DataError

Key = tuple[int, int]  # a piece's number, and a chunk's within it
Task = Callable[[Key, "Part"], Any]

_MOST_READERS = 16  # each holds a chunk in memory
_ARGUMENTS = ("X", "y", "sample_weight", "exposure", "offset")


class Part(NamedTuple):
    """A chunk as it arrives."""

    arguments: tuple[Any, ...]  # of `fit`, for these rows
    label: str  # the file, chunk or partition, for messages
    first_row: int = 0  # within that

    @property
    def n_rows(self) -> int:
        return int(self.arguments[0].shape[0])

    def signature(self, names: Sequence[str] | None) -> tuple[int, ...]:
        """The number of rows, and then digests of these columns and of the other arguments."""
        X, *others = self.arguments
        return self.n_rows, *map(digest, (with_columns(X, names), *others))


Piece = Callable[[], Iterable[Part]]  # chunks that one thread or worker reads in turn


class Selection(NamedTuple):
    """The columns to read."""

    names: tuple[str, ...] | None = None  # None for all
    # Every chunk's columns, if the model takes whichever there are.
    layout: tuple[str, ...] | None = None
    expected: Mapping[str, Expected] = {}  # what delimited text should hold
    keeps_blank_rows: bool = False  # of delimited text, so that each line gets a prediction

    def require(self, found: Sequence[str], label: str) -> None:
        present = set(found)
        if absent := [name for name in self.names or self.layout or () if name not in present]:
            raise DataError(
                f"{label} lacks {listed(absent)}, which the first rows have and the model uses."
            )
        if self.layout is not None and (extra := sorted(present - set(self.layout))):
            raise DataError(
                f"{label} has {listed(extra)}, which the first rows lack. Name the features in a "
                "formula, or give every chunk the same columns."
            )

    def of(self, table: Any, label: str) -> Any:
        if (found := names_of(table)) is not None:
            self.require(found, label)
        return with_columns(table, self.names)


class Place:
    """`others` are the arguments after X: the same for every chunk, unless a chunk has its own."""

    selection = Selection()
    is_one_shot = False

    def __init__(self, others: tuple[Any, ...]) -> None:
        for name, argument in zip(_ARGUMENTS[1:], others, strict=False):
            if has_rows(argument):
                raise DataError(
                    f"X comes in chunks, so {name} cannot come apart from it. Make it a column "
                    "and give its name, or let each chunk be a tuple (X, y, sample_weight)."
                )
        self.others = others

    def pieces(self) -> Sequence[Piece]:
        raise NotImplementedError

    def here(self, number: int) -> Piece:
        """A piece, to be read by this process."""
        return self.pieces()[number]

    def head(self) -> Part:
        """The first rows, with every column. Only its names, and a `y` beside it, may be used."""
        raise NotImplementedError

    def also_read(self, name: str) -> None:
        names = self.selection.names
        if names is not None and name not in names:
            self.selection = self.selection._replace(names=(*names, name))

    def fold(self, task: Task, merge: Merge) -> Any:
        """One pass."""
        pieces, total = self.pieces(), None

        def add(result: Any) -> None:
            nonlocal total
            with Jobs(1):
                total = merge_known(merge, total, result)

        def read(number: int) -> Any:
            # A pool that is busy reading has no thread to spare for a chunk's own work.
            with Jobs(1 if len(pieces) >= readers else threads):
                return fold_piece(pieces[number], number, task, merge)

        readers = min(threads := thread_count(), _MOST_READERS)
        with Jobs(readers):
            for_each(read, range(len(pieces)), add)
        if total is None:
            raise no_chunks()
        return total


def no_chunks() -> DataError:
    return DataError(
        "X gave no chunks. If it hands out one iterator each time, that is used up: have it make "
        "a new one."
    )


def merge_known(merge: Merge, first: Any, second: Any) -> Any:
    return second if first is None else first if second is None else merge(first, second)


def fold_piece(piece: Piece, number: int, task: Task, merge: Merge) -> Any:
    total = None
    for count, part in enumerate(piece()):
        with naming(part):
            result = task((number, count), part)
        total = merge_known(merge, total, result)
    return total


@contextmanager
def naming(part: Part) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        shifted = re.sub(
            r"(?<=first at row )\d+", lambda row: str(int(row[0]) + part.first_row), str(error)
        )
        raise DataError(f"In {part.label}: {shifted}") from None


def as_part(item: Any, others: tuple[Any, ...], selection: Selection, label: str) -> Part:
    """`item` is a table, or a tuple that starts as the arguments of `fit` do."""
    own = [standard(argument) for argument in (item if isinstance(item, tuple) else (item,))]
    if not own or len(getattr(own[0], "shape", ())) != 2:
        raise DataError(
            f"X must be a table, or give tables one after another, but its {label} is {item!r:.40}."
        )
    own += [None] * (len(others) + 1 - len(own))
    rest = (shared if mine is None else mine for mine, shared in zip(own[1:], others, strict=False))
    return Part((selection.of(own[0], label.capitalize()), *rest), label)


class Iterated(Place):
    """Tables that an iterable gives. Each is finished with before the next is asked for."""

    def __init__(self, start: Callable[[], Iterable[Any]], others: tuple[Any, ...]) -> None:
        super().__init__(others)
        self._start = start

    def _parts(self, selection: Selection) -> Iterator[Part]:
        for number, item in enumerate(self._start()):
            yield as_part(item, self.others, selection, f"chunk {number}")

    def pieces(self) -> Sequence[Piece]:
        return [partial(self._parts, self.selection)]

    def head(self) -> Part:
        for part in self._parts(Selection()):
            return part
        raise no_chunks()
