"""Values that exist one chunk of rows at a time. This is all that a solver knows of streaming.

`each` maps a function over the chunks, lazily, and `add_up` merges its results in order, which
takes a pass. Given rows in memory, both just call the function.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from surefit.errors import SurefitError

Function = TypeVar("Function", bound=Callable[..., Any])
Merge = Callable[[Any, Any], Any]  # it must not change its arguments

_ROW_WISE = (np.where, np.select, np.ones_like, np.searchsorted, np.vstack)


class HasRows:
    """Holds rows: in memory, or else in the chunks of its `stream`."""

    __slots__ = ()

    @property
    def stream(self) -> Any:
        return None

    def on_chunk(self, chunk: "Chunk") -> Any:
        """The same thing, for one chunk's rows."""
        own: Any = self
        fields = {f.name: chunk.value_of(getattr(self, f.name)) for f in dataclasses.fields(own)}
        return dataclasses.replace(own, **fields)


def stream_of(value: Any) -> Any:
    """None if the value, or every value of a tuple, is in memory."""
    if isinstance(value, HasRows):
        return value.stream
    if isinstance(value, tuple):
        for part in value:
            if isinstance(part, (HasRows, tuple)) and (stream := stream_of(part)) is not None:
                return stream
    return None


@dataclasses.dataclass
class Chunk:
    """Some rows, during a pass. What is computed from them is kept until the pass moves on."""

    arguments: tuple[Any, ...]  # of `fit`, for these rows
    start: int  # among all the rows that the fit uses
    n_rows: int
    is_sample: bool = False
    _known: dict[int, Any] = dataclasses.field(default_factory=dict)

    def value_of(self, value: Any) -> Any:
        if stream_of(value) is None:
            return value
        if isinstance(value, HasRows):
            return value.on_chunk(self)
        return getattr(value, "_make", tuple)(map(self.value_of, value))


class _Summary(NamedTuple):
    low: float  # these two pass over NaN
    high: float
    total: float
    size: int

    @classmethod
    def of(cls, values: Any) -> "_Summary":
        if not values.size:
            return cls(np.nan, np.nan, 0, 0)
        low, high = (float(end.reduce(values, axis=None)) for end in (np.fmin, np.fmax))
        return cls(low, high, values.sum(), values.size)

    def merged(self, other: "_Summary") -> "_Summary":
        low, high = np.fmin(self.low, other.low), np.fmax(self.high, other.high)
        return _Summary(low, high, self.total + other.total, self.size + other.size)


class Chunked(HasRows, NDArrayOperatorsMixin):
    """A function's value on each chunk.

    If the values are arrays, with rows along their last axis, it takes NumPy's arithmetic. One
    pass then serves all of `min`, `max`, `sum` and `any`. What would need every row is refused.
    """

    def __init__(self, stream: Any, function: Any = None, arguments: tuple[Any, ...] = ()) -> None:
        """Without a function, its value is the `Chunk` itself."""
        self._stream, self._function, self._arguments = stream, function, arguments
        self._summary: Any = None
        self._on_sample: dict[int, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Chunked, (self._stream, self._function, self._arguments)

    @property
    def stream(self) -> Any:
        return self._stream

    def on_chunk(self, chunk: Chunk) -> Any:
        if self._function is None:
            return chunk
        known = self._on_sample if chunk.is_sample else chunk._known
        if id(self) not in known:
            known[id(self)] = self._function(*map(chunk.value_of, self._arguments))
        return known[id(self)]

    def expect(self) -> Callable[[], _Summary]:
        """Have the next pass, whatever it is for, find the range and the sum."""
        self._summary = self._summary or later(_Summary.of, self, merge=_Summary.merged)
        return cast(Callable[[], _Summary], self._summary)

    def min(self) -> float:
        return self.expect()().low

    def max(self) -> float:
        return self.expect()().high

    def sum(self) -> float:
        return self.expect()().total

    def mean(self) -> float:
        return self.sum() / self.expect()().size

    def any(self) -> bool:
        return bool(self.max() > 0 or self.min() < 0)

    def astype(self, dtype: Any) -> Any:
        return each(np.asarray, self, dtype)

    def __len__(self) -> int:
        example = on_sample(self)
        return len(example) if example.ndim > 1 else self.expect()().size

    def __iter__(self) -> Iterator[Any]:
        return (self[k] for k in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        if not (index is None or stream_of(index) or on_sample(self).ndim > 1):
            raise _needs_memory()
        return each(operator.getitem, self, index)

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Any, **options: Any) -> Any:
        if method != "__call__" or options.keys() - {"out"}:
            raise _needs_memory()
        return each(ufunc, *arguments)

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        if function is np.bincount and len(arguments) == 3:  # with a length for all chunks
            return add_up(function, *arguments)
        if function in _ROW_WISE and not options:
            return each(function, *(tuple(a) if type(a) is list else a for a in arguments))
        method = function.__name__.removeprefix("nan")
        if method in ("min", "max", "sum", "any") and len(arguments) == 1 and not options:
            return getattr(self, method)()
        raise _needs_memory()

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise _needs_memory()

    def __bool__(self) -> bool:
        raise _needs_memory()


def _needs_memory() -> SurefitError:
    return SurefitError(
        "This needs all the rows in memory at once, but they come in chunks. Read them, or a "
        "sample of them, into one table."
    )


def each(function: Callable[..., Any], *arguments: Any) -> Any:
    """The function of each chunk's arguments, which is computed whenever a pass needs it."""
    stream = stream_of(arguments)
    return function(*arguments) if stream is None else Chunked(stream, function, arguments)


def later(
    function: Callable[..., Any], *arguments: Any, merge: Merge = operator.add
) -> Callable[[], Any]:
    """As `add_up`, but it joins the next pass, or starts one when the result is asked for."""
    if (stream := stream_of(arguments)) is None:
        return functools.partial(function, *arguments)
    return cast(Callable[[], Any], stream.request(Chunked(stream, function, arguments), merge))


def add_up(function: Callable[..., Any], *arguments: Any, merge: Merge = operator.add) -> Any:
    """The function's results on all chunks, merged in order. A result of None is skipped."""
    if stream_of(arguments) is None:
        return function(*arguments)
    return later(function, *arguments, merge=merge)()


def by_chunk(function: Function) -> Function:
    """For a function whose result has a value for each row of its arguments."""

    @functools.wraps(function)
    def lazily(*arguments: Any) -> Any:
        stream = stream_of(arguments)
        return function(*arguments) if stream is None else Chunked(stream, lazily, arguments)

    return cast(Function, lazily)


def summed(merge: Merge = operator.add) -> Callable[[Function], Function]:
    """For a function whose results on disjoint rows merge."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def over_chunks(*arguments: Any) -> Any:
            if stream_of(arguments) is None:
                return function(*arguments)
            return add_up(over_chunks, *arguments, merge=merge)

        return cast(Function, over_chunks)

    return decorate


def add_fields(first: Any, second: Any) -> Any:
    """The `Merge` of tuples whose fields add."""
    return getattr(first, "_make", tuple)(map(operator.add, first, second))


def together(
    rows: Any, task: Callable[[Any], Any], items: Sequence[Any], otherwise: Any = map
) -> list[Any]:
    """`task` of each item. If `rows` are in chunks, the tasks share their passes."""
    stream = stream_of(rows)
    return list(otherwise(task, items) if stream is None else stream.together(task, items))


def on_sample(value: Any) -> Any:
    """The value for the rows that stand for the stream in memory."""
    stream = stream_of(value)
    return value if stream is None else stream.sample.value_of(value)


def gathered(values: Any, axis: int = -1) -> Any:
    """In memory, end to end."""
    if stream_of(values) is None:
        return values
    return np.concatenate(add_up(lambda part: [part], values), axis)


def row_numbers(stream: Any) -> Any:
    return each(lambda chunk: chunk.start + np.arange(chunk.n_rows), Chunked(stream))


def local_rows(stream: Any, rows: Any) -> Any:
    """Which of each chunk's rows these ascending row numbers are."""

    def within(chunk: Chunk) -> Any:
        first, stop = np.searchsorted(rows, [chunk.start, chunk.start + chunk.n_rows])
        return rows[first:stop] - chunk.start

    return each(within, Chunked(stream))


def uniforms(rows: Any, count: int, random: np.random.Generator) -> Any:
    """`random.random(count)`, for `rows` wherever they are. Each chunk skips to its own part."""
    if (stream := stream_of(rows)) is None:
        return random.random(count)
    if not isinstance(bits := random.bit_generator, np.random.PCG64):
        bits = np.random.PCG64(random.integers(2**63))
    state = bits.state
    bits.advance(count)

    def draw(chunk: Chunk) -> Any:
        own = np.random.PCG64(0)
        own.state = state
        return np.random.Generator(own.advance(chunk.start)).random(chunk.n_rows)

    return each(draw, Chunked(stream))
