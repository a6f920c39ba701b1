"""`AutoClassifier` and `AutoRegressor`."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from surefit._auto.base import AutoModel, document_auto
from surefit._base.chunked.scores import Comparison, averaging_chunks, mean_share_explained
from surefit._base.classifier import Classifier, document_class_weight
from surefit._base.inputs import Training
from surefit._base.responses import numeric_response, only_response, require_support
from surefit._base.roles import Arguments
from surefit._base.scores import accuracy
from surefit._runtime.messages import require_choice
from surefit._types import Array, Floats, Mask
from surefit.errors import SurefitError
from surefit.families import FAMILIES, Family, family_named


@document_auto
@document_class_weight
class AutoClassifier(Classifier, AutoModel):
    """Compares classifiers that suit the table, keeps the simplest good one, and says why.

    Parameters
    ----------
    {class_weight}
    {parameters}

    Examples
    --------
    >>> import surefit as sf
    >>> model = sf.AutoClassifier().fit(sf.load_example("penguins"), "species")
    >>> bool(model.final_score_.lower["accuracy"] > 0.85)
    True
    """

    def __init__(
        self,
        *,
        explainable: bool = False,
        time_budget: float | None = None,
        level: float = 0.9,
        class_weight: Any = None,
        drop: Any = None,
        text: Any = None,
        categorical: Any = None,
        as_is: Any = None,
        formula: str | None = None,
        weights: str | None = None,
        groups: str | None = None,
        time: str | None = None,
        cv: Any = None,
        missing: str = "keep",
        unseen: str = "mean",
        verbose: bool = False,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _check_loaded(self) -> None:
        super()._check_loaded()
        AutoModel._check_loaded(self)
        if self._fitted.regions.limits.shape != self.classes_.shape:
            raise ValueError("its sets do not match its classes")

    def _read_response(self, training: Training, family: Family | None) -> str:
        return self._read_classes(training)[1]

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Choose a model, score it, fit it to all rows, and check it."""
        self._fit(Arguments(X, y, sample_weight))
        return self

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each of `classes_`, calibrated if that helped."""
        return self._predicted(Arguments(X))

    def predict(self, X: Any) -> Array:
        """The most probable class of each row, after any `class_weight`."""
        best = self._decide(self.predict_proba(X), are_shares=True)
        return np.asarray(self.classes_[best])

    def predict_set(self, X: Any) -> Mask:
        """(row, class): whether each of `classes_` is plausible, at `level`."""
        chances = self.predict_proba(X)
        return self._fitted.regions.sets(chances)

    @averaging_chunks
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy."""
        sample = self._read_scored_rows(Arguments(X, y, sample_weight))
        best = self._decide(self.predict_proba(X), are_shares=True)
        rows = sample.table.origin
        return accuracy(sample, self._fitted.classes, best if rows is None else best[rows])


@document_auto
class AutoRegressor(RegressorMixin, AutoModel):  # type: ignore[misc]
    """Compares regressions that suit the table, keeps the simplest good one, and says why.

    Parameters
    ----------
    family : str, default="auto"
        A family of `GLM`, whose deviance is then the loss. By default it is read from the response.
    power : float, optional
        Tweedie's variance power; 1.5 by default.
    exposure, offset : str, optional
        Columns that multiply the mean, and that add to the linear predictor.
    {parameters}

    Examples
    --------
    >>> import surefit as sf
    >>> engel = sf.load_example("engel")
    >>> model = sf.AutoRegressor().fit(engel, "foodexp")
    >>> model.family_, model.predict_interval(engel).shape
    ('gamma', (235, 2))
    """

    family: str
    power: float | None
    theta = None  # each candidate estimates its own

    def __init__(
        self,
        family: str = "auto",
        *,
        power: float | None = None,
        exposure: str | None = None,
        offset: str | None = None,
        explainable: bool = False,
        time_budget: float | None = None,
        level: float = 0.9,
        drop: Any = None,
        text: Any = None,
        categorical: Any = None,
        as_is: Any = None,
        formula: str | None = None,
        weights: str | None = None,
        groups: str | None = None,
        time: str | None = None,
        cv: Any = None,
        missing: str = "keep",
        unseen: str = "mean",
        verbose: bool = False,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require_choice("family", self.family, ("auto", *FAMILIES))
        if self.power is not None and self.family != "tweedie":
            raise SurefitError('power= applies to family="tweedie".')

    def _check_loaded(self) -> None:
        super()._check_loaded()
        if self.family_ not in FAMILIES or self._fitted.regions.limits.ndim != 2:
            raise ValueError("it has an unknown family, or no intervals")

    def _family(self, name: str) -> Family:
        # Each candidate estimates its own theta, which would move the yardstick with the fit.
        return family_named("poisson" if name == "negative_binomial" else name, power=self.power)

    def _read_response(self, training: Training, family: Family | None) -> str:
        assert family is not None
        y = numeric_response(only_response(training, "AutoRegressor"), "Use AutoClassifier.")
        require_support(training.sample, y, float(y.min()), float(y.max()), family)
        return "O"

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        exposure: Any = None,
        offset: Any = None,
    ) -> Self:
        """Choose a model, score it, fit it to all rows, and check it."""
        self._fit(Arguments(X, y, sample_weight, exposure, offset))
        return self

    def predict(self, X: Any, *, exposure: Any = None, offset: Any = None) -> Floats:
        """The mean of each row's response. Pass `exposure=1` for a rate."""
        return self._predicted(Arguments(X, exposure=exposure, offset=offset))

    def predict_interval(self, X: Any, *, exposure: Any = None, offset: Any = None) -> Floats:
        """(row, 2): limits that hold the response of about `level` of new rows."""
        means = self.predict(X, exposure=exposure, offset=offset)
        return self._fitted.regions.intervals(means, self._family(self.family_))

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        exposure: Any = None,
        offset: Any = None,
    ) -> float:
        """The share of the best constant's deviance that it removes: R^2, for "gaussian"."""
        given = Arguments(X, y, sample_weight, exposure, offset)
        return mean_share_explained(self, given, self._compare)

    def _compare(self, given: Arguments) -> Comparison:
        sample, family = self._read_scored_rows(given), self._family(self.family_)
        means = self.predict(given.X, exposure=given.exposure, offset=given.offset)
        means = means if sample.table.origin is None else means[sample.table.origin]
        values = numeric_response(sample.responses[0], "Use AutoClassifier.")
        require_support(sample, values, float(values.min()), float(values.max()), family)
        return Comparison(sample, family, values[None], means[None])
