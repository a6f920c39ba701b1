"""Bayesian linear regression."""

import dataclasses
import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from surefit._base.docstrings import documenting
from surefit._base.inputs import NewRows, Training
from surefit._base.responses import Problem, only_response
from surefit._base.roles import Arguments
from surefit._design.design import Design
from surefit._engines.glm.fitting import Fit, Request, fit_linear
from surefit._engines.losses.single import Loss, SquaredLoss
from surefit._engines.squares.evidence import Posterior, best_variances
from surefit._engines.squares.spectrum import MOST_ORDER, Spectrum, has_spectrum
from surefit._formula.encoder import Encoder
from surefit._linear.estimators.least_squares import LeastSquares, refuse_exposure
from surefit._linear.parameters import PARAMETERS
from surefit._linear.results import Covariance, LinearFit
from surefit._linear.study import Solver, Study
from surefit._runtime.messages import require_choice, require_number
from surefit._runtime.threads import Jobs
from surefit._types import Floats
from surefit.errors import DataError

_MOST_CELLS = 100_000_000  # of the posterior's axes, which are dense
_SHARED = PARAMETERS[PARAMETERS.index("missing :") : PARAMETERS.index("max_iter :")].rstrip()


@dataclasses.dataclass
class _Evidence:
    prior: float | None
    noise: float | None
    posterior: Posterior | None = None  # of the last fit

    def __call__(self, design: Design, loss: Loss, request: Request) -> Fit:
        assert isinstance(loss, SquaredLoss)
        cells = min(design.n_rows, design.n_columns) * design.n_columns
        if not has_spectrum(design) or cells > _MOST_CELLS:
            raise DataError(
                f"The posterior of {design.n_columns:,} columns and {design.n_rows:,} rows is too "
                f"large: the smaller of the two must be at most {MOST_ORDER:,}, and times the "
                f"columns at most {_MOST_CELLS:,}. Use Ridge."
            )
        spectrum, unit = Spectrum(design, loss, request.standardised), loss.factor[0] ** 2
        n = design.n_rows if request.repeats is None else spectrum.weight
        n_free, first = n - design.has_intercept, int(design.has_intercept)
        given = (variance and variance * unit for variance in (self.prior, self.noise))
        prior, noise, evidence = best_variances(spectrum, n_free, *given)
        evidence += 0.5 * (n_free * math.log(unit) - first * math.log(spectrum.weight))
        if loss.weight is not None and request.repeats is None:
            evidence += 0.5 * float(np.log(loss.weight).sum())
        (centre, factor), spreads = spectrum.scaling, spectrum.spreads
        is_live = (factor * spreads > 0) & (np.arange(len(factor)) >= first)
        zeros = np.zeros(len(factor))
        centres = centre + np.divide(
            design.moments(loss.weight)[0], factor, zeros.copy(), where=is_live
        )
        self.posterior = Posterior(
            spectrum.to_user(np.eye(len(spectrum.values))),
            noise / unit / (spectrum.values + noise / prior),
            prior / unit * (len(spectrum.values) < is_live.sum()).item(),
            centres * first,
            np.divide(1, spreads, zeros, where=is_live),
            first * noise / unit / spectrum.weight,
            prior / unit,
            noise / unit,
            evidence,
        )
        return fit_linear(
            design, loss, dataclasses.replace(request, alpha=noise / prior / spectrum.weight)
        )


@documenting(_SHARED)
class BayesianLinearRegression(LeastSquares):
    """Least squares with a normal prior on scaled coefficients, and a flat one on the intercept.

    `coef_` is the posterior mean. Variances that are not given maximise the evidence, and the
    posterior then takes them as known.

    Parameters
    ----------
    prior_variance, noise_variance : float, optional
        Of each scaled coefficient, and of a response of weight 1.
    formula, offset, weights, groups, time, weight_type
        As for `LinearRegression`.
    {parameters}
    n_jobs : int, optional

    Examples
    --------
    >>> import surefit as sf
    >>> model = sf.BayesianLinearRegression(formula="foodexp ~ income")
    >>> model.fit(sf.load_example("engel")).posterior().loc["income"].round(2).tolist()
    [0.48, 0.01, 0.46, 0.51]
    """

    alpha = 1.0  # every level of a factor is kept, as under any penalty
    cov = cluster = lags = None

    _streams = False

    def __init__(
        self,
        *,
        prior_variance: float | None = None,
        noise_variance: float | None = None,
        formula: str | None = None,
        offset: str | None = None,
        weights: str | None = None,
        groups: str | None = None,
        time: str | None = None,
        weight_type: str = "precision",
        missing: str = "error",
        unseen: str = "mean",
        standardize: bool | str = "auto",
        fit_intercept: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    prior_variance: float | None
    noise_variance: float | None

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require_choice("weight_type", self.weight_type, ("precision", "frequency"))
        for name in ("prior_variance", "noise_variance"):
            if (value := getattr(self, name)) is not None:
                require_number(name, value, 0, ends="()")

    def _check_loaded(self) -> None:
        posterior = self._fitted.posterior
        if posterior is None or posterior.centres.shape != self._fitted.coef.shape[1:]:
            raise ValueError("it has no posterior for its coefficients")

    def _problem(self, training: Training) -> Problem:
        refuse_exposure(training, type(self).__name__)
        only_response(training, type(self).__name__)
        return super()._problem(training)

    def _solver(self, training: Training, encoder: Encoder, design: Design) -> Solver:
        return _Evidence(self.prior_variance, self.noise_variance)

    def _record(self, study: Study, covariance: Covariance | None) -> LinearFit:
        fit = super()._record(study, covariance)
        assert isinstance(study.solve, _Evidence)
        fit.posterior = study.solve.posterior
        return fit

    @property
    def _posterior(self) -> Posterior:
        posterior: Posterior = self._require_fitted().posterior
        return posterior

    @property
    def prior_variance_(self) -> float:
        return self._posterior.prior_variance

    @property
    def noise_variance_(self) -> float:
        return self._posterior.noise_variance

    @property
    def log_evidence_(self) -> float:
        """The log marginal likelihood, with a density of 1 for the intercept's prior."""
        return self._posterior.log_evidence

    @property
    def sigma_(self) -> Floats:
        """The posterior covariance of `coef_`."""
        first = int(self._require_fitted().encoder.intercept)
        return self._posterior.covariance()[first:, first:]

    def posterior(self, level: float = 0.95) -> Any:
        """A frame of each coefficient's posterior `mean`, `sd`, `lower` and `upper`."""
        sd, (mean,) = np.sqrt(self._posterior.coefficient_variances()), self._fitted.coef
        columns = {
            "mean": mean,
            "sd": sd,
            "lower": mean - _reach(level) * sd,
            "upper": mean + _reach(level) * sd,
        }
        return pd.DataFrame(columns, pd.Index(self._fitted.encoder.column_names(), name="term"))

    def _moments(self, given: Arguments, with_noise: bool) -> tuple[NewRows, Floats, Floats]:
        """The posterior mean and standard deviation of each row's mean, or of its response."""
        with Jobs(self.n_jobs):
            rows, encoder = self._read_new_rows(given), self._fitted.encoder
            self._require_finite(rows.table)
            encoded, posterior = encoder.encode(rows.table, self.unseen == "error"), self._posterior
            found = encoder.multiply(
                rows.table, encoded, np.vstack([self._fitted.coef, posterior.axes]), None
            )
            variance = posterior.mean_variances(found[1:], encoder.design(rows.table, encoded))
            if with_noise:
                variance += posterior.noise_variance / self._new_weights(
                    given.X, given.sample_weight, rows
                )
        return rows, found[0] if rows.offset is None else found[0] + rows.offset, np.sqrt(variance)

    def predict(
        self, X: Any, return_std: bool = False, *, exposure: Any = None, offset: Any = None
    ) -> Any:
        """The posterior mean; with `return_std`, also a response's spread at weight 1."""
        if not return_std:
            return super().predict(X, exposure=exposure, offset=offset)
        rows, mean, sd = self._moments(Arguments(X, None, None, exposure, offset), False)
        return rows.spread(mean), rows.spread(np.sqrt(sd * sd + self.noise_variance_))

    def predict_interval(
        self,
        X: Any,
        kind: str = "prediction",
        *,
        level: float = 0.95,
        exposure: Any = None,
        offset: Any = None,
        sample_weight: Any = None,
    ) -> Floats:
        """Posterior limits for each row's new response or, with `kind="confidence"`, its mean."""
        require_choice("kind", kind, ("prediction", "confidence"))
        rows, mean, sd = self._moments(
            Arguments(X, None, sample_weight, exposure, offset), kind == "prediction"
        )
        return rows.spread(mean[:, None] + _reach(level) * sd[:, None] * [-1, 1])


def _reach(level: float) -> float:
    require_number("level", level, 0, 1, "()")
    return float(ndtri(0.5 + level / 2))
