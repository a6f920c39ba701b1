"""Which columns move a model's predictions, and how. It sees the model only through those."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from surefit._checks.context import spread_rows
from surefit._checks.nesting import innermost
from surefit._data.categories import Categories
from surefit._data.columns import Column
from surefit._data.sources import open_table
from surefit._decisions.measures import positive_class
from surefit._decisions.models import call, columns_in
from surefit._decisions.rows import take
from surefit._report import charts, words
from surefit._report.charts import Axis, Chart
from surefit._report.columns import (
    column_axis,
    commonest_levels,
    feature_names,
    histogram,
    is_text,
    readable_columns,
)
from surefit._report.evidence import Evidence
from surefit._types import Floats, Integers

_SAMPLED_ROWS, _MOST_SAMPLED_CELLS = 2_000, 1_000_000
_SHUFFLED_ROWS, _AVERAGED_ROWS = 200, 80
_MOST_SHUFFLED, _MOST_RANKED, _MOST_CURVES = 30, 12, 6
_MOST_CLASSES = 6
_LEAST_SPAN = 0.3  # of the widest curve's, so that a slight effect looks slight
_LEAST_RELIANCE = 0.01  # of the predictions' spread, below which curves are flat
_QUANTILES = np.linspace(0.01, 0.99, 10)
_EVEN_POINTS = 7

Swap = tuple[str, Integers, Integers]  # a column, some rows, and the rows whose values they take


class Effects(NamedTuple):
    outcome: str
    reliance: list[tuple[str, float]]  # the strongest first
    is_share: bool
    curves: list[Chart]
    classes: list[str]  # the legend, if there is a curve for each
    n_columns: int
    n_shuffled: int
    is_diffuse: bool


def _swapped(X: Any, swaps: Sequence[Swap]) -> Any:
    """The swaps' rows, one below another. Values come from X, and so keep their types."""
    names, rows = open_table(X).names, np.concatenate([own for _, own, _ in swaps])
    table = take(X, rows)
    for name in dict.fromkeys(name for name, _, _ in swaps):
        k = names.index(name)
        donors = np.concatenate([given if other == name else own for other, own, given in swaps])
        if isinstance(X, np.ndarray):
            table[:, k] = X[donors, k]
        elif isinstance(X, pd.DataFrame):
            table.isetitem(k, X.iloc[:, k].array.take(donors))
        else:
            column = nw.from_native(X).get_column(name)[donors]
            table = nw.from_native(table).with_columns(column).to_native()
    return table.reset_index(drop=True) if isinstance(X, pd.DataFrame) else table


class _Probe:
    """A sample of the rows, and the model's answers to changed copies of them."""

    def __init__(self, evidence: Evidence, names: Sequence[str], seed: int) -> None:
        self.model, self.rng = evidence.model, np.random.default_rng(seed)
        size = min(_SAMPLED_ROWS, max(_MOST_SAMPLED_CELLS // len(names), _SHUFFLED_ROWS))
        self.rows = evidence.rows.take(spread_rows(len(evidence.rows), size, self.rng))
        self.X = self.rows.features(self.model)
        self.X = np.asarray(self.X) if isinstance(self.X, list | tuple) else self.X
        self.columns = readable_columns(open_table(self.X), names)
        self.predicted = self._outputs(self.X, np.arange(len(self.rows)))

    def _outputs(self, X: Any, origins: Integers) -> Floats:
        """(row, output): a rate or mean; or a share of the positive class, or of each of many."""
        model, classes = self.model, self.rows.classes
        roles = None if self.rows.exposure is None else 1.0, take(self.rows.given.offset, origins)
        if classes is None:
            return np.asarray(call(model, "predict", X, *roles), float).reshape(-1, 1)
        if hasattr(model, "predict_proba"):
            shares = np.asarray(call(model, "predict_proba", X, *roles), float)
        else:
            shares = (np.ravel(call(model, "predict", X, *roles))[:, None] == classes).astype(float)
        return shares if len(classes) > 2 else shares[:, [positive_class(model, classes)]]

    def answers(self, swaps: Sequence[Swap]) -> Floats:
        """(swap, row, output), from one call of the model."""
        found = self._outputs(_swapped(self.X, swaps), np.concatenate([own for _, own, _ in swaps]))
        return found.reshape(len(swaps), -1, found.shape[1])

    def typical(self, size: int) -> Integers:
        """Rows spread evenly, by weight, over the predictions, so that few give the right mean."""
        outputs, rows = self.predicted, self.rows
        order = np.lexsort((outputs.max(axis=1), outputs.argmax(axis=1)))
        totals = np.cumsum((rows.weight * (1 if rows.exposure is None else rows.exposure))[order])
        places = (np.arange(size) + 0.5) / size * totals[-1]
        return np.asarray(order[np.searchsorted(totals, places)])

    def association(self, name: str) -> float:
        """The share of the predictions' variance that a column explains alone."""
        values, centred = self.columns[name].values, self.predicted - self.predicted.mean(axis=0)
        if isinstance(values, Categories):
            sums = pd.DataFrame(centred).groupby(values.codes).sum().to_numpy()
            return float((sums**2 / values.totals()[:, None]).sum())
        x = np.nan_to_num(values - np.nanmean(values, dtype=float))
        return float(np.square(x @ centred).sum() / (x @ x or 1))


def _suspects(probe: _Probe) -> list[str]:
    """Of many columns, the likeliest to matter: by the model's own account, if it gives one."""
    names = list(probe.columns)
    if len(names) <= _MOST_SHUFFLED:
        return names
    own = innermost(probe.model, through_pipelines=False)
    known = list(map(str, getattr(own, "feature_names_in_", open_table(probe.X).names)))
    if len(gains := getattr(own, "feature_importances_", ())) == len(known):
        by_name = dict(zip(known, gains, strict=True))
        return sorted(names, key=lambda name: -by_name.get(name, 0))[:_MOST_SHUFFLED]
    if np.shape(coef := getattr(own, "coef_", ()))[-1:] == (len(known),):
        unused = {n for n, c in zip(known, np.atleast_2d(coef).T, strict=True) if not c.any()}
        is_plain = not any(isinstance(c.values, Categories) for c in probe.columns.values())
        names = [name for name in names if not (is_plain and name in unused)] or names
    return sorted(names, key=probe.association, reverse=True)[:_MOST_SHUFFLED]


def _reliance(probe: _Probe, names: Sequence[str]) -> dict[str, float]:
    """The mean change in a prediction when a column takes another row's value."""
    rows = probe.typical(_SHUFFLED_ROWS)
    donors = probe.rng.integers(len(probe.rows), size=len(rows))
    changes = np.abs(probe.answers([(n, rows, donors) for n in names]) - probe.predicted[rows])
    # Among many classes, what one gains another loses.
    sizes = changes.sum(axis=2).mean(axis=1) / min(changes.shape[2], 2)
    rounding = 1e-9 * np.abs(probe.predicted).max()
    return {
        names[k]: float(sizes[k]) for k in np.argsort(-sizes, kind="stable") if sizes[k] > rounding
    }


def _on_one_weekday(days: Floats, rows: Integers) -> Integers:
    """Over many weeks, a few dates would show a weekly pattern as kinks in the trend."""
    weekdays = (days[rows] // 1 % 7).astype(np.intp)
    alike = rows[weekdays == np.bincount(weekdays, minlength=1).argmax()]
    return alike if len(np.unique(days[alike] // 1)) > len(_QUANTILES) else rows


def _grid(column: Column) -> Integers:
    """Rows that hold the commonest levels, or values that span the bulk of a column."""
    if isinstance(values := column.values, Categories):
        common = commonest_levels(values)
        return np.asarray(np.unique(values.codes, return_index=True)[1][common])
    known: Integers = np.flatnonzero(np.isfinite(values))
    known = _on_one_weekday(values, known) if column.kind == "date" else known
    distinct, first = np.unique(values[known].astype(float), return_index=True)
    if len(distinct) <= len(_QUANTILES):
        return np.asarray(known[first])
    wanted = np.quantile(values[known].astype(float), _QUANTILES, method="nearest")
    if wanted[0] == wanted[-1]:
        wanted = np.quantile(distinct, _QUANTILES, method="nearest")
    wanted = np.r_[wanted, np.linspace(wanted[0], wanted[-1], _EVEN_POINTS)]
    return np.asarray(known[first[np.unique(np.searchsorted(distinct, wanted))]])


def _curve(name: str, column: Column, grid: Integers, means: Floats, axis: Axis) -> Chart:
    values, colours = column.values, [f"c{k}" for k in range(means.shape[1])]
    if isinstance(values, Categories) or len(grid) == 2:
        if isinstance(values, Categories):
            labels, n_levels = [values.levels[k] for k in values.codes[grid]], len(values.levels)
        else:
            shown = {"boolean": bool, "date": words.date}.get(column.kind, words.short)
            labels, n_levels = list(map(shown, values[grid])), 2
        note = f"The {len(grid)} commonest of {n_levels:,} levels" * (n_levels > len(grid))
        chart = Chart(name, axis, charts.levels(labels), note)
        for colour, own in zip(colours, means.T, strict=True):
            chart.add("dots", colour, own, np.arange(len(grid)))
        return chart
    x = values[grid].astype(float)
    chart = Chart(name, column_axis(column, x), axis)
    edges, heights = histogram(values[(x[0] <= values) & (values <= x[-1])])
    tops = axis.low + 0.22 * (axis.high - axis.low) * heights
    chart.add("bars", "rows", edges[:-1], tops, edges[1:], axis.low)
    for colour, own in zip(colours, means.T, strict=True):
        chart.add("line", colour, x, own)
    return chart


def _curves(probe: _Probe, names: Sequence[str], is_share: bool) -> tuple[list[Chart], Integers]:
    """Partial dependence, and the outputs that are drawn: those that move most."""
    grids = {name: _grid(probe.columns[name]) for name in names}
    grids = dict([(name, grid) for name, grid in grids.items() if len(grid) > 1][:_MOST_CURVES])
    if not grids:
        return [], np.arange(0)
    rows = probe.typical(_AVERAGED_ROWS)
    swaps = [(name, rows, np.full(len(rows), row)) for name, grid in grids.items() for row in grid]
    means = probe.answers(swaps).mean(axis=1)
    drawn = np.sort(np.argsort(-np.ptp(means, axis=0), kind="stable")[:_MOST_CLASSES])
    parts = np.split(means[:, drawn], np.cumsum([len(grid) for grid in grids.values()])[:-1])
    least, curves = _LEAST_SPAN * max(map(np.ptp, parts)), []
    for (name, grid), own in zip(grids.items(), parts, strict=True):
        ends = ((own.min() + own.max()) / 2 + np.array([-least, least]) / 2).clip(
            means.min(), means.max()
        )
        axis = charts.scale("", own, ends, style="share" if is_share else "number")
        curves.append(_curve(name, probe.columns[name], grid, own, axis))
    return curves, drawn


def _outcome(evidence: Evidence) -> str:
    model, classes = evidence.model, evidence.rows.classes
    if classes is None:
        unit = " for one unit of exposure" * (evidence.rows.exposure is not None)
        return f"predicted {words.quoted(evidence.response)}{unit}"
    which = (
        "each class" if classes[2:].size else words.quoted(classes[positive_class(model, classes)])
    )
    return f"probability of {which}" if hasattr(model, "predict_proba") else f"share put in {which}"


def effects(evidence: Evidence, seed: int) -> Effects | None:
    """None where X is sparse or a list of texts, or the model reads no column."""
    X, classes = evidence.rows.given.X, evidence.rows.classes
    is_dense = isinstance(X, np.ndarray | list | tuple) and np.ndim(X[:1]) == 2
    if not (is_dense or columns_in(X)) or not (names := feature_names(evidence)):
        return None
    probe = _Probe(evidence, names, seed)
    if not (suspects := _suspects(probe)):
        return None
    reliance, is_share = _reliance(probe, suspects), classes is not None
    is_diffuse = (
        max(reliance.values(), default=0) < _LEAST_RELIANCE * probe.predicted.std(axis=0).max()
    )
    plotted = [name for name in reliance if not (is_diffuse or is_text(probe.columns[name]))]
    curves, drawn = _curves(probe, plotted, is_share)
    legend = [] if classes is None or len(classes) == 2 else list(map(words.level, classes[drawn]))
    ranked = list(reliance.items())[:_MOST_RANKED]
    return Effects(
        _outcome(evidence), ranked, is_share, curves, legend, len(names), len(suspects), is_diffuse
    )
