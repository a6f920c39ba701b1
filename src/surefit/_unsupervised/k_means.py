"""k-means."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin

from surefit._base.chunked.scores import adding_chunks
from surefit._base.matrix_model import (
    Lesson,
    MatrixFit,
    document_parameters,
    generator,
)
from surefit._base.prepared import prepared
from surefit._base.roles import Arguments
from surefit._chunks.lazy import gathered
from surefit._chunks.opening import is_chunked
from surefit._data.table import Table
from surefit._engines.clustering.assignment import WEIGHT
from surefit._engines.clustering.cloud import Cloud, cloud_of, unit_factor
from surefit._engines.clustering.lloyd import Lloyd, Restarts, best_clustering, lloyd_from
from surefit._engines.clustering.nearest import Ruler
from surefit._engines.device.matrices import DeviceMatrix, distances_to, nearest
from surefit._engines.matrices.matrix import Matrix
from surefit._runtime.messages import counted, require_choice, require_count, require_number, warn
from surefit._saved import record
from surefit._types import Floats, Integers
from surefit._unsupervised.base import Unsupervised, column_factors, near_origin
from surefit.errors import ConvergenceWarning, SurefitWarning

_AUTOMATIC_RESTARTS = 10


@record
class KMeansFit(MatrixFit):
    centres: Floats
    sizes: Floats
    factors: Floats  # by which distances multiply the columns
    unit: float  # a further factor, which keeps sums in range and is divided out again
    inertia: float
    inertias: Floats
    n_iter: int
    labels: Integers | None = None  # of the training rows, in the narrowest type that holds them

    def is_valid(self) -> bool:
        return (
            super().is_valid()
            and self.centres.shape == (*self.sizes.shape, *self.factors.shape)
            and self.centres.shape[1:] == (self.width,)
            and len(self.centres) > 0
            and (self.labels is None or (self.labels.dtype.kind, self.labels.ndim) == ("i", 1))
        )

    def lies_far(self) -> bool:
        """Whether a centre is many of the clusters' radii from zero."""
        with np.errstate(over="ignore"):
            square = np.square(self.centres * self.factors).sum(axis=1).max()
            return not square * self.sizes.sum() < 1e4 * self.inertia


def _in_place(labels: Integers, table: Table, n_rows: int) -> Integers:
    """A label for each of the user's rows: -1 for those that `table` leaves out."""
    if table.origin is None:
        return labels
    placed = np.full(n_rows, -1, labels.dtype)
    placed[table.origin] = labels
    return placed


def _repays_screening(matrix: Matrix, fit: KMeansFit) -> bool:
    """Whether a float32 copy of the rows costs less than it saves."""
    return (
        matrix.sparse is None
        and len(fit.centres) > 100
        and matrix.width > 8
        and matrix.n_rows > 100
    )


@document_parameters
@dataclass(eq=False, repr=False)
class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Unsupervised):  # type: ignore[misc]
    """Clusters with the least sum of squared distances to their centres, by Lloyd's iteration.

    Parameters
    ----------
    n_clusters : int, default=8
    init : {"k-means++", "random"} or array, default="k-means++"
        Greedy k-means++, random rows, or the centres themselves.
    n_init : int or "auto", default="auto"
        Restarts, of which the best is kept. "auto" makes ten; in a large table they compete on a
        sample, and the winner goes on to all the rows. `inertias_` shows how far they differed.
    max_iter : int, default=300
    tol : float, default=1e-4
        Stop once the centres' squared moves add up to this share of the columns' mean variance.
    standardize : bool or "auto", default=False
        Whether distances count each column in its own deviations. "auto" leaves indicators and
        sparse input alone. Centres are in the given units either way.
    random_state : int, Generator, RandomState or None, default=0
    {parameters}

    Examples
    --------
    >>> import surefit as sf
    >>> sf.KMeans(2).fit([[0.0], [1.0], [10.0], [11.0]]).inertia_
    1.0
    """

    n_clusters: int = 8
    _: KW_ONLY
    init: Any = "k-means++"
    n_init: int | str = "auto"
    max_iter: int = 300
    tol: float = 1e-4
    standardize: bool | str = False

    _fitted_type = KMeansFit
    _on_device = True

    def _restarts(self) -> Restarts:
        require_count("max_iter", self.max_iter, 1)
        require_number("tol", self.tol, 0)
        if not (is_auto := self.n_init == "auto"):
            require_count("n_init", self.n_init, 1)
        count = _AUTOMATIC_RESTARTS if is_auto else int(self.n_init)
        return Restarts(count, is_auto, self.init, int(self.max_iter), float(self.tol))

    def _learn(self, lesson: Lesson) -> KMeansFit:
        count, restarts = self.n_clusters, self._restarts()
        matrix, origin = near_origin(lesson.matrix)
        self._require_rows("n_clusters", count, matrix)
        factors = column_factors(lesson, self.standardize)
        unit = unit_factor(matrix, factors)
        cloud = cloud_of(matrix, lesson.weight, factors * unit)
        if isinstance(self.init, str):
            require_choice("init", self.init, ("k-means++", "random"))
            best, inertias = best_clustering(cloud, count, restarts, generator(self.random_state))
        else:
            centres = lesson.given_points("init", self.init, count)
            best = lloyd_from(cloud, centres - origin).run(restarts.max_iter, restarts.tol)
            inertias = np.array([best.inertia])
        if not best.sizes.all() and not best.inertia:
            found = counted(int(np.count_nonzero(best.sizes)), "distinct point")
            warn(
                f"The rows hold only {found} for {count} clusters. Lower n_clusters.",
                SurefitWarning,
            )
        elif not best.converged and self.tol:
            warn(
                f"The centres still moved at step {best.n_iter}. Raise max_iter.",
                ConvergenceWarning,
            )
        training, inertia = lesson.training, float(best.inertia / unit / unit)
        fit = KMeansFit(
            *lesson.origin, best.centres + origin, best.sizes, factors, unit, inertia,
            inertias / unit / unit, int(best.n_iter),
        )  # fmt: skip
        if training.streamed is None or training.streamed.device:
            labels = _in_place(gathered(best.labels), training.sample.table, training.source.n_rows)
            self._keep_labels(fit, labels, training.source.device)
        else:  # they would grow with the rows; `predict` gives them
            self.__dict__.pop("labels_", None)
        return fit

    def _keep_labels(self, fit: KMeansFit, labels: Integers, device: Any = None) -> None:
        fit.labels = labels.astype(np.min_scalar_type(-len(fit.centres)))
        self.labels_ = labels if device is None else device.put(labels)

    def _check_loaded(self) -> None:
        if self._fitted.labels is not None:
            self.labels_ = self._fitted.labels.astype(np.int32)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Integers:
        """Fit the model, and give each row's cluster."""
        self.fit(X, y, sample_weight)
        return self.predict(X) if is_chunked(X) else self.labels_

    def _assigned(self, matrix: Matrix, weight: Floats | None = None) -> Lloyd:
        fit, (matrix, origin) = self._fitted, near_origin(matrix)
        return Lloyd(Cloud(matrix, weight, fit.factors * fit.unit), fit.centres - origin)

    def _inertia(self, assigned: Lloyd) -> float:
        unit = self._fitted.unit
        return float(assigned.cloud.weight @ assigned.measure()[0] / unit / unit)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """One mini-batch step: each centre becomes the mean of all the rows that it has won.

        The first batch is clustered in full. `inertia_` and `labels_` describe the latest batch.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        with self._working():
            sample, matrix = self._scored_rows(X, None, sample_weight)
            fit, assigned = self._fitted, self._assigned(matrix, sample.weight)
            won = assigned.clusters.sums[:, WEIGHT]
            shares = won / np.where(won > 0, won + fit.sizes, 1.0)
            centres = fit.centres + shares[:, None] * assigned.measure()[1]
            self._fitted = replace(fit, centres=centres, sizes=fit.sizes + won)
            assigned = self._assigned(matrix, sample.weight)
            self._fitted.inertia, labels = self._inertia(assigned), assigned.labels
            if sample.table.origin is not None:
                source, _ = self._open(Arguments(X), fit.inputs)
                labels = _in_place(labels, sample.table, source.n_rows)
            self._keep_labels(self._fitted, labels)
        return self

    def predict(self, X: Any) -> Integers:
        """Each row's nearest centre; -1 for a row that missing="drop" leaves out."""
        with self._working():
            rows = self._read_new_rows(Arguments(X))
            return rows.spread(self._nearest(rows.table), -1)

    def _ruler_for(self, matrix: Matrix) -> tuple[Ruler, Matrix]:
        """Sparse rows and the centres move, if they lie so far from zero as to lose digits."""
        fit: KMeansFit = self._fitted
        if matrix.sparse is not None and prepared(fit, fit.lies_far, "far"):
            matrix, origin = near_origin(matrix)
            return Ruler(fit.centres - origin, fit.factors * fit.unit), matrix
        return prepared(fit, lambda: Ruler(fit.centres, fit.factors * fit.unit)), matrix

    def _nearest(self, table: Table) -> Integers:
        if _repays_screening(matrix := self._unchecked_matrix(table), self._fitted):
            self._require_finite(table)
            return self._assigned(matrix).labels
        labels = Ruler.clearly_nearest(*self._ruler_for(matrix))
        if labels.min(initial=0) < 0:
            self._require_finite(table)
            labels[labels < 0] = self._assigned(matrix.take(np.flatnonzero(labels < 0))).labels
        return labels

    def transform(self, X: Any) -> Floats:
        """(row, cluster): the distances."""
        scale = 1 / self._require_fitted().unit
        return self._for_each_row(X, lambda rows: Ruler.distances(*self._ruler_for(rows), scale))

    def _by_centres(self, rows: Any, function: Any, row_cells: int) -> Any:
        """`function` of each block of rows on a device, and of the centres, both as scaled."""
        fit, matrix = self._fitted, DeviceMatrix(rows.table.numbers)
        origin, factor = np.median(fit.centres, axis=0), fit.factors * fit.unit
        centres = matrix.device.put((fit.centres - origin) * factor)
        return matrix.mapped(lambda z: function(matrix.xp, z, centres), origin, factor, row_cells)

    def _predict_on_device(self, rows: Any) -> Any:
        return self._by_centres(rows, nearest, 2 * len(self._fitted.centres))

    def _transform_on_device(self, rows: Any) -> Any:
        return self._by_centres(rows, distances_to, self._fitted.centres.size) / self._fitted.unit

    @adding_chunks
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the sum of the rows' squared distances to their nearest centres."""
        with self._working():
            sample, matrix = self._scored_rows(X, None, sample_weight)
            return -self._inertia(self._assigned(matrix, sample.weight))

    @property
    def cluster_centers_(self) -> Floats:
        """(cluster, column), with the columns of `column_names_`."""
        return np.array(self._require_fitted().centres)

    @property
    def cluster_sizes_(self) -> Floats:
        """The weight of each cluster's rows."""
        return np.array(self._require_fitted().sizes)

    @property
    def inertia_(self) -> float:
        return float(self._require_fitted().inertia)

    @property
    def inertias_(self) -> Floats:
        """The inertia of each restart; for those that competed on a sample, on that sample."""
        return np.array(self._require_fitted().inertias)

    @property
    def n_iter_(self) -> int:
        return int(self._require_fitted().n_iter)

    @property
    def _n_features_out(self) -> int:
        return len(self._require_fitted().centres)
