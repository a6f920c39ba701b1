"""Generalised linear models."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from surefit._base.inputs import Training
from surefit._base.one_pass import Lesson
from surefit._base.responses import (
    Problem,
    family_problem,
    numeric_response,
    only_response,
    require_support,
)
from surefit._base.sample import Sample
from surefit._data.categories import Categories, Level, categories_from_codes
from surefit._linear.one_pass import OnePassRegressor
from surefit._linear.penalty.penalised import Penalised, document_penalty
from surefit._linear.regressor import LinearRegressor
from surefit._linear.results import Response
from surefit._runtime.messages import listed
from surefit._types import Floats
from surefit.errors import DataError, SurefitError
from surefit.families import FAMILIES, Family, Link, family_named


@document_penalty
class GLM(OnePassRegressor, Penalised, LinearRegressor):
    """A generalised linear model, fitted by Newton's method with no need for starting values.

    Parameters
    ----------
    family : str or surefit.families.Family, default="gaussian"
        "gaussian", "binomial", "poisson", "quasipoisson", "negative_binomial", "gamma",
        "inverse_gaussian" or "tweedie". A binomial response is 0 or 1, a proportion with the
        trials as weights, or a pair of labels, of which the later in sorted order counts as 1.
    link : str or surefit.families.Link, optional
        "identity", "log", "logit", "probit", "cloglog", "inverse", "inverse_squared" or "sqrt".
        The default is identity for gaussian, logit for binomial, and log for the rest.
    power : float or "profile", optional
        Tweedie's variance power; 1.5 by default. "profile" estimates it, between 1 and 2.
    theta : float, optional
        The negative binomial's, with variance `mu + mu^2 / theta`; estimated by default.
    firth : bool, default=False
        Firth's penalty, which gives finite estimates under separation. For the binomial and
        Poisson families, and the negative binomial with a given theta.
    l1_ratio : float, default=0
        0 is ridge, and 1 the lasso. There is no penalty unless `alpha` is set.
    text : str, list or dict, optional
        Columns of text to turn into TF-IDF; see docs/text.md. They usually need `alpha` above 0.
    {parameters}

    Examples
    --------
    >>> import surefit as sf
    >>> model = sf.GLM("poisson", formula="deaths ~ C(age) + smoke", exposure="person_years")
    >>> model.fit(sf.load_example("british_doctors")).summary().ratios.loc["smoke"].round(2)
    ratio    1.43
    lower    1.15
    upper    1.76
    Name: smoke, dtype: float64
    """

    def __init__(
        self,
        family: str | Family = "gaussian",
        link: str | Link | None = None,
        *,
        power: float | str | None = None,
        theta: float | None = None,
        firth: bool = False,
        text: Any = None,
        alpha: float | str = 0.0,
        l1_ratio: float = 0.0,
        alphas: Any = None,
        cv: Any = None,
        rule: str = "min",
        penalty_factor: Any = None,
        bounds: Any = None,
        group_penalty: bool = False,
        relax: float = 0.0,
        formula: str | None = None,
        exposure: str | None = None,
        offset: str | None = None,
        weights: str | None = None,
        groups: str | None = None,
        time: str | None = None,
        weight_type: str = "precision",
        cov: str | None = None,
        cluster: str | Sequence[str] | None = None,
        lags: int | None = None,
        missing: str = "error",
        unseen: str = "mean",
        standardize: bool | str = "auto",
        fit_intercept: bool = True,
        max_iter: int = 100,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    family: str | Family
    link: str | Link | None
    power: float | str | None
    theta: float | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        with contextlib.suppress(SurefitError):  # fit reports it
            tags.target_tags.positive_only = self._family().support[0] >= 0
        return tags

    @property
    def theta_(self) -> float:
        """The negative binomial's theta, as given or estimated."""
        response = self._require_fitted().response
        if response.family != "negative_binomial":
            raise AttributeError("Only the negative_binomial family has theta_.")
        return float(response.parameter)

    @property
    def power_(self) -> float:
        """Tweedie's power, as given or estimated."""
        response = self._require_fitted().response
        if response.family != "tweedie":
            raise AttributeError("Only the tweedie family has power_.")
        return float(response.parameter)

    def _family(self) -> Family:
        power: Any = FAMILIES["tweedie"].power if self.power == "profile" else self.power
        return family_named(self.family, self.link, power=power, theta=self.theta)

    def _estimates_parameter(self) -> bool:
        return self.power == "profile" or (
            self.family == "negative_binomial" and self.theta is None
        )

    def _estimated_parameters(self) -> dict[str, Any]:
        name = "power" if self.power == "profile" else "theta"
        return {name: self._fitted.response.parameter} if self._estimates_parameter() else {}

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.power == "profile" and not self._family().link.unitless:
            raise SurefitError("power='profile' needs the log link.")
        if self.firth:
            family = self._family()
            if not family.fixed_dispersion or family.variance_slope is None:
                raise SurefitError(
                    f"firth=True needs a likelihood with no dispersion to estimate, which the "
                    f"{family.name} family lacks. Use 'binomial' or 'poisson', or alpha > 0."
                )
            if self._estimates_parameter() or not family.link.unitless:
                raise SurefitError(
                    "firth=True needs a log, logit, probit or cloglog link, and for the negative "
                    "binomial a given theta=."
                )

    def _problem(self, training: Training) -> Problem:
        family, sample = self._family(), training.sample
        classes = _two_labels(training, family)
        y = _response_values(sample, family, classes)
        if y[0] in family.support and y.min() == y.max():
            raise DataError(
                f"{sample.responses[0].label} is {y[0]:g} in every row: no finite estimate exists."
            )
        problem = family_problem(sample, family, y[None], training.intercept)
        problem.classes = classes
        return problem

    def _check_chunk(self, sample: Sample) -> None:
        super()._check_chunk(sample)
        if not isinstance(sample.responses[0].column.values, Categories):
            _response_values(sample, self._family(), ())

    def _require_one_pass_family(self) -> None:
        if self._estimates_parameter():
            raise SurefitError("partial_fit needs theta= or power= as a number.")
        family = self._family()
        (low, high), link = family.link.limits, family.link
        is_inside = family.support[0] <= low and high <= family.support[1]
        if not (is_inside and (link.unitless or (link.name, family.power) == ("identity", 0))):
            raise SurefitError(
                f"partial_fit cannot keep the {family.name} family in range under the {link.name} "
                "link. Use the default link, or fit."
            )

    def _chunk_problem(self, lesson: Lesson, known: Response | None, classes: Any) -> Problem:
        if lesson.training is None:
            family, y = self._scored_responses(lesson.sample)
            return family_problem(lesson.sample, family, y, lesson.encoder.intercept)
        labels = _two_labels(lesson.training, family := self._family())
        y = _response_values(lesson.sample, family, labels)[None]
        problem = family_problem(lesson.sample, family, y, lesson.encoder.intercept)
        problem.classes = labels
        return problem

    def _scored_responses(self, sample: Sample) -> tuple[Family, Floats]:
        response, family = self._fitted.response, self._family()
        family = family_named(family, **self._estimated_parameters())
        if len(sample.responses) != 1:
            raise DataError(f"y has {len(sample.responses)} columns, but the model predicts 1.")
        return family, _response_values(sample, family, response.classes)[None]


def _two_labels(training: Training, family: Family) -> tuple[Level, ...]:
    """Those of a binomial response, unless it holds numbers."""
    labels = only_response(training, "GLM").column.values
    if family.support != (0, 1) or not isinstance(labels, Categories) or len(labels.levels) != 2:
        return ()
    is_numbers = set(labels.levels) == {0, 1}
    return () if is_numbers else categories_from_codes(*labels, keep_order=False).levels


def _response_values(sample: Sample, family: Family, classes: tuple[Level, ...]) -> Floats:
    """As numbers within the family's range. Of two `classes`, the second counts as 1."""
    response = sample.responses[0]
    labels = response.column.values
    if classes and isinstance(labels, Categories):
        if unknown := [level for level in labels.levels if level not in classes]:
            raise DataError(f"{response.label} holds {listed(unknown)}, not {listed(classes)}.")
        return np.array([classes.index(level) for level in labels.levels], float)[labels.codes]
    y = numeric_response(response, "For classes, use LogisticRegression.")
    require_support(sample, y, float(y.min()), float(y.max()), family)
    return y
