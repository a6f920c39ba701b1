"""From a request for errors, in the user's words, to the covariance that a model keeps."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from surefit._base.estimator import Training
from surefit._data.categories import Categories
from surefit._data.columns import Column
from surefit._data.sources import read_vectors
from surefit._engines.covariance import Sandwich, inverse_information
from surefit._engines.leverage import deletions
from surefit._engines.meat import Grouping
from surefit._formula.encoder import Product
from surefit._formula.factors import CategoricalVariable
from surefit._linear.results import Covariance
from surefit._linear.study import Study
from surefit._runtime.messages import counted, require_choice, require_count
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
    """Text is refused unless it has an order of its own, or sorts as time does, like 2024-03."""
    levels = times.values.levels if isinstance(times.values, Categories) else ()
    texts = [level for level in levels if isinstance(level, str)]
    if texts and texts == sorted(texts):
        shape, *others = {re.sub(r"\d", "0", text) for text in texts}
        if others or not re.match(r"\D*(0+\D*$|0000)", shape):
            raise DataError(
                f"The time column {name!r} holds text, such as {texts[-1]!r}, whose alphabetical "
                "order need not be that of time. Convert it to dates or numbers."
            )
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


def clusters_of(study: Study, errors: Errors) -> list[Grouping]:
    groupings = [
        groups_of(role_column(study.training, given, "cluster")) for given in errors.cluster
    ]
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
        codes, n_periods, _ = ranks_of(role_column(study.training, study.time, "time"), study.time)
    elif study.request.repeats is None:
        codes, n_periods = np.arange(n_rows), n_rows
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
        groupings.append(groups_of(Column("number", both)))
    return [
        (sign * g.n_groups / (g.n_groups - 1) * (n - 1) / df, g)
        for sign, g in zip((1, 1, -1), groupings, strict=False)
    ]


def likelihood_sandwiches(study: Study, errors: Errors) -> list[Sandwich]:
    """One for each target, or one for all classes together."""
    optimum, repeats, meats = study.fit.optimum, study.request.repeats, meats_of(study, errors)
    if errors.cov in ("HC2", "HC3"):
        scores = deletions(optimum, repeats, 0.5 if errors.cov == "HC2" else 1).scores
        if n_exact := np.count_nonzero(np.isnan(scores[0])):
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


def _lone_levels(study: Study, clusters: Sequence[Grouping]) -> dict[str, int]:
    """For each term of factors, how many of its levels have one row, or lie in one cluster.

    The fit makes such a level's scores sum to zero, so a sandwich sees no noise in it.
    """
    encoder, found = study.encoder, {}
    terms = [
        term
        for term in encoder.terms
        if isinstance(term, Product)
        and all(isinstance(encoder.variables[v], CategoricalVariable) for v in term.variables)
    ]
    for term, (codes, size) in zip(terms, study.design.factors, strict=True):
        counts = np.bincount(codes, minlength=size)
        is_lone = counts == 1
        for grouping in clusters:
            any_group = np.zeros(size, grouping.codes.dtype)
            any_group[codes] = grouping.codes
            spills = np.zeros(size, bool)
            spills[codes[any_group[codes] != grouping.codes]] = True
            is_lone |= (counts > 0) & ~spills
        if is_lone.any():
            found[encoder.term_label(term)] = int(is_lone.sum())
    return found


def sandwich_covariance(study: Study, errors: Errors, sandwiches: Sequence[Sandwich]) -> Covariance:
    factors = [sandwich.factors() for sandwich in sandwiches]
    owns = [own for _, _, own in factors if own is not None]
    groupings = [grouping for _, grouping in sandwiches[0].meats[:2] if grouping is not None]
    return Covariance(
        errors.cov,
        np.stack([left for left, _, _ in factors]),
        factors[0].right,
        np.stack(owns) if owns else None,
        tuple(name if isinstance(name, str) else "" for name in errors.cluster),
        tuple(int(grouping.n_groups) for grouping in groupings),
        groupings[0].lags if groupings else 0,
        _lone_levels(study, groupings if errors.cov == "cluster" else ())
        if errors.cov in KINDS
        else None,
    )
