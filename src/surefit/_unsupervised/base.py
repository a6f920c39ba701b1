"""What models without a response share."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from surefit._base.chunked.scores import averaging_chunks
from surefit._base.embedding import full_columns
from surefit._base.matrix_model import Lesson, MatrixModel
from surefit._base.prepared import prepared
from surefit._base.roles import Arguments
from surefit._base.sample import Sample
from surefit._chunks.lazy import add_up, each, on_sample
from surefit._data.device import Device, is_device_array, to_host
from surefit._engines.device.matrices import DeviceMatrix
from surefit._engines.matrices.chunked import as_matrix
from surefit._engines.matrices.matrix import Matrix
from surefit._engines.matrices.moments import column_moments
from surefit._engines.matrices.projection import Projector
from surefit._runtime.messages import counted, require_choice, require_count
from surefit._types import Array, Floats, Mask
from surefit.errors import DataError

Result = TypeVar("Result")

_MIDDLE_ROWS = 63
_PATIENCE = 3  # counts past the best, before a search by BIC ends


@dataclass(eq=False, repr=False, kw_only=True)
class Unsupervised(MatrixModel):
    random_state: Any = 0

    _has_response = False

    def _learn(self, lesson: Lesson) -> Any:
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model. `y` is ignored."""
        with self._working():
            self._fitted = self._learn(self._lesson(Arguments(X, sample_weight=sample_weight)))
        return self

    def _for_each_row(self, X: Any, find: Any, blank: Any = float("nan")) -> Array:
        """`find` takes a matrix. Rows that missing="drop" leaves out get `blank`."""
        with self._working():
            rows, matrix = self._new_rows(X)
            return rows.spread(find(matrix), blank)

    def _require_rows(self, parameter: str, count: Any, matrix: Matrix) -> None:
        require_count(parameter, count, 1)
        if count > matrix.n_rows:
            raise DataError(
                f"{parameter}={count} needs as many rows, but there are n_samples={matrix.n_rows}."
            )

    def _require_spread(self, matrix: Matrix) -> None:
        if matrix.n_rows < 2:
            raise DataError(f"{type(self).__name__} needs two rows or more, not 1 sample.")


def _as_counts(sample: Sample) -> Sample:
    """Weights that average less than one cannot be counts of rows, so they are scaled up to it."""
    if sample.weight is None or (mean := sample.weight.mean()) >= 1:
        return sample
    return replace(sample, weight=sample.weight / mean)


class Density(Unsupervised):
    def _log_densities(self, matrix: Matrix) -> Floats:
        raise NotImplementedError

    def score_samples(self, X: Any) -> Floats:
        """Each row's log density."""
        return self._for_each_row(X, self._log_densities)

    def _likelihood(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        """The rows' mean log density, and their weight."""
        with self._working():
            sample, matrix = self._scored_rows(X, None, sample_weight)
            mean, total = np.average(
                self._log_densities(matrix), weights=_as_counts(sample).weight, returned=True
            )
        return float(mean), float(total)

    @averaging_chunks
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The rows' mean log density."""
        return self._likelihood(X, sample_weight)[0]


class Criteria(Density):
    @property
    def n_parameters_(self) -> int:
        raise NotImplementedError

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion; lower is better."""
        mean, total = self._likelihood(X, sample_weight)
        return float(self.n_parameters_ * np.log(total) - 2 * total * mean)

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Akaike's information criterion; lower is better."""
        mean, total = self._likelihood(X, sample_weight)
        return 2 * self.n_parameters_ - 2 * total * mean

    @property
    def bics_(self) -> dict[int, float]:
        """The BIC of each number of components that `n_components="bic"` tried."""
        return dict(enumerate(self._require_fitted().bics.tolist(), 1))


def least_bic(fit: Callable[[int], tuple[Result, float]], most: int) -> tuple[Result, Floats]:
    """The best of `fit(1)`, `fit(2)` and so on, and their BICs. A NaN rules a fit out."""
    best, least = fit(1)
    bics = [least]
    while len(bics) < most and len(bics) - np.nanargmin(bics) <= _PATIENCE:
        found, bic = fit(len(bics) + 1)
        bics.append(bic)
        if bic < least:
            best, least = found, bic
    return best, np.array(bics)


class Projection(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Unsupervised):  # type: ignore[misc]
    """A linear map from the centred columns to components, and one back."""

    def _forward(self) -> Floats:
        """(component, column)."""
        raise NotImplementedError

    def _backward(self) -> Floats:
        """(component, column)."""
        raise NotImplementedError

    def transform(self, X: Any) -> Floats:
        """(row, component): the rows' scores."""
        return self._projected(X, self._projector())

    def _projector(self) -> Projector:
        fit, whitens = self._require_fitted(), str(getattr(self, "whiten", None))
        projector: Projector = prepared(fit, lambda: Projector(self._forward(), fit.mean), whitens)
        return projector

    def _transform_on_device(self, rows: Any) -> Any:
        return DeviceMatrix(rows.table.numbers).projected(self._forward(), self.mean_)

    def inverse_transform(self, X: Any) -> Any:
        """The rows that have these scores, in the columns of `column_names_`."""
        device, backward = Device(X) if is_device_array(X) else None, self._backward()
        scores = X if device else np.asarray(X, np.float64)
        if scores.ndim != 2 or scores.shape[1] != len(backward):
            raise DataError(
                f"Scores need {counted(len(backward), 'column')}, not shape {scores.shape}."
            )
        if device is None:
            return scores @ backward + self.mean_
        if not device.has_float64:
            return device.as_result(self.inverse_transform(to_host(X)), X)
        with device.working():
            rows = device.doubles(scores) @ device.put(backward) + device.put(self.mean_)
        return device.as_result(rows, X)

    @property
    def mean_(self) -> Floats:
        return np.array(self._require_fitted().mean)

    @property
    def n_components_(self) -> int:
        return len(self._backward())

    @property
    def _n_features_out(self) -> int:
        return self.n_components_


def with_counts(lesson: Lesson) -> Lesson:
    """For models whose priors or BIC depend on how many rows there are."""
    if (streamed := lesson.training.streamed) is not None:
        streamed = copy.copy(streamed)
        streamed.weight = _as_counts(replace(lesson.training.sample, weight=streamed.weight)).weight
        return lesson._replace(training=replace(lesson.training, streamed=streamed))
    return lesson._replace(
        training=replace(lesson.training, sample=_as_counts(lesson.training.sample))
    )


def near_origin(matrix: Matrix) -> tuple[Matrix, Floats]:
    """The rows less a point, and that point.

    Sparse distances come from products, which lose a column that lies far from zero, such as a
    time. Such a column has an entry in every row, so moving it fills nothing in.
    """
    origin = np.zeros(matrix.width)
    if matrix.sparse is None or not matrix.n_rows or not _full_columns(on_sample(matrix)).any():
        return matrix, origin
    full = add_up(_full_columns, matrix, merge=np.logical_and)
    some = matrix.take(np.arange(0, matrix.n_rows, -(-matrix.n_rows // _MIDDLE_ROWS)))
    origin[full] = np.median(some.sparse[:, full].toarray(), 0)
    return as_matrix(each(_moved, matrix, origin)), origin


def _full_columns(matrix: Matrix) -> Mask:
    return full_columns(matrix.sparse)


def _moved(matrix: Matrix, origin: Floats) -> Matrix:
    sparse = matrix.sparse
    entries = sparse.data - origin[sparse.indices], sparse.indices, sparse.indptr
    return Matrix.of(type(sparse)(entries, sparse.shape))


def total_weight(lesson: Lesson) -> float:
    return float(lesson.matrix.n_rows if lesson.weight is None else lesson.weight.sum())


def freedom(total: float, n_rows: int) -> float:
    """The n - 1 of a variance. Weights that average less than one cannot be counts of rows."""
    return total - min(total / n_rows, 1.0)


def column_factors(lesson: Lesson, standardize: bool | str) -> Floats:
    """One over each standardised column's deviation, and one for the others."""
    require_choice("standardize", standardize, ("auto", True, False))
    if not standardize:
        return np.ones(lesson.matrix.width)
    squares = column_moments(lesson.matrix, lesson.weight).squares[0]
    variances = squares / (freedom(total_weight(lesson), lesson.matrix.n_rows) or 1.0)
    if standardize == "auto":
        variances *= lesson.encoder.has_units(lesson.training.sample.table)
    return np.asarray(1 / np.sqrt(np.where(variances > 0, variances, 1.0)))
