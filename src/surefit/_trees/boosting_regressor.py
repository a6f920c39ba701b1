"""Gradient boosting for a numeric response."""

import contextlib
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from surefit._base.chunked.scores import Comparison, mean_share_explained
from surefit._base.inputs import NewRows
from surefit._base.responses import (
    exposure_is_offset,
    numeric_response,
    only_response,
    require_support,
    with_exposure,
    with_log_exposure,
)
from surefit._base.roles import Arguments
from surefit._base.sample import Sample
from surefit._base.scores import share_removed
from surefit._engines.boosting.losses import Objective
from surefit._engines.boosting.quantiles import weighted_quantile
from surefit._engines.glm.theta import best_theta
from surefit._runtime.messages import require_choice, require_number, suggestion
from surefit._runtime.progress import Progress
from surefit._runtime.threads import Jobs
from surefit._trees import balance, objectives
from surefit._trees.base import document_parameters
from surefit._trees.boosting_base import (
    Boosting,
    Rows,
    Shift,
    document_boosting,
    naming_validation_rows,
)
from surefit._trees.boosting_defaults import Shape, self_tuned
from surefit._trees.objectives import ROBUST_LOSSES
from surefit._types import Floats
from surefit.errors import DataError, SurefitError
from surefit.families import FAMILIES, LINKS, Family, Link, family_named


@document_parameters
@document_boosting
class GradientBoostingRegressor(RegressorMixin, Boosting):  # type: ignore[misc]
    """Boosted trees for the mean of a GLM family, or for a quantile.

    Parameters
    ----------
    family : str or surefit.families.Family, default="gaussian"
        Any of `GLM`'s, or "absolute", "quantile" or "huber".
    link : str or surefit.families.Link, optional
        As for `GLM`, if it keeps every mean within the family's range.
    power : float, optional
        Tweedie's variance power; 1.5 by default.
    theta : float, optional
        The negative binomial's. By default, it is estimated on rows that a Poisson fit held out.
    quantile : float, optional
        The level of the "quantile" loss; 0.5 by default.
    balance : bool or "auto", default="auto"
        Add a last constant to the scores. With a log link, it makes the training rows' predictions
        add up to their responses. For a quantile, it makes the held-out rows' coverage right.
        "auto" does so if the model tunes itself, and otherwise warns of totals that are 5% out.
        It moves a quantile only away from the median.
    exposure, offset : str, optional
        Columns that multiply the mean, and that add to the linear predictor.
    {parameters}

    Examples
    --------
    >>> import surefit as sf
    >>> penguins = sf.load_example("penguins").dropna().sample(frac=1, random_state=0)
    >>> model = sf.GradientBoostingRegressor("gamma", formula="body_mass_g ~ .")
    >>> model.fit(penguins[::2]).score(penguins[1::2]) > 0.75
    True
    """

    def __init__(
        self,
        family: str | Family = "gaussian",
        link: str | Link | None = None,
        *,
        power: float | None = None,
        theta: float | None = None,
        quantile: float | None = None,
        balance: bool | str = "auto",
        n_estimators: int | None = None,
        learning_rate: float | None = None,
        max_leaves: int | None = None,
        max_depth: int | None = None,
        min_samples_leaf: float | None = None,
        l1_regularization: float = 0.0,
        l2_regularization: float | None = None,
        min_gain: float = 0.0,
        subsample: float | None = None,
        sampling: str | None = None,
        max_features: float | None = None,
        max_bins: int | None = None,
        monotonic_cst: Any = None,
        early_stopping: bool | str = "auto",
        validation_fraction: float | None = None,
        n_iter_no_change: int | None = None,
        cv: Any = None,
        formula: str | None = None,
        exposure: str | None = None,
        offset: str | None = None,
        weights: str | None = None,
        groups: str | None = None,
        time: str | None = None,
        missing: str = "route",
        unseen: str = "missing",
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    family: str | Family
    link: str | Link | None
    power: float | None
    theta: float | None
    quantile: float | None
    balance: bool | str

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        with contextlib.suppress(SurefitError):  # fit reports it
            family = self._family()
            tags.target_tags.positive_only = family is not None and family.support[0] >= 0
        return tags

    def _family(self) -> Family | None:
        """None for a loss that is no family."""
        if self.quantile is not None:
            if self.family != "quantile":
                raise SurefitError('quantile= applies to family="quantile".')
            require_number("quantile", self.quantile, 0, 1, "()")
        if self.family in ROBUST_LOSSES:
            if (self.link, self.power, self.theta) != (None, None, None):
                raise SurefitError(f"The {self.family} loss takes no link=, power= or theta=.")
            return None
        if isinstance(self.family, str) and self.family not in FAMILIES:
            offered = suggestion(self.family, [*FAMILIES, *ROBUST_LOSSES])
            raise SurefitError(f"There is no family {self.family!r}. {offered}")
        family = family_named(self.family, self.link, power=self.power, theta=self.theta)
        objectives.require_unbounded_link(family)
        return family

    def _objective(self, sample: Sample, family: Family | None) -> Objective:
        y = _response_values(sample, family)
        if family is None:
            return objectives.robust_objective(sample, str(self.family), self.quantile or 0.5, y)
        return objectives.family_objective(sample, family, y)

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        exposure: Any = None,
        offset: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        exposure_val: Any = None,
        offset_val: Any = None,
    ) -> Self:
        """Fit the model. Given `X_val`, it stops early on those rows, and trains on all of `X`."""
        self._check_options()
        family = self._family()
        with Jobs(self.n_jobs), Progress(type(self).__name__):
            given = Arguments(X, y, sample_weight, exposure, offset)
            training, features, first = self._read_rows(given)
            label = only_response(training, type(self).__name__).label
            samples, parts = [training.sample], [first]
            validation = Arguments(X_val, y_val, sample_weight_val, exposure_val, offset_val)
            self._add_validation(training, features, validation, samples, parts)

            def rows_for(family: Family | None) -> Rows:
                losses = [self._objective(samples[0], family)]
                with naming_validation_rows():
                    losses += [self._objective(sample, family) for sample in samples[1:]]
                return Rows(training, features, parts, self._started(losses, family, label), family)

            if family is not None and self.family == "negative_binomial" and self.theta is None:
                theta = self._pilot_theta(rows_for(family_named("poisson", family.link)))
                family = family_named(family, theta=theta)
            grown = self._boost(rows_for(family), self._shift(family, len(parts) > 1))
        described = (str(self.family), "identity", self.quantile or 0.5)
        if family is not None:
            described = (family.name, family.link.name, family.parameter)
        self._fitted = grown.recorded(training, (), "O", *described)
        return self

    def _shift(self, family: Family | None, has_validation: bool) -> Shift | None:
        require_choice("balance", self.balance, ("auto", True, False))
        is_auto, tunes_itself = self.balance == "auto", self._tunes_itself(has_validation)
        if not self.balance:
            return None
        if family is not None and family.link.name == "log":
            return balance.warn_of_total if is_auto and not tunes_itself else balance.to_total
        if is_auto:
            # A median errs to neither side. Later times would pass their trend to others.
            is_wanted = self.quantile not in (None, 0.5) and self.time is None
            return balance.outwards_to_coverage if tunes_itself and is_wanted else None
        if self.family != "quantile" or not self._stops_early(has_validation):
            raise SurefitError("balance=True needs a log link, or a quantile and early stopping.")
        return balance.to_coverage

    def _pilot_theta(self, rows: Rows) -> float:
        """On its own training rows, a fit would hide some of the dispersion."""
        plan = self_tuned(Shape.of(rows.parts[0], rows.objective))
        held_out, scores = self._grow(rows, plan, keeps_scores=True)[1].held_out()
        own = rows.objective.take(held_out)
        return best_theta(own.y, own.weight, np.exp(scores)) if own.y.any() else np.inf

    @property
    def theta_(self) -> float:
        """The negative binomial's theta, as given or estimated."""
        if (fit := self._require_fitted()).family != "negative_binomial":
            raise AttributeError("Only the negative_binomial family has theta_.")
        return float(fit.parameter)

    def _check_loaded(self) -> None:
        super()._check_loaded()
        if self._fitted.link not in LINKS or self._fitted.family not in (*FAMILIES, *ROBUST_LOSSES):
            raise ValueError("it has an unknown family or link")

    def _means(self, rows: NewRows | Sample, totals: Floats) -> Floats:
        given = (
            self.family.link if self.link is None and isinstance(self.family, Family) else self.link
        )
        link, offset = given if isinstance(given, Link) else LINKS[self._fitted.link], rows.offset
        if rows.exposure is not None and exposure_is_offset(link):
            offset = with_log_exposure(offset, rows.exposure)
        eta = totals[:, 0] if offset is None else totals[:, 0] + offset
        return (
            eta
            if link.name == "identity" and rows.exposure is None
            else with_exposure(link, link.inverse(eta), rows.exposure)
        )

    def predict(self, X: Any, *, exposure: Any = None, offset: Any = None) -> Floats:
        """The mean, or the quantile, of each row's response.

        A model that was fitted with an exposure or an offset needs it here, as a column or as an
        argument. Pass `exposure=1` for a rate.
        """
        rows, totals = self._totals(Arguments(X, None, None, exposure, offset))
        return rows.spread(self._means(rows, totals))

    def staged_predict(
        self, X: Any, *, exposure: Any = None, offset: Any = None
    ) -> Iterator[Floats]:
        """The predictions after each round."""
        for rows, totals in self._staged_totals(Arguments(X, exposure=exposure, offset=offset)):
            yield rows.spread(self._means(rows, totals))

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        exposure: Any = None,
        offset: Any = None,
    ) -> float:
        """The share of the best constant's deviance, or pinball loss, that the model removes.

        For "gaussian" and "huber", that is R^2.
        """
        given, fit = Arguments(X, y, sample_weight, exposure, offset), self._require_fitted()
        if fit.family not in ("absolute", "quantile"):
            return mean_share_explained(self, given, self._compare)
        with Jobs(self.n_jobs):
            sample, _, (observed,), (means,) = self._compare(given)
        return _pinball_share(sample, observed, means, fit.parameter)

    def _compare(self, given: Arguments) -> Comparison:
        sample, family = self._read_scored_rows(given), self._family() or FAMILIES["gaussian"]
        means = self._means(sample, self._predictor.totals(self._features(sample.table)))
        if family.name == "negative_binomial":
            family = family_named(family, theta=self._fitted.parameter)
        return Comparison(sample, family, _response_values(sample, family)[None], means[None])


def _response_values(sample: Sample, family: Family | None) -> Floats:
    if len(sample.responses) != 1:
        raise DataError(f"y has {len(sample.responses)} columns, but the model predicts 1.")
    y = numeric_response(sample.responses[0], "For classes, use GradientBoostingClassifier.")
    if family is not None:
        require_support(sample, y, float(y.min()), float(y.max()), family)
    return y


def _pinball_share(sample: Sample, y: Floats, predicted: Floats, level: float) -> float:
    net = y if sample.offset is None else y - sample.offset
    loss, null = (
        float(np.average(residual * (level - (residual < 0)), weights=sample.weight))
        for residual in (y - predicted, net - weighted_quantile(net, sample.weight, level))
    )
    return share_removed(loss, null)
