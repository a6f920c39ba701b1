"""From a request for errors, in the user's words, to the covariance that a model keeps."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from surefit._base.inputs import Training
from surefit._base.splits import require_time_order
from surefit._chunks.lazy import each, later, row_numbers, stream_of, together
from surefit._data.categories import Categories
from surefit._data.columns import Column
from surefit._data.sources import read_vectors
from surefit._design.design import Design
from surefit._engines.glm.leverage import deleted_scores
from surefit._engines.uncertainty.covariance import Sandwich, inverse_information
from surefit._engines.uncertainty.meat import Grouping
from surefit._formula.encoder import Encoder, Product
from surefit._formula.factors import CategoricalVariable
from surefit._linear.results import Covariance
from surefit._linear.study import Study
from surefit._runtime.messages import counted, require_choice, require_count
from surefit._types import Integers
from surefit.errors import DataError, SurefitError

KINDS = ("classical", "HC0", "HC1", "HC2", "HC3", "cluster", "newey_west")

Meats = list[tuple[float, Grouping | None]]


class Errors(NamedTuple):
    """A choice of errors."""

    cov: Any
    cluster: tuple[Any, ...] = ()  # column names, or vectors beside the table
    lags: int | None = None

    def are_kept_in(self, covariance: Covariance) -> bool:
        return (
            self.cov == covariance.type
            and all(isinstance(name, str) for name in self.cluster)
            and self.cluster == covariance.cluster
            and self.lags in (None, covariance.lags)
        )


def cluster_parts(cluster: Any) -> tuple[Any, ...]:
    """One name or vector, or a list of those."""
    if cluster is None:
        return ()
    is_list = isinstance(cluster, list | tuple) and len(cluster) <= 3
    return tuple(cluster) if is_list else (cluster,)


def choose_errors(cov: Any, cluster: Any, lags: Any, kinds: Sequence[str], usual: Errors) -> Errors:
    """`cluster` or `lags` alone implies its kind. `usual` fills in whatever is left out."""
    parts = cluster_parts(cluster)
    cov = cov or ("cluster" if parts else usual.cov if lags is None else "newey_west")
    require_choice("cov", cov, kinds)
    if parts and cov != "cluster":
        raise SurefitError(f"cluster= applies to cov='cluster', not to cov={cov!r}.")
    if lags is not None and cov != "newey_west":
        raise SurefitError(f"lags= applies to cov='newey_west', not to cov={cov!r}.")
    if cov == "newey_west" and lags is not None:
        require_count("lags", lags, 0)
        return Errors(cov, (), int(lags))
    if cov != "cluster":
        return Errors(cov, (), usual.lags if cov == "newey_west" else None)
    if not 1 <= len(parts := parts or usual.cluster) <= 2:
        raise SurefitError("Clustered errors need one column or two, as in cluster='firm'.")
    return Errors(cov, parts)


def groups_of(column: Column, in_order: bool = False) -> Grouping:
    values = column.values
    if isinstance(values, Categories):
        return Grouping(values.codes, len(values.levels))
    codes, distinct = pd.factorize(values, sort=in_order)
    return Grouping(codes, len(distinct))


def ranks_of(times: Column, name: str) -> Grouping:
    require_time_order(times, name)
    return groups_of(times, in_order=True)


def role_column(training: Training, given: Any, role: str) -> Column:
    """The training rows' values, from a column's name or a vector."""
    source, table = training.source, training.sample.table
    if isinstance(given, str):
        source.position(given, f"is given as {role}=")
        label, column = f"The {role} column {given!r}", training.column(given)
    else:
        label, index = f"{role}=", source.index
        if isinstance(given, pd.Series) and index is not None and not index.equals(given.index):
            raise DataError(f"The index of {role}= differs from the index of X. Align them.")
        columns = read_vectors(given, role)[0] if np.ndim(given) else []
        if len(columns) != 1 or len(columns[0].nulls()) != source.n_rows:
            raise DataError(f"{role}= must name a column, or have one value for each row of X.")
        column = columns[0] if table.origin is None else columns[0].take(table.origin)
    if (nulls := column.nulls()).any():
        found = table.locate(nulls, "missing value", "null")
        raise DataError(f"{label} has {found}. Fill them in, or remove those rows.")
    return column


def _grouping(training: Training, given: Any, role: str) -> Grouping:
    """By a cluster column, or in the order of a time column."""
    group = groups_of if role == "cluster" else partial(ranks_of, name=given)
    if (streamed := training.streamed) is None:
        return group(role_column(training, given, role))
    if streamed.device is not None:
        whole = group(role_column(training, given, role))
        return whole._replace(codes=streamed.of_samples(lambda _: whole.codes))
    if not isinstance(given, str):
        raise DataError(f"With rows in chunks, {role}= must name a column.")
    column = each(role_column, streamed.trainings(given), given, role)
    codes, distinct = streamed.ranked(column, given)
    return Grouping(codes, group(distinct).n_groups)


def clusters_of(study: Study, errors: Errors) -> list[Grouping]:
    by = partial(_grouping, study.training, role="cluster")
    groupings = together(study.design, by, errors.cluster)
    for given, grouping in zip(errors.cluster, groupings, strict=True):
        if grouping.n_groups < 2:
            raise DataError(
                f"{repr(given) if isinstance(given, str) else 'cluster='} has only one cluster. "
                "Its scores sum to zero at the fit, so they say nothing of the errors: clustered "
                "errors need many. Cluster on a finer column, or use cov='HC3'."
            )
    return groupings


def periods_of(study: Study, errors: Errors) -> Grouping:
    """Rows in order of the time column if there is one. Equal times make one period."""
    n_rows = study.design.n_rows
    if study.time is not None:
        codes, n_periods, _ = _grouping(study.training, study.time, "time")
    elif study.request.repeats is None:
        stream, n_periods = stream_of(study.design), n_rows
        codes = np.arange(n_rows) if stream is None else row_numbers(stream)
    else:
        raise SurefitError("With frequency weights, Newey-West errors need a time= column.")
    usual = min(math.floor(4 * (n_periods / 100) ** (2 / 9)), max(n_periods - 2, 0))
    lags = usual if errors.lags is None else errors.lags
    if n_periods < lags + 2:
        raise DataError(
            f"Newey-West errors with {counted(lags, 'lag')} need many more periods than that, but "
            f"there {'is' if n_periods == 1 else 'are'} {n_periods:,}. Use fewer lags."
        )
    return Grouping(codes, n_periods, lags)


def meats_of(study: Study, errors: Errors) -> Meats:
    """With the small-sample factors of R's sandwich package."""
    n, df = study.n, max(study.n - study.fit.rank, 1)
    if errors.cov == "newey_west":
        return [(1.0, periods_of(study, errors))]
    if errors.cov != "cluster":
        return [(n / df if errors.cov == "HC1" else 1.0, None)]
    groupings = clusters_of(study, errors)
    if len(groupings) == 2:  # pairs of rows that share both have been counted twice
        first, second = groupings
        both = first.codes.astype(np.int64) * second.n_groups + second.codes
        if (streamed := study.training.streamed) is None:
            groupings.append(groups_of(Column("number", both)))
        else:
            codes, distinct = streamed.ranked(each(Column, "number", both), "")
            groupings.append(Grouping(codes, len(distinct.values)))
    return [
        (sign * g.n_groups / (g.n_groups - 1) * (n - 1) / df, g)
        for sign, g in zip((1, 1, -1), groupings, strict=False)
    ]


def likelihood_sandwiches(study: Study, errors: Errors) -> list[Sandwich]:
    """One for each target, or one for all classes together."""
    optimum, repeats, meats = study.fit.optimum, study.request.repeats, meats_of(study, errors)
    if errors.cov in ("HC2", "HC3"):
        power, root = 0.5 if errors.cov == "HC2" else 1, optimum.inverse_root
        scores = deleted_scores(optimum.objective, optimum.coef, root, repeats, power)
        if n_exact := np.isnan(scores[0]).sum():
            raise DataError(
                f"HC2 and HC3 errors are undefined: {counted(int(n_exact), 'row')} would be fitted "
                "exactly whatever the response, as the only row of a level is. Merge rare levels, "
                "or use cov='HC1'."
            )
        scores = scores if repeats is None else scores * repeats
    else:
        scores = optimum.objective.row_results(optimum.coef)
    if repeats is not None and meats[0][1] is None:
        scores /= np.sqrt(repeats)  # that many small squares, not one large one
    scores *= study.fit.loss.target_units[:, None]
    coupled = [scores] if study.fit.loss.n_grams > 1 else scores[:, None]
    return [Sandwich(optimum, group, meats) for group in coupled]


def classical_covariance(study: Study) -> Covariance:
    _, root, own = inverse_information(study.fit.optimum)
    return Covariance("classical", root[None], None, None if own is None else own[None])


def _level_spans(design: Design, *clusters: Integers) -> list[Integers]:
    """For each factor: its levels' rows, then for each clustering two of their clusters."""
    found = []
    for codes, size in design.factors:
        counts, ends = np.bincount(codes, minlength=size), []
        for groups in clusters:
            any_group = np.zeros(size, np.int64)
            any_group[codes] = groups
            other = any_group.copy()  # the same, unless the level spills into another cluster
            spills = any_group[codes] != groups
            other[codes[spills]] = groups[spills]
            ends += [np.minimum(any_group, other), np.maximum(any_group, other)]
        found.append(np.array([counts, *ends]))
    return found


def _joined_spans(first: list[Integers], second: list[Integers]) -> list[Integers]:
    joined = []
    for own, other in zip(first, second, strict=True):
        counts = own[0] + other[0]
        own, other = np.where(own[0] > 0, own, other), np.where(other[0] > 0, other, own)
        both = np.maximum(own, other)
        both[0], both[1::2] = counts, np.minimum(own, other)[1::2]
        joined.append(both)
    return joined


def _lone_levels(encoder: Encoder, spans: list[Integers]) -> dict[str, int]:
    """For each term of factors, how many of its levels have one row, or lie in one cluster.

    The fit makes such a level's scores sum to zero, so a sandwich sees no noise in it.
    """
    terms = [
        term
        for term in encoder.terms
        if isinstance(term, Product)
        and all(isinstance(encoder.variables[v], CategoricalVariable) for v in term.variables)
    ]
    found = {}
    for term, span in zip(terms, spans, strict=True):
        is_lone = (span[0] == 1) | ((span[0] > 0) & (span[1::2] == span[2::2]).any(axis=0))
        if is_lone.any():
            found[encoder.term_label(term)] = int(is_lone.sum())
    return found


def sandwich_covariance(study: Study, errors: Errors, sandwiches: Sequence[Sandwich]) -> Covariance:
    groupings = [grouping for _, grouping in sandwiches[0].meats[:2] if grouping is not None]
    clusters = [grouping.codes for grouping in groupings if errors.cov == "cluster"]
    spans = later(_level_spans, study.design, *clusters, merge=_joined_spans)
    alone = None if sandwiches[1:] else sandwiches[0].by_cluster()  # targets must share a `right`
    factors = [alone] if alone else [sandwich.factors() for sandwich in sandwiches]
    owns = [own for _, _, own in factors if own is not None]
    return Covariance(
        errors.cov,
        np.stack([left for left, _, _ in factors]) if factors[1:] else factors[0].left[None],
        factors[0].right,
        np.stack(owns) if owns else None,
        tuple(name if isinstance(name, str) else "" for name in errors.cluster),
        tuple(int(grouping.n_groups) for grouping in groupings),
        groupings[0].lags if groupings else 0,
        _lone_levels(study.encoder, spans()) if errors.cov in KINDS else None,
    )
