"""`score` for rows in chunks, of which it holds only sums."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.special import logsumexp

from surefit._base.chunked.opening import open_new_rows
from surefit._base.responses import family_problem
from surefit._base.roles import Arguments
from surefit._base.sample import NoRows, Sample
from surefit._base.scores import (
    deviance_of,
    is_fitted_by_a_constant,
    share_explained,
    share_removed,
)
from surefit._chunks.lazy import Chunk, Chunked, Function, add_up, each
from surefit._chunks.opening import collected, is_chunked
from surefit._chunks.place import Key, Part, Place
from surefit._chunks.stream import Size, Stream
from surefit._engines.glm.starting import null_point
from surefit._engines.losses.single import FamilyLoss, Loss, weighted_mean
from surefit._runtime.threads import Jobs
from surefit._types import Floats
from surefit.errors import DataError
from surefit.families import Family


class Comparison(NamedTuple):
    sample: Sample
    family: Family
    y: Floats  # (target, row)
    means: Floats

    def loss(self) -> Loss:
        return family_problem(self.sample, self.family, self.y, intercept=True).loss


Compare = Callable[[Arguments], Comparison]


def _open(model: Any, given: Arguments) -> Place:
    model._require_fitted()
    return open_new_rows(model, given.X, given[1:], is_scored=True)


def _visit(place: Place, task: Callable[[Arguments], Any]) -> tuple[dict[Key, Size], list[Any]]:
    """One pass. `task` gives a count of used rows and a result, for each chunk that has any."""
    visits = place.fold(functools.partial(_of_part, task, place.selection.names), operator.add)
    if not (results := [result for _, (n_used, _), result in visits if n_used]):
        raise DataError("X has no rows to score: any has a weight of zero, or a missing value.")
    return {key: size for key, size, _ in visits}, results


def _of_part(task: Callable[[Arguments], Any], names: Any, key: Key, part: Part) -> list[Any]:
    try:
        n_used, result = task(Arguments(*part.arguments))
    except NoRows:
        n_used, result = 0, None
    return [(key, (n_used, part.signature(names)), result)]


def _over_chunks(merge: Callable[[Floats, Floats], Any], score: Function) -> Function:
    @functools.wraps(score)
    def by_chunks(self: Any, X: Any, y: Any = None, sample_weight: Any = None, **roles: Any) -> Any:
        if not is_chunked(X):
            return score(self, X, y, sample_weight, **roles)
        place = _open(self, Arguments(X, y, sample_weight, **roles))
        with Jobs(self.n_jobs):
            _, results = _visit(place, functools.partial(_score_and_weight, self))
        return float(merge(*np.transpose(results)))

    return cast(Function, by_chunks)


def _score_and_weight(model: Any, given: Arguments) -> tuple[int, tuple[float, float]]:
    sample = model._read_scored_rows(given)
    score = model.score(**{name: own for name, own in given._asdict().items() if own is not None})
    n_rows = sample.table.n_rows
    return n_rows, (score, n_rows if sample.weight is None else sample.weight.sum())


def averaging_chunks(score: Function) -> Function:
    """For a `score` that is a weighted mean over the rows."""
    return _over_chunks(weighted_mean, score)


def adding_chunks(score: Function) -> Function:
    """For a `score` that is a sum over the rows."""
    return _over_chunks(lambda scores, _: scores.sum(), score)


def mean_share_explained(model: Any, given: Arguments, compare: Compare) -> float:
    """`share_explained`, averaged over the targets. `compare` is given rows in memory."""
    with Jobs(model.n_jobs):
        if is_chunked(given.X):
            if not (place := _open(model, given)).is_one_shot:
                return _share_of_chunks(place, compare)
            given = Arguments(*collected(place, "Scoring an iterator"))
        sample, family, y, means = compare(given)
        shares = [share_explained(sample, family, *own) for own in zip(y, means, strict=True)]
    return float(np.mean(shares))


class _Tally(NamedTuple):
    """One chunk. The last three describe a single row that stands for it in the null model."""

    family: Family
    is_constant_enough: bool  # if the response has only one value
    deviance: Floats  # this and the next three are by target
    low: Floats
    high: Floats
    values: Floats
    weight: float
    offset: float | None


def _tally(compare: Compare, given: Arguments) -> tuple[int, _Tally]:
    sample, family, y, means = comparison = compare(given)
    loss, offset = comparison.loss(), None
    weight = loss.row_weights
    total = float(weight.sum())
    if loss.offset is not None and family.link.name == "log":
        offset = float(logsumexp(loss.offset, b=weight / total))
    elif loss.offset is not None:
        offset = float(weighted_mean(loss.offset, weight))
    deviance = [deviance_of(family, *own, sample.weight) for own in zip(y, means, strict=True)]
    values = np.array([weighted_mean(own, weight) for own in np.atleast_2d(loss.values)])
    return y.shape[1], _Tally(
        family, is_fitted_by_a_constant(sample, family, y[0, 0]), np.array(deviance),
        y.min(axis=1), y.max(axis=1), values, total, offset,
    )  # fmt: skip


def _share_of_chunks(place: Place, compare: Compare) -> float:
    sizes, tallies = _visit(place, functools.partial(_tally, compare))
    first: _Tally = tallies[0]
    deviance, low, high, values, weight, offset = map(
        np.array, list(zip(*tallies, strict=True))[2:]
    )
    varies = (low.min(axis=0) < high.max(axis=0)) | (not first.is_constant_enough)
    stream = Stream(
        place, sizes, Chunk((values[:, 0].copy(), weight, offset), 0, len(weight), True)
    )
    rows, nulls = (
        each(functools.partial(_loss_rows, compare), Chunked(stream)),
        np.zeros(len(varies)),
    )
    if varies.any() and first.offset is None:
        nulls = add_up(_deviances_about, first.family, rows, weight @ values / weight.sum())
    elif varies.any():
        parts = [each(operator.getitem, rows, k) for k in range(3)]
        loss = FamilyLoss(parts[0], parts[1], parts[2], first.family)
        nulls[0] = loss.deviance(null_point(loss, stream.n_rows, intercept=True).totals)
    return float(np.mean(list(map(share_removed, deviance.sum(axis=0), nulls * varies))))


def _loss_rows(compare: Compare, chunk: Chunk) -> tuple[Any, ...]:
    if chunk.is_sample:
        return chunk.arguments
    loss = compare(Arguments(*chunk.arguments)).loss()
    return loss.values, loss.row_weights, loss.offset


def _deviances_about(family: Family, rows: tuple[Any, ...], means: Floats) -> Floats:
    pairs = zip(np.atleast_2d(rows[0]), means, strict=True)
    return np.array([deviance_of(family, y, np.full(len(y), mean), rows[1]) for y, mean in pairs])
