"""The course of an automatic fit: read the problem, hold the contest, judge it, and finish."""

import warnings
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import clone

from surefit._auto.briefing import brief_for
from surefit._auto.candidates import Brief, candidates_for
from surefit._auto.clock import Clock
from surefit._auto.contest import Contest
from surefit._auto.finishing import Finisher, held_out_rows
from surefit._auto.folds import plan_folds
from surefit._auto.judging import Judge
from surefit._auto.story import AutoFit, KeptFindings
from surefit._auto.streaming import in_memory, with_all_rows
from surefit._auto.target import spelling_doubt
from surefit._base.inputs import Inputs
from surefit._base.roles import Arguments
from surefit._checks.findings import Findings
from surefit._data.categories import Level
from surefit._decisions.models import without
from surefit._decisions.rows import Rows, indexable, read_rows
from surefit._runtime.messages import counted, warn
from surefit._runtime.threads import Jobs
from surefit.errors import SurefitWarning
from surefit.families import Family


def fit_automatically(model: Any, given: Arguments) -> tuple[AutoFit, Findings]:
    """The findings come apart, with the pictures that a model file cannot hold."""
    clock, name = Clock(model.time_budget, model.verbose), type(model).__name__
    with Jobs(model.n_jobs), clock.running(name):
        own, draw = in_memory(given, name)
        copy = clone(model).set_params(explainable=model.explainable or draw is not None)
        fit, findings = _settle(copy, Arguments(*map(indexable, own)), clock)
        if draw is not None:
            clock.say(f"Streaming {draw.n_rows:,} rows")
            fit = with_all_rows(fit, given, draw)
    return fit, findings


def _rows(model: Any, given: Arguments) -> Rows:
    """A series may have no column but its time, which the reader would not count."""
    may_be_bare = model.time is not None and model.formula is None and model.missing != "drop"
    return read_rows([clone(model).set_params(formula="~ 1") if may_be_bare else model], given)


def _settle(model: Any, given: Arguments, clock: Clock) -> tuple[AutoFit, Findings]:
    """It changes the model's parameters to what is guessed."""
    brief = brief_for(model, _rows(model, given), scipy.sparse.issparse(given.X))
    layout = brief.layout
    given = given._replace(X=without(given.X, layout.dropped))
    is_feature = brief.has_trend or layout.time in layout.dates
    model.set_params(groups=layout.groups, text=layout.text or None)
    with warnings.catch_warnings(action="ignore"):  # the first reading gave them
        model.set_params(time=None if is_feature else layout.time)
        training = model._read_training(given)
        dtype = model._read_response(training, model._family(brief.family))
        rows = _rows(model.set_params(time=layout.time), given)
    return _choose(model, brief, rows, clock, training.inputs, dtype)


def _choose(
    model: Any, brief: Brief, rows: Rows, clock: Clock, inputs: Inputs, dtype: str
) -> tuple[AutoFit, Findings]:
    family, width = model._family(brief.family), len(brief.layout.features)
    with warnings.catch_warnings(action="ignore"):
        folds = plan_folds(rows, lambda own: _rows(model, own.given), model.cv, width, brief.seed)
    contest = Contest(candidates_for(brief, rows), rows, clock)
    contest.run(folds.choosing)
    judge = Judge(contest, family)
    selection = judge.select(_loss_name(family), model.explainable)
    name = selection.choice
    finisher = Finisher(contest, judge, folds, clock, family, model.level, inputs.class_factors)
    scores, tested = finisher.test(name)
    predicted = judge.results[name].predicted, tested
    positions = contest.held, folds.final.held_out
    chosen, readable = finisher.final(name, 0.7), None
    if selection.readable not in (None, *selection.members):
        with warnings.catch_warnings(action="ignore"):
            readable = finisher.final(str(selection.readable), 0.5).members[0]
    findings = finisher.findings(name, chosen, brief)
    for member in chosen.members if model.unseen == "error" else ():
        member.model.set_params(unseen="error")
    classes = () if rows.classes is None else tuple(rows.classes.tolist())
    return AutoFit(
        inputs, classes, dtype, brief.family, chosen, readable,
        finisher.regions(np.concatenate(predicted), np.concatenate(positions)),
        tuple(brief.layout.guesses), selection, scores, len(tested),
        held_out_rows(predicted, positions, rows.training.sample.table.origin),
        KeptFindings.of(findings), (*_about_rows(inputs, classes), *finisher.notes(chosen)),
    ), findings  # fmt: skip


def _about_rows(inputs: Inputs, classes: tuple[Level, ...]) -> list[str]:
    notes = []
    if inputs.n_dropped:
        lack = "with nulls" if inputs.drops_nulls else "without a response"
        notes.append(f"It leaves out {counted(inputs.n_dropped, 'row')} {lack}.")
    if classes and (doubt := spelling_doubt(classes)):
        warn(doubt, SurefitWarning)
        notes.append(doubt)
    return notes


def _loss_name(family: Family | None) -> str:
    if family is None:
        return "log loss"
    return "squared error" if family.name == "gaussian" else f"{family.name} deviance"
