"""`NearestNeighbors`, and the search that the neighbour predictors share with it."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import scipy.sparse

from surefit._base.docstrings import documenting
from surefit._base.embedding import Embedding, StoredPoints
from surefit._base.inputs import Training
from surefit._base.point_model import Outcome, PointFit, PointModel, document_parameters
from surefit._base.prepared import prepared
from surefit._engines.distances.index import ALGORITHMS, METRICS, Index
from surefit._engines.distances.points import Points, is_sparse
from surefit._runtime.messages import require_choice, require_count
from surefit._runtime.threads import Jobs
from surefit._saved import record
from surefit._types import Floats, Integers
from surefit.errors import SurefitError

document_search = documenting(
    """metric : {"euclidean", "manhattan", "cosine"}, default="euclidean"
    algorithm : {"auto", "kd_tree", "brute"}, default="auto"
        It changes only the speed. Sparse rows are always searched by brute force.""",
    "search",
)


@record
class SearchFit(PointFit):
    points: StoredPoints
    positions: Integers | None  # in the training table, if some of its rows were left out
    n_given_rows: int
    metric: str
    n_neighbors: int

    def is_valid(self) -> bool:
        return (
            super().is_valid()
            and self.points.width == self.embedding.width
            and is_sparse(self.points.points) == self.embedding.is_sparse
            and (self.positions is None or self.positions.shape == (len(self.points),))
            and self.metric in METRICS
            and min(self.n_neighbors, len(self.points)) > 0
        )


@dataclass(eq=False, repr=False)
class Searcher(PointModel):
    n_neighbors: Any = 5
    _: KW_ONLY
    metric: str = "euclidean"
    algorithm: str = "auto"

    def _embed(self, training: Training) -> tuple[Embedding, Points]:
        require_choice("metric", self.metric, METRICS)
        require_choice("algorithm", self.algorithm, ALGORITHMS)
        is_cosine = self.metric == "cosine"
        standardize = False if is_cosine and self.standardize == "auto" else self.standardize
        embedding, points = Embedding.learn(
            training, standardize, "none" if is_cosine else "scaled"
        )
        return embedding, points.copy() if is_sparse(points) else points

    def _search_fields(self, training: Training, points: Points, k: int) -> tuple[Any, ...]:
        origin, n_given = training.sample.table.origin, training.source.n_rows
        return StoredPoints.of(points), origin, n_given, self.metric, int(k)

    @property
    def _index(self) -> Index:
        fit = self._require_fitted()
        index: Index = prepared(fit, lambda: Index(fit.points.points, fit.metric, self.algorithm))
        return index

    @property
    def n_samples_fit_(self) -> int:
        """The training rows that can be neighbours."""
        return len(self._require_fitted().points)

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The distances to each row's nearest training rows, and their positions in that table.

        Without `X`, the training rows are the queries, and none is its own neighbour. Of rows at
        one distance, the earliest comes first. A query that was dropped gets NaN and -1.
        """
        fit: SearchFit = self._require_fitted()
        k = fit.n_neighbors if n_neighbors is None else n_neighbors
        require_count("n_neighbors", k, 1)
        require_rows(k + (X is None), len(fit.points), k)
        distances, found = self._among_themselves(k) if X is None else self._nearest(X, k)
        if fit.positions is not None:
            found = np.where(found < 0, -1, fit.positions[found])
        return (distances, found) if return_distance else found

    def _nearest(self, X: Any, k: int) -> tuple[Floats, Integers]:
        with self._new_points(X) as (rows, points):
            distances, found = self._index.nearest(points, k)
        return rows.spread(distances), rows.spread(found, blank=-1)

    def _among_themselves(self, k: int) -> tuple[Floats, Integers]:
        fit: SearchFit = self._fitted
        with Jobs(self.n_jobs):
            found = self._index.nearest_others(np.arange(len(fit.points)), fit.points.points, k)
        if fit.positions is None:
            return found
        shape = fit.n_given_rows, k
        distances, others = np.full(shape, np.nan), np.full(shape, -1)
        distances[fit.positions], others[fit.positions] = found
        return distances, others

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """`kneighbors` as a sparse matrix, of ones or, with mode="distance", of distances."""
        require_choice("mode", mode, ("connectivity", "distance"))
        distances, found = self.kneighbors(X, n_neighbors)
        known = found >= 0
        values = distances[known] if mode == "distance" else np.ones(known.sum())
        entries = values, found[known], np.append(0, known.sum(axis=1).cumsum())
        return scipy.sparse.csr_array(entries, shape=(len(found), self._fitted.n_given_rows))


def require_rows(needed: float, n_rows: float, n_neighbors: int) -> None:
    if needed > n_rows:
        raise SurefitError(
            f"n_neighbors={n_neighbors} needs {needed:,.0f} training rows, but "
            f"n_samples={n_rows:.0f}. Lower it."
        )


@document_parameters
@document_search
@dataclass(eq=False, repr=False, kw_only=True)
class NearestNeighbors(Searcher):
    """Exact search for the nearest rows. It uses the numbers as given, unless `standardize`.

    Parameters
    ----------
    n_neighbors : int, default=5
    {search}
    {parameters}

    Examples
    --------
    >>> import surefit as sf
    >>> search = sf.NearestNeighbors(2).fit([[0, 0], [3, 4], [1, 0]])
    >>> search.kneighbors([[0, 0]])
    (array([[0., 1.]]), array([[0, 2]]))
    """

    standardize: bool | str = False

    _fitted_type = SearchFit
    _has_response = False

    def _learn(self, training: Training) -> SearchFit:
        require_count("n_neighbors", self.n_neighbors, 1)
        embedding, points = self._embed(training)
        fields = self._search_fields(training, points, self.n_neighbors)
        return SearchFit(training.inputs, embedding, Outcome(), *fields)
