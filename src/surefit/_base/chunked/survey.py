"""The first pass over rows in chunks. It checks and counts them, and keeps a few in memory.

Those kept are a random sample and the *witnesses*: a row for every level, and each column's least,
greatest and null. Read as a table, they give the levels, classes and ranges that all the rows
would, through the very code that reads a table in memory.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from surefit._base.roles import Arguments, require_same_index
from surefit._base.sample import NoRows, Sample
from surefit._chunks.frames import joined, taken
from surefit._chunks.place import Key, Part
from surefit._chunks.stream import Size
from surefit._data.categories import Categories
from surefit._data.columns import Column, as_categories
from surefit._data.schema import Imputation
from surefit._data.sources import Source, open_table
from surefit._data.table import Table
from surefit._formula.factors import evaluate
from surefit._formula.parsing import Formula, Name
from surefit._formula.text import count_terms
from surefit._formula.variables import variable
from surefit._types import Array, Floats, Integers
from surefit.errors import DataError

if TYPE_CHECKING:
    from surefit._base.estimator import Estimator

RESPONSE = Name("", False)  # the name under which classes are tallied

_WITNESS = -1.0  # the rank of a row that is kept only for what it shows
_MOST_WITNESSES = 2_000_000
_EARLY_ROWS = 4096
_STRIPES = 64
_HOLDINGS = {"date": "dates", "duration": "durations", "number": "numbers", "boolean": "numbers"}

Tallies = dict[Any, dict[Any, float]]


class Held(NamedTuple):
    arguments: tuple[Any, ...]
    ranks: Floats  # the sample is the rows of least rank, from 0 to 1


@dataclass
class Survey:
    sizes: dict[Key, Size]
    n_dropped: int = 0
    held: tuple[Held, ...] = ()
    n_witnesses: int = 0
    holdings: dict[str, tuple[str, str]] = field(default_factory=dict)  # and the first chunk to
    blanks: dict[str, str] = field(default_factory=dict)  # a chunk in which a column has no value
    levels: Tallies = field(default_factory=dict)  # by variable: the weight of each level
    terms: Tallies = field(default_factory=dict)  # by text column: the rows that have each term
    known: Tallies = field(default_factory=dict)  # by numeric column: the "sum" and its "weight"
    total_weight: float = 0.0

    @property
    def counts(self) -> list[tuple[int, int]]:
        """Each chunk's used rows, and all its rows."""
        return [(used, signature[0]) for used, signature in self.sizes.values()]

    def means(self) -> dict[str, float]:
        return {k: own["sum"] / (own["weight"] or 1) for k, own in self.known.items()}


@dataclass
class Surveyor:
    model: "Estimator"
    formula: Formula
    has_formula: bool
    text: dict[str, dict[str, Any]]
    sample_rows: int
    n_pieces: int
    names: tuple[str, ...] | None  # of the columns that are read

    def _read(self, arguments: tuple[Any, ...]) -> tuple[Source, Sample]:
        given = Arguments(*arguments)
        source = open_table(given.X)
        require_same_index(source, given)
        if not source.named and source.names != (names := self.formula.feature_columns):
            for name in names:
                source.position(name, "the first rows have")
        return source, self.model._read_sample(source, given, self.formula, self.has_formula)[0]

    def of_chunk(self, key: Key, part: Part) -> Survey:
        signature = part.signature(self.names)
        try:
            source, sample = self._read(part.arguments)
        except NoRows as error:
            return Survey({key: (0, signature)}, error.n_dropped)
        table, weight = sample.table, sample.weight
        survey = Survey({key: (table.n_rows, signature)}, sample.n_dropped)
        survey.total_weight = table.n_rows if weight is None else float(weight.sum())
        survey.blanks = dict.fromkeys(_blank_columns(table), part.label)
        for label, holding in self._holdings(source, sample, survey.blanks):
            survey.holdings[label] = holding, part.label
        self._check(sample, survey)
        variables = self._variables(sample)
        for name, (_, values) in variables.items():
            if isinstance(values, Categories):
                totals = values.totals(weight if name == RESPONSE else sample.importance)
                survey.levels[name] = dict(zip(values.levels, totals.tolist(), strict=True))
        for text, options in self.text.items():
            survey.terms[text] = count_terms(as_categories(table.columns[text]), weight, options)
        count = min(table.n_rows, self.sample_rows // (self.n_pieces * (key[1] + 1)) + 1)
        chosen = np.random.default_rng(key).choice(table.n_rows, count, replace=False)
        ranks = (np.arange(count) + 0.5) / table.n_rows
        witnesses = self._witnesses(source, sample, variables)
        held = _hold(part.arguments, table, witnesses, chosen, ranks)
        return replace(survey, held=(held,), n_witnesses=len(witnesses))

    def _holdings(
        self, source: Source, sample: Sample, blanks: dict[str, str]
    ) -> Iterator[tuple[str, str]]:
        table = sample.table
        if not source.named:
            yield "X", f"{len(source.names):,} columns"
        for name, kind in zip(table.names, table.kinds, strict=True):
            if name not in blanks and (source.named or kind == "category"):
                yield f"Column {name!r}", _holding(kind, table.categories.get(name))
        for label, (kind, values), _ in sample.responses:
            yield label, _holding(kind, values)

    def _check(self, sample: Sample, survey: Survey) -> None:
        """A blank column may be one of text, in which a null is a level. Later rows will tell."""
        table, weight = sample.table, sample.weight
        if self.model.missing == "impute" and table.sparse is None:
            imputation = Imputation.learn(table, weight)
            for name, mean in zip(table.numeric_names, imputation.means.tolist(), strict=True):
                is_known = ~table.columns[name].nulls()
                total = float(is_known.sum() if weight is None else weight @ is_known)
                survey.known[name] = {"sum": mean * total, "weight": total}
            table = imputation.apply(table)
        elif survey.blanks:
            columns = {k: own for k, own in table.columns.items() if k not in survey.blanks}
            table = Table.of_columns(table.n_rows, columns, table.origin)
        self.model._require_finite(table)
        self.model._check_chunk(sample)

    def _variables(self, sample: Sample) -> dict[Name, Column]:
        """Those that are not plain numeric columns, and a classifier's response."""
        table, found = sample.table, {}
        blanks = _blank_columns(table)
        names = [name for term in self.formula.terms for name in term]
        for name in dict.fromkeys([*names, *(Name(k, True) for k in (*table.categories, *blanks))]):
            parsed = variable(*name)
            if name.is_column and name.label in self.text:
                continue
            if name.is_column and (name.label in blanks or name.label in table.categories):
                found[name] = Column("category", as_categories(table.columns[name.label]))
            elif not name.is_column:
                try:
                    found[name] = evaluate(name, table)
                except ValueError:  # as when a blank column of text is compared with a level
                    if not set(blanks) & set(parsed.columns):
                        raise
        response = sample.responses[0].column if sample.responses else None
        if response and (response.kind == "category" or hasattr(self.model, "class_weight")):
            found[RESPONSE] = Column("category", as_categories(response))
        return found

    def _witnesses(self, source: Source, sample: Sample, variables: dict[Name, Column]) -> Integers:
        table, roles = sample.table, (sample.weight, sample.offset, sample.exposure)
        values = [own for _, own in (*variables.values(), *(r.column for r in sample.responses))]
        values += [own for name, own in table.categories.items() if name not in self.text]
        values += [*table.numbers.blocks, *(role for role in roles if role is not None)]
        if (time := self.model.time) is not None:  # whose levels may have an order of their own
            column = source.column(time)
            values.append((column if table.origin is None else column.take(table.origin)).values)
        rows = [_notable_rows(own) for own in {id(own): own for own in values}.values()]
        for name in self.text:
            rows.append(np.flatnonzero(~table.columns[name].nulls())[:1])
        if table.sparse is not None and table.sparse.nnz:
            entries = _notable_rows(table.sparse.data)
            rows.append(np.searchsorted(table.sparse.indptr, entries, "right") - 1)
        found: Integers = np.unique(np.concatenate([[0], *rows]))
        if len(found) > _MOST_WITNESSES:
            name = max(table.categories, key=lambda name: len(table.categories[name].levels))
            raise DataError(
                f"There are over {_MOST_WITNESSES:,} levels, most of them in {name!r}. Leave it "
                "out if it is an identifier."
            )
        return found

    def merged(self, first: Survey, second: Survey) -> Survey:
        for label, (holding, place) in second.holdings.items():
            if (earlier := first.holdings.get(label, (holding, place)))[0] != holding:
                raise DataError(
                    f"{label} holds {earlier[0]} in {earlier[1]}, but {holding} in {place}. "
                    "Every chunk must have the same columns, of the same types."
                )
        survey = Survey(
            first.sizes | second.sizes,
            first.n_dropped + second.n_dropped,
            first.held + second.held,
            max(first.n_witnesses, second.n_witnesses),
            second.holdings | first.holdings,
            second.blanks | first.blanks,
            _added(first.levels, second.levels),
            _added(first.terms, second.terms),
            _added(first.known, second.known),
            first.total_weight + second.total_weight,
        )
        n_held = sum(len(held.ranks) for held in survey.held)
        is_large = n_held > 2 * (self.sample_rows + survey.n_witnesses) or len(survey.held) > 500
        return self.thinned(survey) if is_large else survey

    def thinned(self, survey: Survey) -> Survey:
        """With its rows in one table, and no more of them than it needs."""
        try:
            arguments = tuple(map(joined, zip(*(h.arguments for h in survey.held), strict=True)))
        except (pa.ArrowException, ValueError) as error:
            raise DataError(f"The chunks of X do not make one table: {error}") from None
        ranks = np.concatenate([held.ranks for held in survey.held])
        source, sample = self._read(arguments)
        witnesses = self._witnesses(source, sample, self._variables(sample))
        chosen = np.flatnonzero(ranks != _WITNESS)
        if len(chosen) > self.sample_rows:
            chosen = chosen[np.argpartition(ranks[chosen], self.sample_rows)[: self.sample_rows]]
        held = _hold(arguments, sample.table, witnesses, chosen, ranks[chosen])
        return replace(survey, held=(held,), n_witnesses=len(witnesses))


def _hold(
    arguments: tuple[Any, ...], table: Table, witnesses: Integers, chosen: Integers, ranks: Floats
) -> Held:
    rows, first = np.unique(np.concatenate([chosen, witnesses]), return_index=True)
    rows = rows if table.origin is None else table.origin[rows]
    own = np.concatenate([ranks, np.full(len(witnesses), _WITNESS)])[first]
    return Held(tuple(taken(argument, rows) for argument in arguments), own)


def _added(first: Tallies, second: Tallies) -> Tallies:
    total = dict(first)
    for name, tally in second.items():
        earlier = first.get(name, {})
        total[name] = earlier | {key: earlier.get(key, 0) + value for key, value in tally.items()}
    return total


def _blank_columns(table: Table) -> list[str]:
    if table.sparse is not None:
        return []
    blanks = [name for name, values in table.non_finite_columns().items() if np.isnan(values).all()]
    return blanks + [name for name, own in table.categories.items() if own.levels == (None,)]


def _holding(kind: str, values: Any) -> str:
    if not isinstance(values, Categories):
        return _HOLDINGS.get(kind, "numbers")
    return "text" if any(isinstance(level, str) for level in values.levels) else "numbers"


def _notable_rows(values: Array | Categories) -> Integers:
    """The first of each level; or of each column's least, greatest and null."""
    if isinstance(values, Categories):
        codes, first = values.codes, np.full(len(values.levels), -1)
        for stop in (min(_EARLY_ROWS, len(codes)), len(codes)):
            if first.min() < 0:
                first[codes[:stop][::-1]] = np.arange(stop)[::-1]
        return first
    rows = [_row_of(values, np.minimum), _row_of(values, np.maximum)]  # which both stop at a null
    if values.dtype.kind == "f" and np.isnan(values[rows[0]]).any():
        rows += [np.fmin(values, np.inf).argmin(axis=0), np.fmax(values, -np.inf).argmax(axis=0)]
    return np.ravel(rows)


def _row_of(values: Array, extreme: np.ufunc) -> Any:
    """Each column's `argmin` or `argmax`, which NumPy finds slowly down a row-major matrix."""
    find = np.argmin if extreme is np.minimum else np.argmax
    n_rows = len(values) // _STRIPES * _STRIPES
    if values.ndim == 1 or not (values.flags.c_contiguous and n_rows and values.shape[1]):
        return find(values, axis=0)
    striped = values[:n_rows].reshape(-1, _STRIPES, values.shape[1])
    stripes, columns = find(extreme.reduce(striped), axis=0), np.arange(values.shape[1])
    best = find(striped[:, stripes, columns], axis=0) * _STRIPES + stripes
    rivals = np.vstack([best, np.arange(n_rows, len(values))[:, None] + 0 * columns])
    return rivals[find(values[rivals, columns], axis=0), columns]
