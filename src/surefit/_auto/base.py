"""What `AutoClassifier` and `AutoRegressor` share: their parameters, and the story of a fit."""

from typing import Any

import numpy as np
import pandas as pd

from surefit._auto import telling
from surefit._auto.guess import Guess
from surefit._auto.story import AutoFit, KeptFindings, Score, Standing, as_frame
from surefit._base.docstrings import documenting
from surefit._base.estimator import Estimator
from surefit._base.inputs import Training
from surefit._base.roles import Arguments
from surefit._checks.findings import Findings
from surefit._data.table import Table
from surefit._decisions.models import require_predictor
from surefit._decisions.rows import read_rows
from surefit._runtime.messages import require_choice, require_number
from surefit._runtime.threads import Jobs
from surefit._types import Floats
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
        If the response is a column of X, rows without one are left out.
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
        from surefit._auto.course import fit_automatically  # a loaded model needs none of it

        self._check_parameters()
        self._fitted, self._findings = fit_automatically(self, given)

    def _as_checked(self, given: Arguments) -> tuple[Any, Arguments]:
        if self.missing != "error":  # the chosen model would refuse the rows that this drops
            rows = read_rows([self], given, is_fitted=True)
            given = rows.given if rows.training.sample.n_dropped else given
        return self.model_, self._fitted.chosen.members[0].arguments(given)

    def _advice(self, findings: Findings) -> Findings:
        """What `check` found in `model_`, as it bears on this model."""
        return self._fitted.chosen.members[0].advice(findings)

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
