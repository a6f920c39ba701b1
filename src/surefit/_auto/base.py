"""What `AutoClassifier` and `AutoRegressor` share: the course of a fit, and its story."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import clone

from surefit._auto import telling
from surefit._auto.briefing import brief_for
from surefit._auto.candidates import Brief, candidates_for
from surefit._auto.clock import Clock
from surefit._auto.contest import Contest
from surefit._auto.finishing import Finisher, held_out_rows
from surefit._auto.folds import plan_folds
from surefit._auto.judging import Judge
from surefit._auto.story import AutoFit, Guess, KeptFindings, Score, Standing, as_frame
from surefit._auto.streaming import in_memory, with_all_rows
from surefit._auto.target import spelling_doubt
from surefit._base.docstrings import documenting
from surefit._base.estimator import Estimator
from surefit._base.inputs import Inputs, Training
from surefit._base.roles import Arguments
from surefit._checks.findings import Findings
from surefit._data.categories import Level
from surefit._data.table import Table
from surefit._decisions.models import require_predictor, without
from surefit._decisions.rows import Rows, indexable, read_rows
from surefit._runtime.messages import counted, require_choice, require_number, warn
from surefit._runtime.threads import Jobs
from surefit._types import Floats
from surefit.errors import SurefitWarning
from surefit.families import Family

document_auto = documenting(
    """explainable : bool, default=False
        Choose a readable model, whatever it costs in accuracy.
    time_budget : float, optional
        Seconds, not counting compilation. To keep to it, the fit uses fewer folds, and then fewer
        rows, so its result depends on the machine.
    level : float, default=0.9
        Of the conformal intervals or sets.
    drop, text, categorical, as_is : str or list, optional
        Columns to leave out, to split into words, to read as categories, and to use without any
        guess at their role.
    formula : str, optional
        Gives every candidate its terms. Nothing is then guessed about the columns.
    weights, groups, time : str, optional
        Columns of row weights, of units whose rows stay in one fold, and of the order in time.
    cv : int, splitter or list of splits, optional
        The folds that choose the model. By default five, or fewer on a large table.
    missing : {"keep", "drop", "error"}, default="keep"
        Null numbers are kept by routing them through trees, and imputing them for other models.
        Rows without a response are left out.
    unseen : {"mean", "error"}, default="mean"
    verbose : bool, default=False
        Print each step on standard error.
    random_state : int, default=0
    n_jobs : int, optional

    Attributes
    ----------
    model_ : estimator
        The chosen model, fitted to all rows. Of a blend, the heavier member. `predict` adds any
        calibration, trend or second member to it.
    readable_model_ : estimator or None
        The penalised GLM, fitted to all rows. It is `model_` if it was chosen.
    guesses_, comparison_, final_score_, held_out_ : pandas.DataFrame
    choice_, reason_, verdict_, family_ : str
    gap_ : dict or None
    findings_ : sequence of Finding"""
)


class AutoModel(Estimator):
    explainable: bool
    time_budget: float | None
    level: float
    text: Any
    cv: Any
    verbose: bool
    offset = exposure = None  # only the regressor has them

    _fitted: AutoFit
    _fitted_type = AutoFit
    _missing_choices = ("keep", "drop", "error")
    _findings: Findings | None = None  # with their pictures, which a model file cannot hold

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in super().__getstate__().items() if k != "_findings"}

    def _check_loaded(self) -> None:
        for model in self._fitted.models.values():
            require_predictor(model, type(self).__name__)

    def _require_finite(self, table: Table) -> None:
        for name, values in table.non_finite_columns().items() if self.missing == "error" else ():
            table.require_finite(values, f"Column {name!r}", '. Pass missing="keep" to use them.')

    def _check_parameters(self) -> None:
        require_number("level", self.level, 0, 1, "()")
        require_choice("missing", self.missing, self._missing_choices)
        if self.time_budget is not None:
            require_number("time_budget", self.time_budget, 0, ends="()")

    def _family(self, name: str) -> Family | None:
        """The one whose deviance is the loss; None for classes."""
        return None

    def _read_response(self, training: Training, family: Family | None) -> str:
        """Check it, and give the dtype of any classes."""
        raise NotImplementedError

    def _fit(self, given: Arguments) -> None:
        self._check_parameters()
        clock, name = Clock(self.time_budget, self.verbose), type(self).__name__
        with Jobs(self.n_jobs), clock.running(name):
            own, draw = in_memory(given, name)
            settled = clone(self).set_params(explainable=self.explainable or draw is not None)
            fit, findings = settled._settle(Arguments(*map(indexable, own)), clock)
            if draw is not None:
                clock.say(f"Streaming {draw.n_rows:,} rows")
                fit = with_all_rows(fit, given, draw)
        self._fitted, self._findings = fit, findings

    def _rows(self, given: Arguments) -> Rows:
        """A series may have no column but its time, which the reader would not count."""
        may_be_bare = self.time is not None and self.formula is None and self.missing != "drop"
        return read_rows([clone(self).set_params(formula="~ 1") if may_be_bare else self], given)

    def _settle(self, given: Arguments, clock: Clock) -> tuple[AutoFit, Findings]:
        """On a copy, whose parameters it changes to what is guessed."""
        brief = brief_for(self, self._rows(given), scipy.sparse.issparse(given.X))
        layout = brief.layout
        given = given._replace(X=without(given.X, layout.dropped))
        is_feature = brief.has_trend or layout.time in layout.dates
        self.set_params(groups=layout.groups, text=layout.text or None)
        with warnings.catch_warnings(action="ignore"):  # the first reading gave them
            training = self.set_params(time=None if is_feature else layout.time)._read_training(
                given
            )
            dtype = self._read_response(training, self._family(brief.family))
            rows = self.set_params(time=layout.time)._rows(given)
        return self._choose(brief, rows, clock, training.inputs, dtype)

    def _choose(
        self, brief: Brief, rows: Rows, clock: Clock, inputs: Inputs, dtype: str
    ) -> tuple[AutoFit, Findings]:
        family, n_columns = self._family(brief.family), len(brief.layout.features)
        with warnings.catch_warnings(action="ignore"):
            folds = plan_folds(
                rows, lambda own: self._rows(own.given), self.cv, n_columns, brief.seed
            )
        contest = Contest(candidates_for(brief, rows), rows, clock)
        contest.run(folds.choosing)
        judge = Judge(contest, family)
        selection = judge.select(_loss_name(family), self.explainable)
        name = selection.choice
        finisher = Finisher(contest, judge, folds, clock, family, self.level, inputs.class_factors)
        scores, tested = finisher.test(name)
        predicted = judge.results[name].predicted, tested
        positions = contest.held, folds.final.held_out
        chosen, readable = finisher.final(name, 0.7), None
        if selection.readable not in (None, *selection.members):
            with warnings.catch_warnings(action="ignore"):
                readable = finisher.final(str(selection.readable), 0.5).members[0]
        findings = finisher.findings(name, chosen, brief)
        for member in chosen.members if self.unseen == "error" else ():
            member.model.set_params(unseen="error")
        classes = () if rows.classes is None else tuple(rows.classes.tolist())
        return AutoFit(
            inputs, classes, dtype, brief.family, chosen, readable,
            finisher.regions(np.concatenate(predicted), np.concatenate(positions)),
            tuple(brief.layout.guesses), selection, scores, len(tested),
            held_out_rows(predicted, positions, rows.training.sample.table.origin),
            KeptFindings.of(findings), (*_about_rows(inputs, classes), *finisher.notes(chosen)),
        ), findings  # fmt: skip

    def _as_checked(self, given: Arguments) -> tuple[Any, Arguments]:
        if self.missing != "error":  # the chosen model would refuse the rows that this drops
            rows = read_rows([self], given, is_fitted=True)
            given = rows.given if rows.training.sample.n_dropped else given
        return self.model_, self._fitted.chosen.members[0].arguments(given)

    def _predicted(self, given: Arguments) -> Floats:
        fit: AutoFit = self._require_fitted()
        with Jobs(self.n_jobs):
            if self.missing == "error":
                self._require_finite(self._open(given, fit.inputs)[1])
            return fit.chosen.predict(given)

    @property
    def model_(self) -> Any:
        return self._require_fitted().chosen.members[0].model

    @property
    def readable_model_(self) -> Any:
        fit: AutoFit = self._require_fitted()
        return fit.models.get(fit.selection.readable or "")

    @property
    def members_(self) -> list[Any]:
        """The fitted models that `predict` uses: `model_`, and in a blend one more."""
        return [member.model for member in self._require_fitted().chosen.members]

    @property
    def choice_(self) -> str:
        """The chosen model's name in `comparison_`."""
        return str(self._require_fitted().selection.choice)

    @property
    def reason_(self) -> str:
        """Why it was chosen."""
        return str(self._require_fitted().selection.reason)

    @property
    def verdict_(self) -> str:
        """The choice, the reason and the final score, in a paragraph."""
        return telling.verdict(self._require_fitted())

    @property
    def notes_(self) -> tuple[str, ...]:
        """Sentences on any calibration, and on what the rows or the time did not allow."""
        return tuple(self._require_fitted().notes)

    @property
    def family_(self) -> str:
        return str(self._require_fitted().family)

    @property
    def guesses_(self) -> Any:
        """Each guess, with its `reason`, and the `parameter` and `flag` that override it."""
        return as_frame(Guess, self._require_fitted().guesses)

    @property
    def comparison_(self) -> Any:
        """Each candidate's `loss`, and its `difference` from the lowest, with 95% limits.

        `attrs` holds the `metric`, `n_folds`, `n_rows`, and the reason for each one `skipped`.
        """
        selection = self._require_fitted().selection
        table = as_frame(Standing, selection.standings).set_index("model")
        table.attrs = {k: getattr(selection, k) for k in ("metric", "n_folds", "n_rows", "skipped")}
        return table

    @property
    def gap_(self) -> dict[str, Any] | None:
        """The `readable` model's loss less the `ceiling`'s: `difference`, `lower` and `upper`."""
        gap = self._require_fitted().selection.gap
        return None if gap is None else dict(vars(gap))

    @property
    def final_score_(self) -> Any:
        """As `evaluate` gives, on the `attrs["n_rows"]` rows that had no part in the choice."""
        fit: AutoFit = self._require_fitted()
        table = as_frame(Score, fit.scores).set_index("metric")
        table.attrs = {"n_rows": fit.n_test_rows}
        return table

    @property
    def findings_(self) -> Findings:
        """What `check` found in `model_`. After loading, they have no pictures."""
        kept: KeptFindings = self._require_fitted().findings
        return kept.restored() if self._findings is None else self._findings

    @property
    def held_out_(self) -> Any:
        """Predictions of training rows by fits that had not seen them, indexed by position.

        The columns are `prediction`, or a `probability_<class>` for each class, and `is_test`,
        which marks the rows of the final score. Each kind has at most 20,000 rows.
        """
        fit: AutoFit = self._require_fitted()
        own, names = fit.held_out, [f"probability_{label}" for label in fit.classes]
        table = pd.DataFrame(own.predicted, own.positions, names or ["prediction"], copy=True)
        return table.assign(is_test=np.arange(len(table)) >= len(table) - own.n_test).sort_index()

    def summary(self) -> "Summary":
        """The verdict, guesses, comparison, final score and findings, as text."""
        return Summary(telling.summary(self._require_fitted()))


class Summary(str):
    """Text that shows as it prints."""

    __slots__ = ()
    __repr__ = str.__str__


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
