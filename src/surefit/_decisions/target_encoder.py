"""Categories as the mean response of their level, without a row seeing its own."""

from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import TransformerMixin

from surefit._base.estimator import Estimator
from surefit._base.inputs import Inputs, Training
from surefit._base.responses import numeric_response, only_response, read_classes
from surefit._base.roles import Arguments
from surefit._base.splits import Splitter
from surefit._data.categories import Categories, Level
from surefit._data.columns import as_categories
from surefit._data.recoding import Fate, recode
from surefit._data.sources import open_table
from surefit._data.table import Table
from surefit._runtime.messages import listed, require_choice, require_number
from surefit._runtime.seeds import seed_of
from surefit._saved import record
from surefit._types import Array, Floats, Integers
from surefit.errors import DataError, SurefitError


@record
class LevelMeans:
    levels: tuple[Level, ...]
    means: Floats  # (level, target), and last the overall mean, for unseen levels
    smoothing: Floats

    def is_valid(self) -> bool:
        return self.means.shape == (len(self.levels) + 1, self.smoothing.size)

    def encode(self, name: str, column: Categories) -> Floats:
        codes, _ = recode(name, self.levels, column, Fate("mean", "the overall mean"), False)
        return np.asarray(self.means[codes])


@record
class TargetEncoderFit:
    inputs: Inputs
    encodings: dict[str, LevelMeans]
    classes: tuple[Level, ...]  # if there are more than two

    def is_valid(self) -> bool:
        kinds = zip(self.inputs.schema.names, self.inputs.schema.kinds, strict=True)
        return all(name in self.encodings for name, kind in kinds if kind == "category")


class _Targets(NamedTuple):
    deviations: Floats  # (target, row), from the overall mean
    weight: Floats
    prior: Floats
    n_rows: float

    def totals(self, column: Categories, rows: Integers | slice) -> tuple[Floats, Floats]:
        codes, weight, size = column.codes[rows], self.weight[rows], len(column.levels)
        sums = [np.bincount(codes, weight * target[rows], size) for target in self.deviations]
        return np.array(sums, np.float64).T, np.bincount(codes, weight, size)[:, None].astype(
            np.float64
        )

    def means(self, column: Categories, rows: Integers | slice, smoothing: Floats) -> Floats:
        sums, sizes = self.totals(column, rows)
        return self.prior + sums / np.where(sizes > 0, sizes + smoothing, 1)

    def credibility(self, column: Categories) -> Floats:
        """Bühlmann and Straub's: the variance within levels over that between them."""
        sums, sizes = self.totals(column, slice(None))
        if not 1 < len(sizes) < self.n_rows:
            return np.full(len(self.prior), np.inf)
        among = (sums**2 / sizes).sum(axis=0)
        within = (self.deviations**2 @ self.weight - among).clip(0) / (self.n_rows - len(sizes))
        spread = sizes.sum() - np.square(sizes).sum() / sizes.sum()
        between = (among - (len(sizes) - 1) * within) / spread
        return np.asarray(np.where(between > 0, within / np.where(between > 0, between, 1), np.inf))


class TargetEncoder(TransformerMixin, Estimator):  # type: ignore[misc]
    """Replaces each level by its mean response, pulled towards the overall mean.

    `fit_transform` encodes each row from the other folds, so it differs from `fit` and then
    `transform`, which would leak the response. Other columns pass through. A null is a level, and
    an unseen level gets the overall mean, with a warning.

    Parameters
    ----------
    columns : list of str, optional
        By default those of text or categories, or if there are none, all.
    smooth : float or "auto", default="auto"
        The weight of the overall mean, in rows. "auto" estimates it for each column.
    target_type : {"auto", "continuous", "binary", "multiclass"}, default="auto"
        "auto" takes numbers as continuous, and text as classes, with a column for each.
    cv : int, splitter or list of splits, default=5
    exposure, weights, groups, time : str, optional
        Columns. With an exposure, the means are rates.
    random_state : int, default=0
    """

    _fitted_type = TargetEncoderFit
    formula = offset = None
    missing, unseen = "error", "mean"
    columns: Any
    smooth: float | str
    target_type: str
    cv: Any
    random_state: Any

    def __init__(
        self,
        columns: Any = None,
        *,
        smooth: float | str = "auto",
        target_type: str = "auto",
        cv: Any = 5,
        exposure: str | None = None,
        weights: str | None = None,
        groups: str | None = None,
        time: str | None = None,
        random_state: Any = 0,
    ) -> None:
        self._keep(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.allow_nan = False, True
        tags.target_tags.required = True
        return tags

    def _require_finite(self, table: Table) -> None:
        if table.sparse is not None:
            raise DataError("TargetEncoder takes no sparse input. Pass a data frame.")

    def _check_loaded(self) -> None:
        width = max(len(self._fitted.classes), 1)
        if any(own.means.shape[1] != width for own in self._fitted.encodings.values()):
            raise ValueError("its means do not match its classes")

    def _chosen(self, table: Table) -> list[str]:
        if self.columns is None:
            return list(table.categories or table.names)
        names = [self.columns] if isinstance(self.columns, str) else list(self.columns)
        if unknown := [name for name in names if name not in table.names]:
            raise DataError(f"columns= names {listed(unknown)}, but X has {listed(table.names)}.")
        if left := [name for name in table.categories if name not in names]:
            raise DataError(
                f"The output is numbers, so add {listed(left)} to columns=, or drop it."
            )
        return names

    def _targets(self, training: Training) -> tuple[_Targets, tuple[Level, ...]]:
        sample, response = training.sample, only_response(training, "TargetEncoder")
        classes: tuple[Level, ...] = ()
        is_text = isinstance(response.column.values, Categories)
        if self.target_type == "continuous" or (self.target_type == "auto" and not is_text):
            values = numeric_response(response, "Leave target_type out.")[None]
        else:
            codes, classes = read_classes(training, "TargetEncoder")[0]
            values = np.eye(len(classes))[:, codes]
            values, classes = (values[1:], ()) if len(classes) == 2 else (values, classes)
        weight = np.ones(values.shape[1]) if sample.weight is None else sample.weight
        weight = weight / min(weight.mean(), 1)  # weights that add up to 1 do not mean one row
        n_rows = float(weight.sum())
        if sample.exposure is not None:
            size = sample.exposure / np.average(sample.exposure, weights=weight)
            values, weight = values / sample.exposure, weight * size
        prior = np.average(values, 1, weight)
        return _Targets(values - prior[:, None], weight, prior, n_rows), classes

    def _learn(self, given: Arguments) -> tuple[Training, _Targets, dict[str, Categories]]:
        require_choice(
            "target_type", self.target_type, ("auto", "continuous", "binary", "multiclass")
        )
        if self.smooth != "auto":
            require_number("smooth", self.smooth, 0)
        training = self._read_training(given)
        table, (targets, classes) = training.sample.table, self._targets(training)
        columns = {name: as_categories(table.columns[name]) for name in self._chosen(table)}
        encodings = {}
        for name, column in columns.items():
            is_auto, shape = self.smooth == "auto", targets.prior.shape
            smoothing = (
                targets.credibility(column) if is_auto else np.full(shape, self.smooth, float)
            )
            means = np.vstack([targets.means(column, slice(None), smoothing), targets.prior])
            encodings[name] = LevelMeans(column.levels, means, smoothing)
        self._fitted = TargetEncoderFit(training.inputs, encodings, classes)
        return training, targets, columns

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the means. For the training rows themselves, use `fit_transform`."""
        self._learn(Arguments(X, y, sample_weight))
        return self

    def _blocks(self, X: Any) -> dict[str, Floats]:
        fit: TargetEncoderFit = self._require_fitted()
        source, schema = open_table(X), fit.inputs.schema
        schema.match_columns(source, "TargetEncoder")
        return {
            name: fit.encodings[name].encode(name, as_categories(column))
            if name in fit.encodings
            else np.asarray(column.values, np.float64)[:, None]
            for name, column in schema.read(source, whole=False).columns.items()
        }

    def transform(self, X: Any) -> Floats:
        """Encode new rows."""
        return np.hstack(list(self._blocks(X).values()))

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Floats:
        """Learn the means, and encode each of these rows from the other folds."""
        training, targets, columns = self._learn(Arguments(X, y, sample_weight))
        strata, seed = targets.deviations.argmax(axis=0).astype(float), seed_of(self.random_state)
        classes = strata.astype(np.intp) if len(targets.prior) > 1 else None
        strata = targets.deviations[0] if classes is None else strata
        splitter = Splitter(training, self.groups, self.time, strata, seed)
        splits, blocks = splitter.cross_validation(self.cv, classes), self._blocks(X)
        origin = training.sample.table.origin
        for name, column in columns.items():
            own = np.tile(targets.prior, (len(strata), 1))  # for rows that no fold holds out
            for others, held in splits:
                means = targets.means(column, others, self._fitted.encodings[name].smoothing)
                own[held] = means[column.codes[held]]
            blocks[name][slice(None) if origin is None else origin] = own
        return np.hstack(list(blocks.values()))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The columns' own names, with a class after each if there are over two."""
        fit: TargetEncoderFit = self._require_fitted()
        own = fit.inputs.schema.names
        shown = own if input_features is None or fit.inputs.schema.named else input_features
        if len(shown) != len(own):
            raise SurefitError(f"input_features should have length equal to {len(own)}.")
        ends = [f"_{label}" for label in fit.classes] or [""]
        pairs = zip(own, shown, strict=True)
        names = [f"{b}{end}" for a, b in pairs for end in (ends if a in fit.encodings else [""])]
        return np.array(names, object)
