"""What both Gaussian mixtures share: starts, restarts, densities and sampling."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from surefit._base.docstrings import documenting
from surefit._base.matrix_model import Lesson, MatrixFit, generator
from surefit._base.prepared import prepared
from surefit._engines.clustering.cloud import cloud_of, unit_factor
from surefit._engines.clustering.lloyd import Restarts, best_clustering
from surefit._engines.device.matrices import DeviceMatrix, log_densities
from surefit._engines.device.rows import log_shares, log_sums
from surefit._engines.matrices.matrix import Matrix
from surefit._engines.matrices.moments import Moments, column_moments
from surefit._engines.matrices.softmax import as_probabilities
from surefit._engines.mixtures.em import (
    SHAPES,
    Likelihood,
    Mixture,
    Run,
    Shape,
    Tiled,
    Update,
    diagonals,
    local_variances,
    run_em,
)
from surefit._engines.mixtures.tiles import Gaussians
from surefit._runtime.messages import require_choice, require_count, require_number, warn
from surefit._saved import record
from surefit._types import Floats, Integers
from surefit._unsupervised.base import Density, near_origin, with_counts
from surefit.errors import ConvergenceWarning, DataError

_RELATIVE_FLOOR = 1e-6
_AUTOMATIC_RESTARTS = 3
_LEAST_SAMPLED_ROWS = 5_000

document_mixture = documenting(
    """covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
    reg_covar : float or "auto", default="auto"
        Added to every variance. "auto" is a millionth of each column's own variance, or less where
        outliers or gaps between clusters inflate that. A number is in the columns' units.
    n_init : int or "auto", default="auto"
        Restarts from k-means on standardised columns. "auto" makes three; in a large table they
        compete on a sample. A restart with a collapsed component loses to any without.
    random_state : int, Generator, RandomState or None, default=0""",
    "mixture",
)


@record
class MixtureFit(MatrixFit):
    mixture: Mixture
    shape: Shape
    trace: Floats
    converged: bool
    objectives: Floats  # of each restart
    bics: Floats  # of 1, 2 and more components, if their number was chosen

    def is_valid(self) -> bool:
        return (
            super().is_valid() and self.mixture.means.shape[1] == self.width and len(self.trace) > 0
        )


class Setting(NamedTuple):
    """What every run on one table needs."""

    rows: Tiled
    weight: Floats | None
    moments: Moments
    likelihood: Likelihood
    random: np.random.Generator

    def has_collapsed(self, mixture: Mixture) -> bool:
        """Whether a component has too few rows to have a variance but for the floor."""
        needed = {"full": self.rows.matrix.width, "tied": 0}.get(self.likelihood.shape, 1)
        return bool((mixture.shares * self.rows.matrix.n_rows < needed + 0.5).any())


@dataclass(eq=False, repr=False)
class MixtureModel(Density):
    n_components: int | str = 1
    _: KW_ONLY
    covariance_type: Shape = "full"
    reg_covar: float | str = "auto"
    n_init: int | str = "auto"
    max_iter: int = 300
    tol: float = 1e-3

    _fitted_type = MixtureFit
    _on_device = True
    _fears_collapse = True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "density_estimator"
        # scikit-learn's checks take any sparse-input model with `predict_proba` for a classifier.
        tags.input_tags.sparse = False
        return tags

    def _setting(self, lesson: Lesson) -> Setting:
        require_choice("covariance_type", self.covariance_type, SHAPES)
        require_count("max_iter", self.max_iter, 1)
        require_number("tol", self.tol, 0)
        if self.n_init != "auto":
            require_count("n_init", self.n_init, 1)
        self._require_spread(matrix := lesson.matrix)
        if lesson.training.sample.table.sparse is not None:
            raise DataError(
                "A mixture needs dense input, not sparse. Pass X.toarray(), or use KMeans."
            )
        lesson = with_counts(lesson)
        moments = column_moments(matrix, lesson.weight)
        if self.reg_covar == "auto":
            local = local_variances(matrix, moments.variance)
            is_idle = self.covariance_type == "spherical" and local.any()
            floor = _RELATIVE_FLOOR * np.where(local > 0, local, 0.0 if is_idle else 1.0)
        else:
            require_number("reg_covar", self.reg_covar, 0)
            floor = np.full(matrix.width, float(self.reg_covar))
        rows = Tiled(matrix, lesson.weight, self.covariance_type)
        likelihood = Likelihood(self.covariance_type, floor)
        return Setting(rows, lesson.weight, moments, likelihood, generator(self.random_state))

    def _run(self, rows: Tiled, update: Update, start: tuple[Mixture, float]) -> Run:
        return run_em(rows, update, start, int(self.max_iter), float(self.tol))

    def _sample_of(self, setting: Setting, count: int) -> Setting:
        """The rows on which restarts compete, weighted to stand for all."""
        matrix = setting.rows.matrix
        size = max(_LEAST_SAMPLED_ROWS, 20 * count * (matrix.width + 10))
        if self.n_init != "auto" or matrix.n_rows <= 2 * size or count == 1:
            return setting
        cloud = cloud_of(near_origin(matrix)[0], setting.weight, self._factors(setting))
        picks, weight = cloud.sample(size, setting.random)
        return setting._replace(
            rows=Tiled(matrix.take(picks), weight, self.covariance_type), weight=weight
        )

    def _factors(self, setting: Setting) -> Floats:
        """Those with which k-means sees the columns."""
        variances = setting.moments.variance
        factors = 1 / np.sqrt(np.where(variances > 0, variances, 1.0))
        if self.covariance_type == "spherical":
            factors[:] = unit_factor(setting.rows.matrix, np.ones(len(factors)))
        return np.asarray(factors)

    def _best_run(self, setting: Setting, count: int, update: Update) -> tuple[Run, Floats]:
        """The best of the restarts, and the objective of each."""
        field, runs = self._sample_of(setting, count), []
        matrix, origin = near_origin(field.rows.matrix)
        cloud = cloud_of(matrix, field.weight, self._factors(setting))
        n_runs = _AUTOMATIC_RESTARTS if self.n_init == "auto" else int(self.n_init)
        by_partition: dict[bytes, Run] = {}
        for _ in range(n_runs if count > 1 else 1):
            found = best_clustering(cloud, count, Restarts(1, True), setting.random)[0]
            if (key := np.sort(found.centres, axis=0).tobytes()) not in by_partition:
                start = update(field.rows.of_partition(found.labels, found.centres + origin))
                by_partition[key] = self._run(field.rows, update, start)
            runs.append(by_partition[key])
        objectives = np.array([run.trace[-1] for run in runs])
        is_sound = np.array([not setting.has_collapsed(run.mixture) for run in runs])
        ranked = (
            np.where(is_sound, objectives, -np.inf)
            if is_sound.any() and self._fears_collapse
            else objectives
        )
        best = runs[np.argmax(ranked >= ranked.max() - 1e-9)]
        if field is not setting:
            best = self._run(setting.rows, update, update(setting.rows.expected(best.mixture)))
        return best, objectives

    def _recorded(self, lesson: Lesson, run: Run, objectives: Floats, bics: Floats) -> MixtureFit:
        if not run.converged and self.tol:
            warn(
                f"EM was still climbing at step {len(run.trace)}. Raise max_iter.",
                ConvergenceWarning,
            )
        shape = self.covariance_type
        return MixtureFit(
            *lesson.origin, run.mixture, shape, run.trace, run.converged, objectives, bics
        )

    def _joint(self, matrix: Matrix) -> Floats:
        gaussians: Gaussians = prepared(self._fitted, self._fitted.mixture.gaussians)
        return gaussians.log_densities(matrix)

    def _weighted_by_shares(self) -> Gaussians:
        mixture = self._fitted.mixture
        with np.errstate(divide="ignore"):
            plain = Mixture(
                mixture.shares, mixture.means, mixture.covariances, np.log(mixture.shares)
            )
        return plain.gaussians()

    def _log_densities(self, matrix: Matrix) -> Floats:
        gaussians: Gaussians = prepared(self._fitted, self._weighted_by_shares, "by shares")
        return gaussians.log_sums(matrix)

    def _score_samples_on_device(self, rows: Any) -> Any:
        matrix = DeviceMatrix(rows.table.numbers)
        return log_sums(matrix.xp, log_densities(self._weighted_by_shares(), matrix))

    def _predict_proba_on_device(self, rows: Any) -> Any:
        matrix, model = DeviceMatrix(rows.table.numbers), self._fitted.mixture.gaussians()
        return matrix.xp.exp(log_shares(matrix.xp, log_densities(model, matrix))).T

    def _predict_on_device(self, rows: Any) -> Any:
        matrix, model = DeviceMatrix(rows.table.numbers), self._fitted.mixture.gaussians()
        return matrix.xp.argmax(log_densities(model, matrix), axis=0)

    def predict(self, X: Any) -> Integers:
        """Each row's most probable component; -1 for a row that missing="drop" leaves out."""
        return self._for_each_row(X, lambda matrix: self._joint(matrix).argmax(axis=1), -1)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Integers:
        return self.fit(X, y, sample_weight).predict(X)

    def predict_proba(self, X: Any) -> Floats:
        """(row, component): the responsibilities."""
        return self._for_each_row(X, lambda m: as_probabilities(self._joint(m)))

    def sample(self, n_samples: int = 1) -> tuple[Floats, Integers]:
        """Random rows, in the columns of `column_names_`, and the component of each."""
        require_count("n_samples", n_samples, 1)
        mixture, random = self._require_fitted().mixture, generator(self.random_state)
        labels = random.choice(len(mixture.shares), n_samples, p=mixture.shares)
        rows = random.standard_normal((n_samples, mixture.means.shape[1]))
        for k, covariance in enumerate(mixture.covariances):
            if covariance.ndim == 1:
                rows[labels == k] *= np.sqrt(covariance)
            else:
                rows[labels == k] @= np.linalg.cholesky(covariance).T
        return rows + mixture.means[labels], labels

    def _in_shape(self, stack: Floats) -> Floats:
        """As scikit-learn lays it out: one matrix if tied, and one number each if spherical."""
        shape = self._require_fitted().shape
        return np.array(
            stack[0] if shape == "tied" else stack[:, 0] if shape == "spherical" else stack
        )

    @property
    def weights_(self) -> Floats:
        """Each component's share."""
        return np.array(self._require_fitted().mixture.shares)

    @property
    def means_(self) -> Floats:
        """(component, column), with the columns of `column_names_`."""
        return np.array(self._require_fitted().mixture.means)

    @property
    def covariances_(self) -> Floats:
        return self._in_shape(self._require_fitted().mixture.covariances)

    @property
    def precisions_cholesky_(self) -> Floats:
        roots = self._require_fitted().mixture.roots()
        return self._in_shape(roots.mT if roots.ndim == 3 else roots)

    @property
    def precisions_(self) -> Floats:
        roots = self._require_fitted().mixture.roots()
        return self._in_shape(roots.mT @ roots if roots.ndim == 3 else np.square(diagonals(roots)))

    @property
    def n_components_(self) -> int:
        return len(self._require_fitted().mixture.shares)

    @property
    def lower_bounds_(self) -> Floats:
        """The mean log likelihood before each step; if variational, the evidence's lower bound."""
        return np.array(self._require_fitted().trace)

    @property
    def lower_bound_(self) -> float:
        return float(self._require_fitted().trace[-1])

    @property
    def restart_bounds_(self) -> Floats:
        """The `lower_bound_` of each restart."""
        return np.array(self._require_fitted().objectives)

    @property
    def n_iter_(self) -> int:
        return len(self._require_fitted().trace)

    @property
    def converged_(self) -> bool:
        return bool(self._require_fitted().converged)
