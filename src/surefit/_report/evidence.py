"""What a report rests on: predictions of rows that their model never saw, scores and findings."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from surefit._auto.base import AutoModel
from surefit._auto.streaming import Draw
from surefit._base.roles import Arguments
from surefit._checks.check import check
from surefit._checks.context import Context
from surefit._checks.findings import Findings
from surefit._decisions.evaluation import estimate_with_limits, held_out_predictions, score_table
from surefit._decisions.measures import Measure, Predictions, measures_for, no_skill, predictions_of
from surefit._decisions.models import is_prefit, layers, was_fitted_to, without
from surefit._decisions.rows import Rows
from surefit._runtime.messages import counted, warn
from surefit._types import Array, Floats
from surefit.errors import SurefitWarning

LEVEL = 0.95
_MOST_ROWS_FOR_FOLDS = 50_000  # of more, a fifth of the rows is enough to score
_FOLDS = 5
_NEED_ALL_ROWS = ("autocorrelation", "group_leakage", "influence", "time_leakage")


class Trial(NamedTuple):
    rows: Rows
    predictions: Predictions
    source: str  # of the predictions, to follow "from"
    scores: Any  # as `evaluate` gives
    scored_on: str  # to follow "on"
    is_held_out: bool = True


class Ratio(NamedTuple):
    """The model's loss over a constant's, on the same rows."""

    metric: str
    loss: float
    constant: float
    lower: float
    upper: float


@dataclass
class Evidence:
    model: Any
    given: Arguments
    rows: Rows
    trial: Trial
    findings: Findings
    are_new: bool  # to the model
    sampled_from: int | None = None  # so many rows, if `given` is only a sample of them

    @property
    def automatic(self) -> Any:
        return next((own for own in layers(self.model) if isinstance(own, AutoModel)), None)

    @property
    def response(self) -> str:
        named = (label for label, _ in self.rows.training.inputs.roles.responses)
        return str(next(named, None) or getattr(self.given.y, "name", None) or "y")

    @cached_property
    def ratio(self) -> Ratio:
        """Paired row by row, which shows skill that the scores' own limits are too wide to."""
        rows, own = self.trial.rows, self.trial.predictions
        measures, constant = measures_for([self.model], rows), no_skill(self.model, rows, own)
        metric = next((k for k, m in measures.items() if not m.is_share and k != "width"), None)
        measure = measures[metric or "accuracy"]
        (loss, mine), (base, theirs) = measure.of(rows, own), measure.of(rows, constant)
        if metric is None:
            metric, loss, base, mine, theirs = "error_rate", 1 - loss, 1 - base, -mine, -theirs

        def ratio(*_: Array) -> tuple[float, Floats]:
            value = float(np.divide(loss, base))
            return value, (mine - value * theirs) / base

        _, lower, upper = estimate_with_limits(Measure(measure.needs, ratio), rows, own, LEVEL)
        return Ratio(metric, loss, base, lower, upper)


def _scored(model: Any, rows: Rows, predictions: Predictions, how: str) -> Trial:
    said = f"{counted(len(rows), 'row')} {how}"
    return Trial(rows, predictions, said, score_table(model, rows, predictions, LEVEL), said)


def _remembered(model: Any, rows: Rows, draw: Draw | None) -> Trial:
    """An automatic fit has held its training rows out already."""
    table, origin, scores = model.held_out_, rows.training.sample.table.origin, model.final_score_
    positions, values = table.index.to_numpy(), table.drop(columns="is_test").to_numpy()
    positions = positions if draw is None else np.searchsorted(draw.positions, positions)
    held = rows.take(positions if origin is None else np.searchsorted(origin, positions))
    predictions: Predictions = dict.fromkeys(("mean", "median", "quantile"), values[:, 0])
    if rows.classes is not None:
        best = model._decide(values, are_shares=True)
        predictions = {"best": best, "chances": values, "score": values[:, -1]}
    source = f"{counted(len(held), 'row')} that were held out from the fits that predicted them"
    kept_back = f"{counted(scores.attrs['n_rows'], 'row')} that had no part in its choice"
    scored_on = kept_back if scores.attrs["n_rows"] else "the folds that chose it"
    return Trial(held, predictions, source, scores, scored_on)


def _out_of_fold(context: Context) -> Trial:
    model, rows = context.model, context.all_rows
    cv, how = 1 / _FOLDS, "that were held out from a copy fitted to the rest"
    if len(rows) <= _MOST_ROWS_FOR_FOLDS:
        cv, how = _FOLDS, "that were held out in cross-validation"
    if not any(map(is_prefit, layers(model))):  # or a refit would still have seen every row
        try:
            with warnings.catch_warnings(action="ignore"):  # the user's own fit has given them
                options = cv, context.groups, context.time, context.seed
                given = context.given._replace(X=without(context.given.X, rows.foreign_to(model)))
                return _scored(model, *held_out_predictions(model, given, *options), how)
        except ValueError as error:
            warn(f"The report could hold no rows out. {error}", SurefitWarning)
    trial = _scored(model, rows, predictions_of(model, rows), "that it may have been fitted to")
    return trial._replace(is_held_out=False)


def _of_a_sample(findings: Findings) -> Findings:
    """A check that looks for rows which belong together, or for a few odd ones, cannot pass."""
    applied = {*findings.passed, *findings.skipped, "group_leakage", "time_leakage"}
    unsure = [code for code in _NEED_ALL_ROWS if code in applied and code not in findings.codes]
    passed = (code for code in findings.passed if code not in unsure)
    skipped = dict.fromkeys(unsure, "a sample cannot show it. Run surefit check on all the rows.")
    return Findings(findings.subject, findings, passed, findings.skipped | skipped)


def gather(context: Context, are_new: bool | None, draw: Draw | None = None) -> Evidence:
    """`are_new` says whether the model has not seen these rows, if the user knows.

    If they are a sample of its training rows, `draw` says which.
    """
    model, given, rows, findings = context.model, context.given, context.all_rows, None
    is_automatic = isinstance(model, AutoModel)
    is_remembered = is_automatic and not are_new and was_fitted_to(model, given)
    if are_new is None:  # an automatic fit's own model may have had only some of its rows
        is_other_size = is_automatic and model._fitted.inputs.n_rows != len(rows)
        are_new = not is_remembered and (is_other_size or not context.is_training)
    if is_remembered:
        trial, findings = (
            _remembered(model, rows, draw),
            model._findings,
        )  # a file keeps no pictures
    elif are_new:
        trial = _scored(model, rows, predictions_of(model, rows), "that it was not fitted to")
    else:
        trial = _out_of_fold(context)
    if findings is None:
        X, y, weight, exposure, offset = given
        findings = check(
            model, X, y, weight, exposure=exposure, offset=offset,
            groups=context.groups, time=context.time, random_state=context.seed,
        )  # fmt: skip
    if draw is None:
        return Evidence(model, given, rows, trial, findings, are_new)
    return Evidence(model, given, rows, trial, _of_a_sample(findings), are_new, draw.n_rows)
