"""The weighted least-squares problem that a linear model solves at its optimum, on some rows."""

import contextlib
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from surefit._checks.context import Context
from surefit._checks.finding import Skip
from surefit._checks.linear._fitted import Fitted, fit_of, variance_at
from surefit._data.table import Table
from surefit._design.design import Design, Factor
from surefit._engines.glm.fitting import Standing
from surefit._engines.glm.leverage import predictor_variances
from surefit._formula.encoder import Encoder
from surefit._formula.factors import CategoricalVariable
from surefit._linalg.cholesky import factorise
from surefit._types import Floats, Integers, Mask

_MOST_COLUMNS = 1_500  # beside one absorbed factor
MOST_CLASSES = 6
_LEAST_PIVOT = 1e-11
_LEAST_DF = 3
_SEPARATED = 1e-8  # a mean this near the end of its range, in a fit that is separated
_ROUNDING = 1e-10  # residuals below this share of the response are not noise
_MOST_FOLLOWED_COEFFICIENTS = 40
_LEAST_LEVEL_ROWS = 10


class Encoded(NamedTuple):
    rows: Integers  # among all
    table: Table
    design: Design  # normalised


def _with_known_levels(variable: Any, part: Any) -> Any:
    """A new level has no column, so it stands with the reference."""
    if not isinstance(variable, CategoricalVariable) or part.n_levels == len(variable.levels):
        return part
    count = len(variable.levels)
    return Factor(np.where(part.codes == count, variable.reference, part.codes), count)


def design_of(encoder: Encoder, table: Table) -> Design:
    parts = map(_with_known_levels, encoder.variables, encoder.encode(table, False))
    return encoder.design(table, list(parts))


def encode(context: Context, rows: Integers) -> Encoded:
    whole, encoder = context.shared(Fitted).table, fit_of(context).encoder
    if rows is context.sampled and whole is context.whole_table:
        table = context.table
    else:
        table = whole if len(rows) == whole.n_rows else whole.take(rows)
    design = design_of(encoder, table).absorbing()
    if design.n_core > _MOST_COLUMNS or design.n_core + _LEAST_DF > len(rows):
        raise Skip(f"{design.n_columns:,} coefficients are too many for a test on these rows.")
    design.normalise()
    return Encoded(rows, table, design)


class Working:
    """One output: a step regresses `score / weight` on the design, at the working `weight`."""

    def __init__(
        self, design: Design, eta: Floats, score: Floats, weight: Floats, repeats: Floats | None
    ) -> None:
        self.design, self.eta, self.weight = design, eta, weight  # eta is without any offset
        self.repeats = np.ones(len(eta)) if repeats is None else repeats
        self.gram = design.gram(weight)
        self.root, self.root_weight = factorise(self.gram, _LEAST_PIVOT), np.sqrt(weight)
        self.rank = int(self.root.kept.sum())
        self.n = float(self.repeats @ (weight > 0))
        self.df = self.n - self.rank
        if self.df < _LEAST_DF:
            raise Skip("the fit leaves too few residuals to test.")
        # A penalty, new rows or a sample each leave a part of the score that the columns explain.
        self.score = score - weight * self._explained(score[None])[0]
        self.residuals = self.score / np.where(weight > 0, self.root_weight, np.inf)  # Pearson's
        self.dispersion = float(self.residuals @ self.residuals) / self.df

    def _explained(self, weighted: Floats) -> Floats:
        return self.design.matvec(self.root.solve(self.design.rmatvec(weighted)))

    def beyond_model(self, columns: Floats) -> Floats:
        """What the model's own columns leave of these (column, row), times the root weight."""
        return (columns - self._explained(columns * self.weight)) * self.root_weight

    @cached_property
    def has_constant(self) -> bool:
        """Whether the columns add up to one, as an intercept or every level of a factor does."""
        rest = self.beyond_model(np.ones((1, len(self.weight))))[0]
        return bool(rest @ rest < 1e-8 * self.weight.sum())

    @cached_property
    def leverage(self) -> Floats:
        """Of one observation in each row."""
        return predictor_variances(self.design, self.root) * self.weight / self.repeats

    @cached_property
    def signal(self) -> float:
        """The sum of squares that the model explains."""
        return float(self.weight @ (self.eta - np.average(self.eta, weights=self.weight)) ** 2)

    def loss_ratio(self, is_held: Mask) -> float:
        """How far these rows' squared residuals grow, one Newton step after leaving them out."""
        root = factorise(self.design.gram(self.weight * ~is_held), _LEAST_PIVOT)
        step = root.solve(self.design.rmatvec((self.score * ~is_held)[None]))
        after = (self.residuals - self.design.matvec(step)[0] * self.root_weight)[is_held]
        return float(after @ after / (self.residuals[is_held] @ self.residuals[is_held]))

    def sensitivities(self, encoder: Encoder) -> tuple[list[str], Floats]:
        """Some slopes' names, and how far each moves for a unit Pearson residual in each row."""
        kept = np.flatnonzero(self.root.kept)
        slopes = kept[int(encoder.intercept and len(kept) > 1) :]
        slopes = slopes[np.argsort(self.design.is_level[slopes], kind="stable")]
        slopes, names = slopes[:_MOST_FOLLOWED_COEFFICIENTS], encoder.column_names()
        units = (slopes[:, None] == np.arange(self.design.n_columns)).astype(np.float64)
        moves = self.design.matvec(self.root.solve(units)) * self.root_weight
        squares = moves**2
        n_rows = squares.sum(axis=1) ** 2 / np.einsum("ij,ij->i", squares, squares)
        is_shown = (n_rows >= min(_LEAST_LEVEL_ROWS, n_rows.max())) | ~self.design.is_level[slopes]
        return [names[k] for k in slopes[is_shown]], moves[is_shown]


def _common_classes(y: Floats, n_outputs: int) -> list[int]:
    if n_outputs == 1:
        return [0]
    counts = np.bincount(y.astype(np.intp), minlength=n_outputs)
    return list(np.argsort(-counts, kind="stable")[:MOST_CLASSES].tolist())


def _against_rest(is_class: Mask, chance: Floats, edge: float) -> tuple[Floats, Floats, Floats]:
    variance = chance * (1 - chance)
    odds = scipy.special.logit(chance.clip(1e-15, 1 - 1e-15))
    return odds, is_class - chance, variance * (variance > edge)


def _scores(context: Context, encoded: Encoded) -> list[tuple[Floats, Floats, Floats]]:
    """The predictor, score and working weight of each output, for a row of weight one."""
    fitted, rows, fit = context.shared(Fitted), encoded.rows, fit_of(context)
    y, offset = fitted.y[rows], None if fitted.offset is None else fitted.offset[rows]
    edge = _SEPARATED if Standing.SEPARATED in fit.standing else 0.0
    if fit.response.family == "multinomial":  # each common class against the rest
        chances = scipy.special.softmax(fitted.eta_at(encoded.table, rows), axis=0)
        return [_against_rest(y == k, chances[k], edge) for k in _common_classes(y, len(chances))]
    eta = fitted.eta[0, rows]
    own = eta if offset is None else eta - offset
    if fitted.family is None:
        return [(own, context.model.quantile - (y < eta), np.ones(len(y)))]
    mean, slope, _ = fitted.link.derivatives(eta)
    if np.abs(y - mean).max() <= max(_ROUNDING * np.abs(y).max(), edge):
        raise Skip("the fit is exact, so it leaves no residuals to test.")
    variance = variance_at(fitted.family, eta, mean)
    gain = np.where(variance > edge, slope / variance, 0.0)
    return [(own, (y - mean) * gain, slope * gain)]


def outputs_at(context: Context, encoded: Encoded) -> list[Working]:
    fitted, rows = context.shared(Fitted), encoded.rows
    prior = 1.0 if fitted.weight is None else fitted.weight[rows]
    repeats = None if fitted.repeats is None else fitted.repeats[rows]
    outputs, reason = [], None
    for eta, score, weight in _scores(context, encoded):
        try:
            outputs.append(
                Working(encoded.design, eta, score * (weight > 0) * prior, weight * prior, repeats)
            )
        except Skip as skip:
            reason = skip
    if reason is not None and not outputs:
        raise reason
    return outputs


def sampled(context: Context) -> Encoded:
    return encode(context, context.sampled)


def outputs(context: Context) -> list[Working]:
    """At the sampled rows. Ask for it through `context.shared`."""
    return outputs_at(context, context.shared(sampled))


def left_out_predictors(context: Context) -> Floats:
    """(output, sampled row): each row's predictors, one Newton step after leaving the row out."""
    fitted, encoded = context.shared(Fitted), context.shared(sampled)
    eta = fitted.eta_at(encoded.table, context.sampled)
    share, workings = len(context.sampled) / context.n_rows, context.shared(outputs)
    if len(eta) > 1:  # each class moves against the rest, which stay as they were
        eta = scipy.special.log_softmax(eta, axis=0)
        if len(workings) < len(eta):
            raise Skip("not every class has been tested.")
    for k, working in zip(
        _common_classes(fitted.y[context.sampled], len(eta)), workings, strict=True
    ):
        leverage = np.minimum(working.leverage * working.repeats * share, 0.9)
        residuals = working.score / np.where(working.weight > 0, working.weight, np.inf)
        shift = leverage / (1 - leverage) * residuals
        eta[k] = eta[k] - shift if len(eta) == 1 else scipy.special.log_expit(working.eta - shift)
    return eta


def sandwich_errors(context: Context) -> dict[str, Any]:
    """HC3, unless some row is fitted exactly, as the only one of a level is."""
    is_exact = any(own.totals().min() == 1 for own in context.whole_table.categories.values())
    with contextlib.suppress(Skip):
        is_exact |= bool(context.shared(outputs)[0].leverage.max() > 1 - 1e-6)
    return {"cov": "HC1" if is_exact else "HC3"}
