"""Intervals and sets whose coverage holds whatever the model."""

import math
from typing import Any, Literal

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier

import surefit
from surefit._base.prepared import prepared
from surefit._base.roles import Arguments
from surefit._data.categories import Categories, Level
from surefit._data.columns import as_categories
from surefit._data.sources import open_table
from surefit._decisions.conformity import Conformity
from surefit._decisions.models import call, class_shares, columns_in, family_of, select
from surefit._decisions.models import setting as role_of
from surefit._decisions.rows import Rows, indexable
from surefit._decisions.wrapper import (
    ScoreKeeper,
    document_splitting,
    require_finite_scores,
)
from surefit._runtime.messages import counted, listed, require_choice, require_number, warn
from surefit._runtime.seeds import seed_of
from surefit._saved import record
from surefit._types import Array, Floats, Integers, Mask
from surefit.errors import SurefitError, SurefitWarning, UnseenLevelWarning

_NOISE_FOLDS = 3
_NOISE_FLOOR = 0.05  # of the mean absolute residual
_PLAIN_UNIT = np.ones(1)


@record
class ConformalFold:
    """The models that one fold's rows were held out from."""

    model: BaseEstimator | None  # None if it is the wrapper's own
    quantiles: tuple[BaseEstimator, ...]  # the lower and the upper, or none
    noise: BaseEstimator | None
    noise_columns: tuple[str, ...]  # none, for an array
    least_noise: float

    def band(self, own: Any, given: Arguments) -> tuple[Floats, Floats, Floats]:
        """The ends that scores are measured from, and their unit, which all rows may share."""
        models = self.quantiles or (own if self.model is None else self.model,)
        ends = [np.ravel(call(m, "predict", given.X, given.exposure, given.offset)) for m in models]
        if self.quantiles:  # which may cross
            ends = [np.minimum(*ends), np.maximum(*ends)]
        unit = _PLAIN_UNIT
        if self.noise is not None:
            X = select(given.X, self.noise_columns) if self.noise_columns else given.X
            unit = np.maximum(self.noise.predict(X), self.least_noise)
        return ends[0], ends[-1], unit


@record
class ConformalFit:
    model: BaseEstimator
    hidden: tuple[str, ...]
    folds: tuple[ConformalFold, ...]
    by: str | None
    levels: tuple[Level, ...]
    cells: tuple[tuple[Conformity, ...], ...]  # of each level: one, or one for each class or tail
    kind: Literal["interval", "set"]

    def is_valid(self) -> bool:
        return len(self.cells) == len(self.levels) > 0 and all(
            own and all(len(cell.starts) == len(self.folds) + 1 for cell in own)
            for own in self.cells
        )


def _levels_by(X: Any, by: str) -> Categories:
    return as_categories(open_table(X).column(by, "is given as by="))


@document_splitting
class Conformal(ScoreKeeper):
    """Any model, with intervals or sets that hold the truth for a stated share of new rows.

    One held-out share, by default a quarter, is split conformal: if rows are exchangeable, coverage
    is at least `level`. Folds give cross-validation+, which uses every row and in practice covers
    as often, though only `2 * level - 1` is proven.

    Parameters
    ----------
    model : regressor or classifier
    level : float, default=0.9
    residuals : {"absolute", "signed", "normalized", "quantile"}, default="absolute"
        For a regressor. "signed" gives each tail half of the misses. "normalized" widens the
        interval where `noise_model` expects large errors. "quantile" corrects two copies of a
        model that has a `quantile` parameter.
    noise_model : regressor, optional
        Learns the size of out-of-fold residuals. By default, gradient boosting.
    per_class : bool, default=True
        Hold the level within each class. Otherwise a rare class may hardly ever be covered.
    by : str, optional
        Hold the level within each value of this column.
    {parameters}

    Examples
    --------
    >>> import surefit as sf
    >>> penguins = sf.load_example("penguins").dropna()
    >>> line = sf.LinearRegression(formula="body_mass_g ~ flipper_length_mm")
    >>> sf.Conformal(line).fit(penguins).predict_interval(penguins).shape
    (333, 2)
    """

    _fitted_type = ConformalFit
    _needs_classifier = False
    level: float
    residuals: str
    noise_model: Any
    per_class: bool
    by: str | None

    def __init__(
        self,
        model: Any,
        level: float = 0.9,
        *,
        residuals: str = "absolute",
        noise_model: Any = None,
        per_class: bool = True,
        by: str | None = None,
        cv: Any = 0.25,
        groups: str | None = None,
        time: str | None = None,
        random_state: Any = 0,
    ) -> None:
        self._keep(locals())

    def _check_parameters(self) -> None:
        require_number("level", self.level, 0, 1, "()")
        require_choice(
            "residuals", self.residuals, ("absolute", "signed", "normalized", "quantile")
        )
        if self.residuals != "absolute" and is_classifier(self.model):
            raise SurefitError("residuals= applies to regressors.")
        if self.noise_model is not None and self.residuals != "normalized":
            raise SurefitError('noise_model= applies to residuals="normalized".')
        if self.residuals in ("normalized", "quantile") and self._is_prefit:
            raise SurefitError(f'residuals="{self.residuals}" fits models, so cannot be "prefit".')
        if self.residuals == "quantile":
            parameters = self.model.get_params()
            loss = parameters.get("family", parameters.get("loss", "quantile"))
            if "quantile" not in parameters or loss != "quantile":
                raise SurefitError(
                    'residuals="quantile" needs a model of quantiles, such as QuantileRegression() '
                    'or GradientBoostingRegressor("quantile").'
                )

    def _check_loaded(self) -> None:
        super()._check_loaded()
        fit: ConformalFit = self._fitted
        most = len(self.classes_) if fit.kind == "set" else 2
        if any(len(own) not in (1, most) for own in fit.cells):
            raise ValueError("its scores do not match its classes")

    def _fit_noise(self, rows: Rows, training: Integers, model: Any) -> ConformalFold:
        """From residuals out of fold: a flexible model's own are far too small."""
        own, sizes = rows.take(training), np.zeros(len(training))
        units = np.arange(len(own)) if own.clusters is None else own.clusters
        units = np.unique(units, return_inverse=True)[1]
        order = np.random.default_rng(seed_of(self.random_state)).permutation(units.max() + 1)
        part = order[units] % _NOISE_FOLDS
        for k in np.unique(part):
            held, fitted = own.take(np.flatnonzero(part == k)), own.take(np.flatnonzero(part != k))
            sizes[part == k] = np.abs(held.y - held.call(fitted.fit(self.model), "predict"))
        least = _NOISE_FLOOR * float(np.average(sizes, weights=own.weight)) or 1.0
        X, noise = own.features(model), self.noise_model
        used = {*getattr(model, "feature_names_in_", ()), role_of([model], "exposure")}
        names = tuple(name for name in columns_in(X) if name in used)
        if not names and set(columns_in(X)) & set(rows.response_columns):
            raise SurefitError('residuals="normalized" needs a model that has features.')
        noise = surefit.GradientBoostingRegressor("gamma") if noise is None else clone(noise)
        options = {} if np.ptp(own.weight) == 0 else {"sample_weight": own.weight}
        noise.fit(select(X, names) if names else X, np.maximum(sizes, least), **options)
        return ConformalFold(model, (), noise, names, least)

    def _complete(self, rows: Rows, model: Any, training: Integers | None) -> ConformalFold:
        if training is None or self.residuals in ("absolute", "signed"):
            return ConformalFold(model, (), None, (), 0.0)
        if self.residuals == "normalized":
            return self._fit_noise(rows, training, model)
        ends = ((1 - self.level) / 2, (1 + self.level) / 2)
        copies = (clone(self.model).set_params(quantile=end) for end in ends)
        return ConformalFold(model, tuple(map(rows.take(training).fit, copies)), None, (), 0.0)

    def _scores(self, fold: ConformalFold, held: Rows) -> Floats:
        """(tail, row): how badly each held-out row fits."""
        given = held.given._replace(X=held.features(fold.model))
        if held.classes is not None:
            shares = class_shares(fold.model, given.X, given.offset)
            return np.asarray(1 - shares[np.arange(len(held)), held.y][None])
        low, high, unit = fold.band(None, given)
        tails: Floats = np.stack([low - held.y, held.y - high]) / unit
        return tails if self.residuals == "signed" else tails.max(axis=0, keepdims=True)

    def _learn(self, rows: Rows) -> ConformalFit:
        one_level = Categories(np.zeros(len(rows), np.int8), (None,))
        codes, levels = one_level if self.by is None else _levels_by(rows.given.X, self.by)

        def use(model: Any, training: Integers | None, own: Rows) -> tuple[ConformalFold, Floats]:
            fold = self._complete(rows, model, training)
            return fold, self._scores(fold, own)

        model, results, scored = self._over_folds(rows, use)
        folds, parts = zip(*results, strict=True)
        scores, held = np.concatenate(parts, axis=1), np.concatenate(scored)
        require_finite_scores(model, scores)
        starts, weight = np.cumsum([0, *map(len, scored)]), rows.weight[held]
        units = held if rows.clusters is None else rows.clusters[held]
        level = (1 + self.level) / 2 if len(scores) == 2 else self.level
        masks = [np.ones(len(held), bool)]
        if rows.classes is not None and self.per_class:
            masks = [rows.y[held] == k for k in range(len(rows.classes))]
        cells = tuple(
            tuple(
                Conformity.of(tail[own], weight[own], units[own], own.searchsorted(starts), level)
                for own in (np.flatnonzero(mask & (codes[held] == code)) for mask in masks)
                for tail in scores
            )
            for code in range(len(levels))
        )
        if len(folds) == 1:
            folds[0].model = None
        kind: Any = "interval" if rows.classes is None else "set"
        hidden = self._hidden(rows, model)
        fit = ConformalFit(model, hidden, folds, self.by, levels, cells, kind)
        _warn_of_few_rows(fit, level, rows.classes if len(masks) > 1 else None, bool(rows.groups))
        return fit

    def _cells(self, X: Any) -> list[tuple[Mask | slice, tuple[Conformity, ...]]]:
        fit: ConformalFit = self._fitted
        if fit.by is None:
            return [(slice(None), fit.cells[0])]
        known = dict(zip(fit.levels, fit.cells, strict=True))
        codes, levels = _levels_by(X, fit.by)
        if unseen := [level for level in levels if level not in known]:
            warn(
                f"Column {fit.by!r} has {listed(unseen)}, which had no calibration rows, so those "
                f"rows get {_VACUOUS[fit.kind]}.",
                UnseenLevelWarning,
            )
        return [(codes == k, known[level]) for k, level in enumerate(levels) if level in known]

    def predict(self, X: Any, *, exposure: Any = None, offset: Any = None) -> Array:
        """The model's own predictions."""
        return np.asarray(call(self.model_, "predict", self._features(X), exposure, offset))

    def predict_interval(self, X: Any, *, exposure: Any = None, offset: Any = None) -> Floats:
        """(row, 2): lower and upper limits, within the range of the model's family."""
        fit: ConformalFit = self._require_fitted()
        if fit.kind != "interval":
            raise SurefitError("A classifier has no intervals. Use predict_set.")
        features = self._features(X)
        features = indexable(features) if fit.folds[0].noise_columns else features
        given = Arguments(features, exposure=exposure, offset=offset)
        bands = zip(*(fold.band(fit.model, given) for fold in fit.folds), strict=True)
        low, high, unit = (own[0][None] if len(own) == 1 else np.array(own) for own in bands)
        limits = np.empty((low.shape[1], 2))
        if fit.by is not None:
            limits[:], unit = (-np.inf, np.inf), np.broadcast_to(unit, low.shape)
        for rows, cells in self._cells(X):
            limits[rows, 0] = -cells[0].limit(-low[:, rows], unit[:, rows])
            limits[rows, 1] = cells[-1].limit(high[:, rows], unit[:, rows])
        if (is_blank := np.isnan(low[0])).any():
            limits[is_blank] = np.nan
        if fit.folds[0].quantiles or len(fit.folds) > 1:  # a negative correction to close ends
            is_empty = limits[:, 0] > limits[:, 1]
            limits[is_empty] = limits[is_empty].mean(axis=1, keepdims=True)
        family = prepared(fit, lambda: family_of(fit.model))
        return limits if family is None else limits.clip(*family.support)

    def predict_set(self, X: Any, *, offset: Any = None) -> Mask:
        """(row, class): whether each of `classes_` is plausible. A row may have none, or all."""
        fit: ConformalFit = self._require_fitted()
        if fit.kind != "set":
            raise SurefitError("A regressor has no sets of classes. Use predict_interval.")
        models = (fit.model if fold.model is None else fold.model for fold in fit.folds)
        scores = 1 - np.stack([class_shares(m, self._features(X), offset) for m in models])
        sets = np.ones(scores.shape[1:], bool)
        for rows, cells in self._cells(X):
            for k in range(scores.shape[2]):
                sets[rows, k] = cells[k % len(cells)].admits(scores[:, rows, k])
        sets[np.isnan(scores[0])] = True  # nothing is ruled out
        return sets


_VACUOUS = {"interval": "an unbounded interval", "set": "every class"}


def _warn_of_few_rows(
    fit: ConformalFit, level: float, classes: Array | None, has_groups: bool
) -> None:
    short: dict[str, None] = {}
    for value, cells in zip(fit.levels, fit.cells, strict=True):
        for k, cell in enumerate(cells):
            if not cell.has_enough:
                where = "" if classes is None else f" of class {classes.tolist()[k]!r}"
                where += "" if fit.by is None else f" where {fit.by!r} is {value!r}"
                short[counted(len(cell.scores), "calibration row") + where] = None
    if short:
        needed = f"{math.ceil(level / (1 - level) - 1e-9):,}" + " groups" * has_groups
        result = "an unbounded interval" if fit.kind == "interval" else "sets that always hold them"
        warn(
            f"Only {'; '.join(list(short)[:5])}{' and more' * (len(short) > 5)}: this level needs "
            f"{needed} of equal weight, so the result is {result}. Use more rows, cv=5, or a lower "
            "level.",
            SurefitWarning,
        )
