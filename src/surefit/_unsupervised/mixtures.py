"""Gaussian mixtures, by maximum likelihood and by variational Bayes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from surefit._base.matrix_model import Lesson, document_parameters, given_array, given_shares
from surefit._chunks.lazy import each
from surefit._engines.clustering.cloud import cloud_of
from surefit._engines.clustering.lloyd import Restarts, best_clustering, lloyd_from
from surefit._engines.mixtures.em import Mixture, Run, Shape
from surefit._engines.mixtures.variational import Variational
from surefit._formula.factors import CategoricalVariable
from surefit._runtime.messages import listed, require_choice, require_count, require_number, warn
from surefit._types import Floats
from surefit._unsupervised.base import Criteria, freedom, least_bic, near_origin
from surefit._unsupervised.mixture_base import MixtureFit, MixtureModel, Setting, document_mixture
from surefit.errors import SurefitError, SurefitWarning


def _n_parameters(count: int, width: int, shape: Shape) -> int:
    triangle = width * (width + 1) // 2
    spreads = {
        "full": count * triangle,
        "tied": triangle,
        "diag": count * width,
        "spherical": count,
    }
    return spreads[shape] + count * width + count - 1


def _given_spreads(parameter: str, value: Any, count: int, width: int, shape: Shape) -> Floats:
    """Covariances or precisions in scikit-learn's layout, as a stack of matrices or diagonals."""
    sizes = {"full": (count, width, width), "tied": (width, width), "diag": (count, width)}
    given = given_array(parameter, value, *sizes.get(shape, (count,)))
    if shape in ("diag", "spherical"):
        stack = np.broadcast_to(given.reshape(count, -1), (count, width))
        is_sound = stack.min() > 0
    else:
        stack = np.broadcast_to(given, (count, width, width))
        scale = np.sqrt(np.abs(np.einsum("kii->ki", stack))).clip(1e-300)
        scaled = stack / scale[:, None] / scale[:, :, None]
        is_sound = np.allclose(scaled, scaled.mT) and np.linalg.eigvalsh(scaled).min() > 0
    if not is_sound:
        raise SurefitError(f"{parameter} must be symmetric and positive definite.")
    return stack


@document_parameters
@document_mixture
@dataclass(eq=False, repr=False, kw_only=True)
class GaussianMixture(MixtureModel, Criteria):
    """A mixture of Gaussians, by EM. Unless it is spherical, the columns' units do not matter.

    Parameters
    ----------
    n_components : int or "bic", default=1
        "bic" tries 1, 2 and so on, until three in a row fail to lower the BIC. See `bics_`.
    max_components : int, default=20
        The most that "bic" tries.
    weights_init, means_init, precisions_init : array, optional
        One start of your own, in place of the restarts.
    max_iter : int, default=300
    tol : float, default=1e-3
        Stop once a step gains less than this in the mean log likelihood.
    {mixture}
    {parameters}

    Examples
    --------
    >>> import surefit as sf
    >>> penguins = sf.load_example("penguins").dropna()
    >>> model = sf.GaussianMixture("bic", formula="~ bill_length_mm + flipper_length_mm")
    >>> model.fit(penguins).n_components_
    3
    """

    max_components: int = 20
    weights_init: Any = None
    means_init: Any = None
    precisions_init: Any = None

    def _learn(self, lesson: Lesson) -> MixtureFit:
        setting, bics = self._setting(lesson), np.empty(0)
        has_start = not self.weights_init is self.means_init is self.precisions_init is None
        if self.n_components == "bic":
            if has_start:
                raise SurefitError("A start of your own needs a number as n_components.")
            self._flag_levels(lesson)
            run, objectives, bics = self._search(setting)
        else:
            self._require_rows("n_components", self.n_components, lesson.matrix)
            if has_start:
                run = self._run(
                    setting.rows, setting.likelihood, (self._given_start(lesson, setting), 0.0)
                )
                objectives = run.trace[-1:]
            else:
                run, objectives = self._best_run(
                    setting, int(self.n_components), setting.likelihood
                )
        if setting.has_collapsed(run.mixture):
            warn(
                "A component has too few rows for its covariance, so the likelihood rests on "
                "reg_covar. Use fewer components, a simpler covariance_type, or "
                "BayesianGaussianMixture.",
                SurefitWarning,
            )
        return self._recorded(lesson, run, objectives, bics)

    def _flag_levels(self, lesson: Lesson) -> None:
        """An indicator that is constant in a component earns whatever density the floor allows."""
        labels = [v.label for v in lesson.encoder.variables if isinstance(v, CategoricalVariable)]
        if labels and self.reg_covar == "auto" and self.covariance_type != "spherical":
            warn(
                f"The BIC rewards a component for each level of {listed(labels, 3)}, by an amount "
                "that rests on reg_covar. Leave categories out with formula=, or set reg_covar.",
                SurefitWarning,
            )

    def _given_start(self, lesson: Lesson, setting: Setting) -> Mixture:
        count, width = int(self.n_components), setting.rows.matrix.width
        means = shares = covariances = None
        if self.means_init is not None:
            means = lesson.given_points("means_init", self.means_init, count)
        if self.weights_init is not None:
            shares = given_shares("weights_init", self.weights_init, count).clip(1e-300)
        if (given := self.precisions_init) is not None:
            stack = _given_spreads("precisions_init", given, count, width, self.covariance_type)
            covariances = 1 / stack if stack.ndim == 2 else np.linalg.inv(stack)
        if means is None or shares is None or covariances is None:
            matrix, origin = near_origin(setting.rows.matrix)
            cloud = cloud_of(matrix, setting.weight, self._factors(setting))
            if means is None:
                means = best_clustering(cloud, count, Restarts(1, True), setting.random)[0].centres
                means = means + origin
            labels = lloyd_from(cloud, means - origin).labels
            found = setting.likelihood(setting.rows.of_partition(labels, means))[0]
            shares = found.shares if shares is None else shares
            covariances = found.covariances if covariances is None else covariances
        return Mixture(shares, means, np.asarray(covariances, np.float64), np.log(shares))

    def _search(self, setting: Setting) -> tuple[Run, Floats, Floats]:
        """The run with the least BIC, its restarts' objectives, and each BIC; NaN if collapsed."""
        require_count("max_components", self.max_components, 1)
        rows = setting.rows

        def fit(count: int) -> tuple[tuple[Run, Floats], float]:
            run, objectives = self._best_run(setting, count, setting.likelihood)
            bic = _n_parameters(count, rows.matrix.width, self.covariance_type) * np.log(rows.total)
            bic -= 2 * rows.expected(run.mixture).log_likelihood
            has_collapsed = count > 1 and setting.has_collapsed(run.mixture)
            return (run, objectives), np.nan if has_collapsed else bic

        (run, objectives), bics = least_bic(fit, min(self.max_components, rows.matrix.n_rows))
        if len(run.mixture.shares) == self.max_components > 1:
            warn(f"The BIC was still falling at max_components={len(bics)}.", SurefitWarning)
        return run, objectives, bics

    @property
    def n_parameters_(self) -> int:
        fit = self._require_fitted()
        return _n_parameters(self.n_components_, fit.mixture.means.shape[1], fit.shape)


@document_parameters
@document_mixture
@dataclass(eq=False, repr=False, kw_only=True)
class BayesianGaussianMixture(MixtureModel):
    """A Gaussian mixture with priors, by variational EM. Components that it does not need empty.

    Parameters
    ----------
    n_components : int, default=1
        The most that it may use.
    weight_concentration_prior_type : {"dirichlet_process", "dirichlet_distribution"}
    weight_concentration_prior : float, optional
        Lower values favour fewer components. By default, `1 / n_components`.
    mean_prior : array, optional
        By default, the rows' mean.
    mean_precision_prior : float, default=1
    degrees_of_freedom_prior : float, optional
        By default, the number of columns.
    covariance_prior : array or float, optional
        By default, the rows' covariance, in the shape of one component's.
    max_iter : int, default=1000
    tol : float, default=1e-5
        Stop once a step gains less than this in the evidence's lower bound, per row.
    {mixture}
    {parameters}
    """

    weight_concentration_prior_type: str = "dirichlet_process"
    weight_concentration_prior: float | None = None
    mean_prior: Any = None
    mean_precision_prior: float | None = None
    degrees_of_freedom_prior: float | None = None
    covariance_prior: Any = None
    max_iter: int = 1000
    tol: float = 1e-5

    _fears_collapse = False

    def _number(self, name: str, default: float, above: float = 0) -> float:
        if (value := getattr(self, name)) is None:
            return default
        require_number(name, value, above, ends="()")
        return float(value)

    def _prior_scatter(self, setting: Setting) -> Floats:
        rows, shape = setting.rows, self.covariance_type
        if self.covariance_prior is not None:
            given = self.covariance_prior if shape == "tied" else [self.covariance_prior]
            return np.array(
                _given_spreads("covariance_prior", given, 1, rows.matrix.width, shape)[0]
            )
        whole = rows.of_partition(
            each(lambda own: np.zeros(own.n_rows, int), rows.matrix), setting.moments.means
        )
        whole.covariances[:] *= rows.total / freedom(rows.total, rows.matrix.n_rows)
        return np.asarray(setting.likelihood.constrained(whole)[0])

    def _learn(self, lesson: Lesson) -> MixtureFit:
        setting, width = self._setting(lesson), lesson.matrix.width
        kind = self.weight_concentration_prior_type
        self._require_rows("n_components", self.n_components, lesson.matrix)
        require_choice(
            "weight_concentration_prior_type", kind, ("dirichlet_process", "dirichlet_distribution")
        )
        mean, count = setting.moments.mean, int(self.n_components)
        update = Variational(
            setting.likelihood,
            kind == "dirichlet_process",
            self._number("weight_concentration_prior", 1 / count),
            mean if self.mean_prior is None else given_array("mean_prior", self.mean_prior, width),
            self._number("mean_precision_prior", 1.0),
            self._number("degrees_of_freedom_prior", width, width - 1),
            self._prior_scatter(setting),
        )
        return self._recorded(lesson, *self._best_run(setting, count, update), np.empty(0))
