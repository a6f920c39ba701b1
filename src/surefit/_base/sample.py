"""The rows that a fit or a score uses: weightless and dropped ones removed, the rest checked."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from surefit._base.roles import Arguments, Roles, Vector, read_role
from surefit._data.categories import Categories
from surefit._data.numbers import Numbers
from surefit._data.scan import LOW, Scan
from surefit._data.sources import Source
from surefit._data.table import Table
from surefit._types import Array, Floats
from surefit.errors import DataError

_DROP_REMEDY = '. Remove those rows, or pass missing="drop".'


class NoRows(DataError):
    """Which is no fault in one chunk of many."""

    n_dropped = 0


@dataclass(slots=True)
class Sample:
    table: Table
    responses: list[Vector]
    weight: Floats | None
    offset: Floats | None
    exposure: Floats | None
    n_dropped: int
    scan: Scan  # of the responses, then the other roles, then the table's category codes

    @property
    def importance(self) -> Floats | None:
        """How much each row counts when a factor's levels are averaged."""
        if self.weight is None or self.exposure is None:
            return self.exposure if self.weight is None else self.weight
        return self.weight * self.exposure

    def fingerprint(self) -> Floats:
        """The ranges and checksums of everything that the fit reads."""
        found = [self.scan.found, self.table.numbers.scan().found]
        if (sparse := self.table.sparse) is not None:
            for part in (sparse.data, sparse.indices, sparse.indptr):
                found.append(
                    np.nan_to_num(Numbers(len(part), [part]).scan().found, posinf=0, neginf=0)
                )
        return np.concatenate(found, 1)


def _plain(vector: Vector) -> Array:
    values = vector.column.values
    return values.codes if isinstance(values, Categories) else values


def _scan(table: Table, vectors: list[Vector]) -> Scan:
    codes = [column.codes for column in table.categories.values()]
    return Numbers(table.n_rows, [*map(_plain, vectors), *codes]).scan()


def read_sample(
    source: Source,
    table: Table,
    responses: list[Vector],
    roles: Roles,
    given: Arguments,
    drop: bool,
    drop_unanswered: bool = False,
) -> Sample:
    """Nulls may remain among the table's numbers, unless `drop`.

    `drop_unanswered` leaves out only the rows whose response is null.
    """
    if not table.n_rows:
        raise NoRows(f"X has 0 sample(s) (shape=(0, {len(source.names)})): there are no rows.")
    weight = read_role(source, "weights", roles.weights, given.sample_weight)
    offset = read_role(source, "offset", roles.offset, given.offset)
    exposure = read_role(source, "exposure", roles.exposure, given.exposure)
    vectors = [*responses, *filter(None, (weight, offset, exposure))]
    scan, n_dropped, n_responses = _scan(table, vectors), 0, len(responses)
    blank = _unanswered(responses) if drop_unanswered else None
    has_gaps = weight is not None and not (scan.all_finite and scan.found[LOW, n_responses] > 0)
    if drop or has_gaps or blank is not None:
        rows, n_dropped = _usable_rows(table, vectors, weight, drop)
        if blank is not None:
            rows, n_dropped = rows[~blank[rows]], n_dropped + int(blank[rows].sum())
        if len(rows) < table.n_rows:
            table = table.take(rows)
            vectors = [Vector(vector.label, vector.column.take(rows)) for vector in vectors]
            scan = _scan(table, vectors)
    for label, (_, values), _ in vectors:
        if isinstance(values, Categories):
            if values.levels[-1] is None:
                table.require_finite(np.where(values.nulls(), np.nan, 0), label, _DROP_REMEDY)
        elif not scan.all_finite:
            remedy = ". Check it for a logarithm of zero or less." if drop else _DROP_REMEDY
            table.require_finite(values, label, remedy)
    if exposure is not None and scan.found[LOW, len(vectors) - 1] <= 0:
        values = _plain(vectors[-1])
        found = table.locate(values <= 0, "value", f"{values.min():g}")
        raise DataError(f"{exposure.label} must be positive, but has {found}. Remove those rows.")
    remaining = map(_plain, vectors[n_responses:])
    arrays: list[Any] = [role and next(remaining) for role in (weight, offset, exposure)]
    return Sample(table, vectors[:n_responses], arrays[0], arrays[1], arrays[2], n_dropped, scan)


def _nulls(vector: Vector) -> Array:
    return vector.column.nulls() if vector.nulls is None else vector.nulls


def _unanswered(responses: list[Vector]) -> Array | None:
    """None if every row has its response; or if none has, which is an error."""
    blank = np.any([_nulls(response) for response in responses], axis=0)
    return np.asarray(blank) if blank.any() and not blank.all() else None


def _usable_rows(
    table: Table, vectors: list[Vector], weight: Vector | None, drop: bool
) -> tuple[Array, int]:
    """The rows to keep, and how many were dropped for their nulls."""
    keep, n_dropped = np.ones(table.n_rows, bool), 0
    if weight is not None:
        values = _plain(weight)
        if (values < 0).any():
            found = table.locate(values < 0, "negative value", f"{np.nanmin(values):g}")
            raise DataError(f"{weight.label} has {found}. Weights must be zero or more.")
        keep = values != 0
        if not keep.any():
            raise NoRows(f"{weight.label} is zero in every row. Some weights must be above zero.")
    if drop:
        nulls = table.null_number_rows()
        for column in table.categories.values():
            nulls |= column.nulls()
        for vector in vectors:
            nulls |= _nulls(vector)
        n_dropped = int(np.count_nonzero(nulls & keep))
        keep &= ~nulls
        if not keep.any():
            counts = {} if table.sparse is not None else table.columns
            worst = {f"Column {name!r}": column.nulls().sum() for name, column in counts.items()}
            worst |= {vector.label: vector.column.nulls().sum() for vector in vectors}
            label = max(worst, key=worst.__getitem__)
            error = NoRows(f'missing="drop" leaves no rows. {label} is null in {worst[label]:,}.')
            error.n_dropped = n_dropped
            raise error
    return np.flatnonzero(keep), n_dropped
