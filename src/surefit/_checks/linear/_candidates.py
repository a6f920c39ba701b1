"""Terms that a linear model may lack, and the cheap screens that pick a few to test."""

import functools
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from surefit._checks.bins import N_BINS, between_bins, binned
from surefit._checks.context import Context
from surefit._checks.finding import Skip
from surefit._checks.linear._fitted import fit_of
from surefit._checks.linear._working import Working, outputs, sampled
from surefit._checks.remedies import terms_in, written
from surefit._data.categories import Categories
from surefit._formula.bases import learn_spline
from surefit._formula.factors import NumericVariable, evaluate
from surefit._formula.parsing import Name
from surefit._formula.variables import variable
from surefit._runtime.compiling import summing_kernel
from surefit._types import Floats, Integers

USUAL_DF = 5
_MOST_DF = 20
_LEAST_ROWS_FOR_A_DF = 6
_MOST_TRIED = 8  # of each kind
_MOST_CROSSED_COLUMNS = 64
_MOST_PRODUCT_COLUMNS = 64
_CLIP = 4.0  # standard deviations


class Feature(NamedTuple):
    """A column, as the model's first term in it alone has it."""

    column: str
    name: Name
    width: int  # of all its numeric terms
    place: int  # among the binned features

    @property
    def is_curved(self) -> bool:
        return variable(*self.name).wrapper in ("s", "poly")

    @property
    def plain(self) -> Name:
        """Without any spline or polynomial, where that leaves a column."""
        is_stripped = self.is_curved and variable(*self.name).is_of_column
        return Name(self.column, True) if is_stripped else self.name


class Candidate(NamedTuple):
    kind: Literal["curve", "product", "link"]
    features: tuple[Feature, ...]
    columns: Floats  # (column, row)
    df: int = 0  # of a spline


def features_of(context: Context) -> list[Feature]:
    fit, names = fit_of(context), context.shared(binned).names
    if context.table.sparse is not None and len(names) < len(context.table.names):
        raise Skip("a formula cannot add terms to a wide sparse matrix.")
    places = {name: k for k, name in enumerate(names)}
    numeric = (v for v in fit.encoder.variables if isinstance(v, NumericVariable))
    widths = {v.label: len(v.names(False)) for v in numeric}
    found: dict[str, Feature] = {}
    for name, *others in terms_in(context.model):
        columns = variable(*name).columns
        if not others and len(columns) == 1 and (column := columns[0]) in places:
            first = found.get(column, Feature(column, name, 0, places[column]))
            found[column] = first._replace(width=first.width + widths.get(name.label, 1))
    return list(found.values())


def values_of(context: Context, feature: Feature) -> Floats | Categories:
    """In the sampled rows, before any basis."""
    table = context.shared(sampled).table
    if feature.name.is_column and table is context.table:
        return context.shared(binned).values(feature.column)
    values = evaluate(feature.name, table).values
    return values if isinstance(values, Categories) else values.astype(np.float64, copy=False)


def curve(context: Context, feature: Feature, df: int) -> Candidate | None:
    x = values_of(context, feature)
    if isinstance(x, Categories) or x.min() == x.max() or df > _MOST_DF:
        return None
    return Candidate("curve", (feature,), learn_spline("", x, None, df).expand(x), df)


def spline_term(feature: Feature, df: int) -> Name:
    return Name(f"s({written(feature.plain)}{f', df={df}' * (df != USUAL_DF)})", False)


class Screen(NamedTuple):
    working: Working
    noise: float  # the dispersion
    least_gain: float  # that matters

    def passed(self, gains: Floats, dfs: Floats) -> list[int]:
        """The best few. Screens are rough, so they pass a third of the gain that would matter."""
        beyond_chance = np.minimum(dfs + 3 * np.sqrt(dfs) + 2, self.working.df / 4) * self.noise
        (passed,) = np.nonzero((gains > beyond_chance) & (gains > self.least_gain / 3))
        order = np.argsort(dfs[passed] * self.noise - gains[passed], kind="stable")
        return list(passed[order[:_MOST_TRIED]].tolist())


def curves(context: Context, screen: Screen) -> Iterator[Candidate]:
    working = screen.working
    bins = context.shared(binned)
    features = [
        feature
        for feature in context.shared(features_of)
        if feature.place < len(bins.numbers)
        and not (feature.is_curved and feature.plain == feature.name)
    ]
    if not features:
        return
    gains, dfs = between_bins(bins.codes[: len(bins.numbers)], working.score, working.weight)
    places, affordable = [f.place for f in features], int(working.df // _LEAST_ROWS_FOR_A_DF)
    for k in screen.passed(gains[places], dfs[places]):
        width = features[k].width
        df = USUAL_DF if width < USUAL_DF else 2 * width
        if candidate := curve(context, features[k], min(df, max(affordable, width + 1))):
            yield candidate


def link(screen: Screen) -> Iterator[Candidate]:
    """Screened by the predictor's square and cube: bins would blur a bend in its tails."""
    working = screen.working
    eta = working.eta
    if not (spread := eta.std()) > 1e-9 * abs(eta[0]):
        return
    z = ((eta - eta.mean()) / spread).clip(-_CLIP, _CLIP)
    bends = working.beyond_model(np.array([z * z, z * z * z]))
    gram, scores = bends @ bends.T, bends @ working.residuals
    gain = scores @ np.linalg.solve(gram + 1e-9 * working.weight.sum() * np.eye(2), scores)
    if screen.passed(np.array([gain]), np.array([2.0])):
        yield Candidate("link", (), learn_spline("", eta, None, 3).expand(eta))


def _expanded(values: Floats | Categories) -> Floats:
    if isinstance(values, Categories):
        return np.asarray(values.codes == np.arange(len(values.levels))[:, None], np.float64)
    return np.asarray(values - values.mean())[None]


class Crossable(NamedTuple):
    features: list[Feature]
    starts: list[int]  # of each feature's columns, and the end
    columns: Floats  # (column, row) in float32: indicators, and numbers clipped to a few deviations


def crossable(context: Context) -> Crossable:
    """Of many features, those that the predictor follows most."""
    bins, features = context.shared(binned), context.shared(features_of)
    values = {feature: values_of(context, feature) for feature in features}
    widths = {f: len(v.levels) if isinstance(v, Categories) else 1 for f, v in values.items()}
    features = [feature for feature in features if widths[feature] <= N_BINS]
    if sum(widths[feature] for feature in features) > _MOST_CROSSED_COLUMNS:
        first = context.shared(outputs)[0]
        strength = between_bins(bins.codes, first.eta * first.weight, first.weight)[0]
        features.sort(key=lambda feature: -strength[feature.place])
        totals = np.cumsum([widths[feature] for feature in features])
        features = features[: np.searchsorted(totals, _MOST_CROSSED_COLUMNS, "right")]
        features.sort(key=lambda feature: feature.place)
    starts = [0, *np.cumsum([widths[feature] for feature in features], dtype=int).tolist()]
    columns = np.empty((starts[-1], len(context.sampled)), np.float32)
    for feature, start, stop in zip(features, starts, starts[1:], strict=False):
        if isinstance(own := values[feature], Categories):
            columns[start:stop] = _expanded(own) - (own.totals() / len(own.codes))[:, None]
        else:
            _standardise(np.require(own, None, ["C", "W"]), columns[start])
    return Crossable(features, starts, columns)


@summing_kernel
def _standardise(values: Floats, out: Floats) -> None:
    total = squares = 0.0
    for value in values:
        total += value
    mean = total / len(values)
    for row in range(len(values)):
        squares += (values[row] - mean) ** 2
    scale = (len(values) / squares) ** 0.5 if squares > 0 else 0.0
    for row in range(len(values)):
        out[row] = min(max((values[row] - mean) * scale, -_CLIP), _CLIP)


@functools.lru_cache(maxsize=8)
def _pairs(count: int) -> tuple[Integers, Integers]:
    first, second = np.triu_indices(count, 1)
    return first, second


def products(context: Context, screen: Screen) -> Iterator[Candidate]:
    working = screen.working
    features, starts, columns = context.shared(crossable)
    if len(features) < 2:
        return
    unit = (working.dispersion / working.weight.mean()) ** 0.5  # keeps float32 within its range
    share, squares = (working.weight / working.weight.mean()).astype(np.float32), columns * columns
    scores = (
        columns * (working.score / working.weight.mean() / unit).astype(np.float32)
    ) @ columns.T
    cells = scores**2 / np.maximum((squares * share) @ squares.T, 1e-30)
    gains = np.add.reduceat(np.add.reduceat(cells, starts[:-1], 0), starts[:-1], 1)
    (first, second), widths = _pairs(len(features)), np.diff(starts)
    dfs = np.maximum(widths - 1, 1)
    gains = gains * np.outer(dfs / widths, dfs / widths) * working.dispersion
    dfs = dfs[first] * dfs[second]
    gains = gains[first, second] * (dfs <= min(_MOST_PRODUCT_COLUMNS, working.df / 3))
    for k in screen.passed(gains, dfs + np.log(len(dfs))):
        pair = features[first[k]], features[second[k]]
        left, right = (_expanded(values_of(context, feature)) for feature in pair)
        yield Candidate("product", pair, (left[:, None] * right).reshape(-1, left.shape[1]))
