"""What every linear model with a penalty shares: its options, its path, and how stable it is."""

import copy
import dataclasses
import functools
import math
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin

from surefit._base.chunked.splits import cross_validation
from surefit._base.docstrings import documenting
from surefit._base.inputs import Training
from surefit._base.roles import Arguments
from surefit._base.sample import Sample
from surefit._base.scores import class_codes
from surefit._base.splits import Split
from surefit._data.categories import Level
from surefit._data.columns import as_categories
from surefit._design.design import Design
from surefit._engines.paths.dual import fit_ridge
from surefit._engines.paths.problem import PathProblem
from surefit._engines.paths.rules import Penalty
from surefit._formula.encoder import Encoder
from surefit._linear.model import LinearModel
from surefit._linear.parameters import PARAMETERS
from surefit._linear.penalty.path import Path, trace_path
from surefit._linear.penalty.penalties import penalty_on
from surefit._linear.penalty.tuning import METHODS, Tuner, given_alphas
from surefit._linear.results import Covariance, LinearFit, Tuning
from surefit._linear.study import Solver, Study
from surefit._runtime.messages import require_choice, require_count, require_number
from surefit._runtime.seeds import generator_of
from surefit._runtime.threads import parallel_map
from surefit.errors import DataError, SurefitError

_PENALTY = """alpha : float, "cv", "aic" or "bic"
        The fit minimises mean loss + `alpha * (l1_ratio * |w|_1 + (1 - l1_ratio) / 2 * |w|^2)` on
        the scaled columns. A word chooses it, by cross-validation or by that criterion.
    alphas : int or list of float, optional
        The values to choose among, or how many.
    cv : int, splitter or list of splits, optional
        By default ten folds, which keep `groups` whole and follow `time`. Without those, ridge
        regression leaves out one row at a time.
    rule : {"min", "1se"}, default="min"
        "1se" takes the largest alpha whose score is within one standard error of the best.
    penalty_factor : dict or array, optional
        What multiplies the penalty of each term or coefficient. 0 leaves it free.
    bounds : dict, pair or array, optional
        The (low, high) of coefficients: by term or name, of all, or in a row for each. None is no
        limit.
    group_penalty : bool, default=False
        Keep or drop each factor or spline whole.
    relax : float, default=0
        Refit the chosen coefficients with this share of the penalty lifted. 1 lifts it all.
    random_state : int, RandomState or None, default=0
        For the folds.
    """
document_penalty = documenting(_PENALTY + PARAMETERS[PARAMETERS.index("formula :") :])
_N_FOLDS = 10


def _strata(sample: Sample, labels: tuple[Level, ...]) -> Any:
    return class_codes(sample, labels) if labels else sample.responses[0].column.values


class Penalised(LinearModel):
    alphas: Any
    cv: Any
    rule: str
    penalty_factor: Any
    bounds: Any
    random_state: Any
    # For subclasses whose constructors do not offer them.
    l1_ratio, relax, positive, group_penalty = 0.0, 0.0, False, False

    def _check_alpha(self) -> None:
        if isinstance(self.alpha, str):
            require_choice("alpha", self.alpha, METHODS)
        else:
            super()._check_alpha()

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.l1_ratio != 0 or self.relax != 0:
            require_number("l1_ratio", self.l1_ratio, 0, 1, "[]")
            require_number(
                "relax", float(self.relax) if self.relax is True else self.relax, 0, 1, "[]"
            )
        if (self.relax or self.group_penalty) and not self.l1_ratio:
            raise SurefitError("relax= and group_penalty= select terms, so they need l1_ratio > 0.")
        if self.firth and (self.bounds is not None):
            raise SurefitError("firth=True takes no bounds.")
        require_choice("rule", self.rule, ("min", "1se"))
        if self.rule == "1se" and self.alpha in ("aic", "bic"):
            raise SurefitError("rule='1se' needs the standard errors that only alpha='cv' has.")
        require_choice("positive", self.positive, (True, False))
        require_choice("group_penalty", self.group_penalty, (True, False))
        if self.alphas is not None:
            given_alphas(self.alphas)

    def _penalty(self, training: Training, encoder: Encoder, design: Design) -> Penalty:
        standardised = np.full(design.n_columns, self.standardize is not False)
        if self.standardize == "auto":
            standardised = encoder.has_units(training.sample.table)
        options = self.penalty_factor, self.bounds, bool(self.positive), bool(self.group_penalty)
        return penalty_on(encoder, standardised, self.l1_ratio, *options, self.relax)

    def _solver(self, training: Training, encoder: Encoder, design: Design) -> Solver:
        is_bounded = self.bounds is not None or self.positive
        is_ridge = (
            not (self.l1_ratio or isinstance(self.alpha, str)) and self.penalty_factor is None
        )
        if not is_bounded and (is_ridge or not self.alpha):
            return fit_ridge if self.alpha else super()._solver(training, encoder, design)
        return Tuner(
            self._penalty(training, encoder, design), self.alpha, self.alphas, self.rule == "1se",
            functools.cache(lambda: self._splits(training)),
            self.cv is self.groups is self.time is None,
            self.groups is self.time is None and isinstance(self.cv, Integral | None),
        )  # fmt: skip

    def _splits(self, training: Training) -> list[Split]:
        if (n_rows := training.inputs.n_rows) < 2:
            raise DataError("Cross-validation needs more than 1 sample. Give alpha a number.")
        response = training.sample.responses[0].column
        is_label = isinstance(self, ClassifierMixin) or response.kind == "category"
        strata: Any = as_categories(response).codes if is_label else response.values
        if training.streamed is not None:
            labels = as_categories(response).levels if is_label else ()
            strata = training.streamed.of_samples(_strata, labels)
        seed = int(generator_of(self.random_state).randint(2**31))
        cv = min(_N_FOLDS, n_rows) if self.cv is None else self.cv
        return cross_validation(training, self.groups, self.time, strata, seed, cv)

    def _record(self, study: Study, covariance: Covariance | None) -> LinearFit:
        fit = super()._record(study, covariance)
        if isinstance(study.solve, Tuner):
            fit.tuning = study.solve.tuning
        elif self.alpha:
            fit.tuning = Tuning(float(self.alpha), 0.0, "", *np.empty((3, 0)))
        return fit

    def _settled(self) -> Any:
        twin, tuning = copy.copy(self), self._fitted.tuning
        twin.cv, twin.rule = None, "min"  # an iterator of splits cannot be cloned
        if tuning and tuning.method and tuning.alpha:
            twin.alpha = tuning.alpha
        elif tuning and tuning.method:  # a given alpha of 0 would drop each factor's first level
            twin.alphas = [0.0]
        return super(Penalised, twin)._settled()

    @property
    def alpha_(self) -> float:
        """The penalty's strength, as given or chosen."""
        fit: LinearFit = self._require_fitted()
        return float(self.alpha or 0) if fit.tuning is None else fit.tuning.alpha

    @property
    def tuning_(self) -> Any:
        """A frame of each `alpha` tried, its `score`, and under cross-validation its `std_error`.

        The score is the mean held-out deviance, or the criterion up to a constant.
        """
        tuning = self._require_fitted().tuning
        if tuning is None or not tuning.method:
            raise AttributeError('tuning_ needs alpha="cv", "aic" or "bic".')
        errors = {"std_error": tuning.errors} if len(tuning.errors) else {}
        return pd.DataFrame({"alpha": tuning.alphas, "score": tuning.scores, **errors})

    def _trace(
        self, training: Training, alphas: Any, least_share: float | None, tol: float | None
    ) -> Path:
        problem, encoder, design = self._encode(training, full_rank=False)
        if self._estimates_parameter():
            raise SurefitError("A path needs the family's theta= or power= as a number.")
        if len(problem.y) > 1:
            raise DataError(f"y has {len(problem.y)} columns, but a path is for one.")
        paths = PathProblem(
            design, problem.loss, self._penalty(training, encoder, design), self.max_iter
        )
        return trace_path(paths, encoder, problem.classes, alphas, least_share, tol)

    def _path_of(self, given: Arguments, least_share: float | None, tol: float | None) -> Path:
        self._check_parameters()
        with self._working("Following the path"):
            return self._trace(self._training_from(given), self.alphas, least_share, tol)

    def path(self, alphas: Any = None, *, data: Any = None) -> Path:
        """The coefficients at these alphas, or at this many, under the model's other options.

        `data` is as for `summary`.
        """
        self._require_fitted()
        with self._working("Following the path"):
            settled = self._settled()
            path: Path = settled._trace(
                self._training_again(settled, data, True), alphas, None, None
            )
        return path

    def selection_frequencies(
        self, n_resamples: int = 100, *, random_state: Any = 0, data: Any = None
    ) -> Any:
        """How often each coefficient survives, in refits at `alpha_` to bootstrap samples.

        The samples are of rows, or of whole `groups`. `data` is as for `summary`.

        Returns
        -------
        pandas.DataFrame
            For each coefficient, its `estimate`, and the shares of refits in which it is
            `selected`, `positive` and `negative`.
        """
        require_count("n_resamples", n_resamples, 1)
        if not (self._require_fitted().tuning and self.alpha_ and self.l1_ratio):
            raise SurefitError(
                "Only a penalty with alpha > 0 and l1_ratio > 0 selects coefficients."
            )
        seeds = generator_of(random_state).randint(2**31, size=n_resamples).tolist()
        with self._working("Resampling"):
            settled = self._settled()
            training = self._training_again(settled, data)
            problem, encoder, design = settled._encode(training, full_rank=False)
            penalty = settled._penalty(training, encoder, design)
            paths = PathProblem(design, problem.loss, dataclasses.replace(penalty, relax=0.0))
            draw = self._resampler(training)

            def refit(seed: int) -> Any:
                return paths.follow(paths.walker(draw(seed)), [self.alpha_], 1e-5)[0]

            slopes = paths.to_user(parallel_map(refit, seeds))[1]
        shares = {
            name: signs.sum(axis=0).reshape(-1, paths.n_outputs).T.ravel() / n_resamples
            for name, signs in (
                ("selected", slopes != 0),
                ("positive", slopes > 0),
                ("negative", slopes < 0),
            )
        }
        index = pd.Index(self.coef_names_, name="term")
        if paths.n_outputs > 1:
            index = pd.MultiIndex.from_product([problem.classes, index], names=["class", "term"])
        return pd.DataFrame({"estimate": self._slopes().ravel(), **shares}, index)

    def _resampler(self, training: Training) -> Any:
        """A function from a seed to what multiplies each row's weight."""
        weight = training.sample.weight
        units: Any = np.arange(training.sample.table.n_rows)
        if self.groups is not None:
            units = as_categories(training.column(self.groups)).codes
        count = int(units.max()) + 1

        def draw(seed: int) -> Any:
            random = np.random.default_rng(seed)
            if weight is not None and self.weight_type == "frequency" and self.groups is None:
                return random.multinomial(round(math.fsum(weight)), weight / weight.sum()) / weight
            return np.bincount(random.integers(count, size=count), minlength=count)[units].astype(
                float
            )

        return draw
