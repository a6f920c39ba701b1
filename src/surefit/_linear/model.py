"""The questions that every fitted linear model answers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from numbers import Real
from typing import Any

from surefit._linear.base import LinearEstimator
from surefit._linear.inference.anova import by_term
from surefit._linear.inference.covariances import Errors
from surefit._linear.inference.diagnostics import Diagnostics
from surefit._linear.inference.estimates import Estimates, reason_for_no_errors
from surefit._linear.inference.intervals import by_bootstrap, by_profile, positions_of
from surefit._linear.printing.summary import Summary
from surefit._linear.results import LinearFit
from surefit._linear.study import Study
from surefit._runtime.messages import require_choice, require_count
from surefit._runtime.progress import Progress
from surefit._runtime.threads import Jobs
from surefit._types import Floats
from surefit.errors import SurefitError


class LinearModel(LinearEstimator):
    @contextmanager
    def _working(self, task: str) -> Iterator[None]:
        with Jobs(self.n_jobs), Progress(task):
            yield

    def _estimates(
        self, errors: Errors | None = None, level: float = 0.95, data: Any = None
    ) -> Estimates:
        """With these errors, or else those that the fit kept."""
        fit: LinearFit = self._require_fitted()
        if not isinstance(level, Real) or not 0 < level < 1:
            raise SurefitError(f"level={level!r} must lie between 0 and 1, such as 0.95.")
        covariance = fit.covariance
        if errors is not None and covariance is None:
            raise SurefitError(f"There are no {errors.cov} errors: {reason_for_no_errors(fit)}")
        if errors is None:
            errors = self._kept_errors()
        elif covariance is not None and not errors.are_kept_in(covariance):
            with self._working("Errors"):
                covariance = self._covariance(self._revisit(data, in_chunks=True), errors)
        twin = object.__new__(type(self))  # which a later `fit` or `set_params` leaves alone
        twin.__dict__.update(self.__dict__)
        revisit, sandwiches = partial(twin._revisit, data), partial(twin._sandwiches, errors)
        return Estimates(fit, covariance, float(level), revisit, sandwiches)

    def _kept_errors(self) -> Errors:
        kept = self._fitted.covariance
        return Errors("classical") if kept is None else Errors(kept.type, kept.cluster, kept.lags)

    def summary(
        self,
        cov: str | None = None,
        *,
        cluster: Any = None,
        lags: int | None = None,
        level: float = 0.95,
        data: Any = None,
    ) -> Summary:
        """Coefficients with their errors, measures of fit, and the tests and effects that follow.

        Parameters
        ----------
        cov : {"classical", "HC0", "HC1", "HC2", "HC3", "cluster", "newey_west"}, optional
            By default, the one that was computed during the fit. Another needs the training data,
            unchanged.
        cluster : str or vector, or a pair of them, optional
            For clustered errors, which it implies.
        lags : int, optional
            For Newey-West errors, which it implies; by default `4 * (periods / 100) ** (2 / 9)`.
        level : float, default=0.95
            Of the confidence intervals.
        data : table, tuple or dict, optional
            The training table, or all the arguments of `fit`. A model that was saved or pickled
            no longer refers to them.
        """
        errors = None if cov is cluster is lags is None else self._errors(cov, cluster, lags)
        return Summary(type(self).__name__, self._estimates(errors, level, data), self.n_jobs)

    def anova(self, kind: str = "marginal", *, test: str | None = None, data: Any = None) -> Any:
        """An analysis of deviance: a frame of `df`, `deviance`, `statistic` and `p_value` by term.

        Parameters
        ----------
        kind : {"marginal", "sequential"}, default="marginal"
            Test each term after all that do not contain it (type II), or after those before it
            (type I).
        test : {"lr", "f", "wald"}, optional
            By default "lr" if the family fixes the dispersion, "f" if it is estimated, and "wald"
            if the model has robust errors or Firth's penalty.
        data : table, tuple or dict, optional
            As for `summary`.
        """
        with self._working("Testing terms"):
            return by_term(self._estimates(data=data), kind, test)

    def confint(
        self,
        terms: str | Sequence[str] | None = None,
        *,
        method: str = "profile",
        level: float = 0.95,
        n_resamples: int = 1999,
        random_state: int | None = 0,
        data: Any = None,
    ) -> Any:
        """A frame of each coefficient's `estimate`, `lower` and `upper`.

        Parameters
        ----------
        terms : str or list of str, optional
            Coefficients or whole terms; all by default.
        method : {"profile", "bootstrap"}, default="profile"
            Limits of the likelihood-ratio test, or percentiles of refits. The bootstrap draws rows,
            or else the model's clusters, or blocks of `lags + 1` periods.
        level : float, default=0.95
        n_resamples : int, default=1999
        random_state : int or None, default=0
        data : table, tuple or dict, optional
            As for `summary`.
        """
        require_choice("method", method, ("profile", "bootstrap"))
        estimates = self._estimates(level=level, data=data)
        require_count("n_resamples", n_resamples, round(2 / (1 - level)) - 1)
        if random_state is not None:
            require_count("random_state", random_state, 0)
        positions = positions_of(estimates, terms)
        with self._working("Intervals"):
            if method == "profile":
                return by_profile(estimates, positions)
            return by_bootstrap(
                estimates, positions, self._kept_errors(), n_resamples, random_state
            )

    def diagnostics(self, data: Any = None) -> Diagnostics:
        """Residuals, leverages, Cook's distances, leave-one-out error and collinearity.

        Parameters
        ----------
        data : table, tuple or dict, optional
            As for `summary`.
        """
        with self._working("Diagnostics"):
            return Diagnostics(self._estimates(data=data), self._fitted_values)

    def _fitted_values(self, study: Study) -> Floats:
        """Means; or with several classes, each one's predictor."""
        sample = study.training.sample
        if study.problem.family is None:
            return self._predictors(sample.table, None, None)
        return self._means(sample)
