"""What linear models of a numeric response share."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from surefit._base.chunked.device_rows import staying
from surefit._base.chunked.scores import Comparison, mean_share_explained
from surefit._base.inputs import NewRows
from surefit._base.responses import with_exposure
from surefit._base.roles import Arguments, read_role
from surefit._base.sample import Sample
from surefit._data.device import to_host
from surefit._data.sources import open_table
from surefit._linear.inference.predictions import Predictors, mean_limits, response_limits
from surefit._linear.model import LinearModel
from surefit._runtime.messages import require_choice
from surefit._runtime.threads import Jobs
from surefit._types import Floats
from surefit.errors import DataError
from surefit.families import FAMILIES, Family


class LinearRegressor(RegressorMixin, LinearModel):  # type: ignore[misc]
    @property
    def coef_(self) -> Floats:
        """One coefficient for each of `coef_names_`, in a row for each target if y was a table."""
        slopes = self._slopes()
        return slopes if self._fitted.response.is_table else slopes[0]

    @property
    def intercept_(self) -> Floats | float:
        intercepts = self._intercepts()
        return intercepts if self._fitted.response.is_table else float(intercepts[0])

    def predict(self, X: Any, *, exposure: Any = None, offset: Any = None) -> Floats:
        """The mean response of each row.

        A model that was fitted with an exposure or an offset needs it here, as a column or as an
        argument. Pass `exposure=1` for a rate.
        """
        if exposure is offset is None and (eta := self._plain_predictors(X)) is not None:
            means = self._means_at(eta)
            return means.T if self._fitted.response.is_table else means[0]
        with Jobs(self.n_jobs):
            rows = self._read_new_rows(Arguments(X, exposure=exposure, offset=offset))
            means = self._means(rows)
        return rows.spread(means.T if self._fitted.response.is_table else means[0])

    def _predict_on_device(self, rows: Any) -> Any:
        device, response = rows.table.numbers.device, self._fitted.response
        link, means, xp = response.link_function, self._predictors_on_device(rows), device.xp
        if link.name != "identity":
            means = xp.exp(means) if link.name == "log" else link.mean(xp, means).value
        low, high = FAMILIES.get(response.family, FAMILIES["gaussian"]).support
        if (low, high) != link.limits and not bool(xp.all((means >= low) & (means <= high))):
            self._report_impossible_means(to_host(means))
        if rows.exposure is not None:
            means = means * device.put(with_exposure(link, np.ones(rows.n_rows), rows.exposure))
        return means.T if response.is_table else means[0, :]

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
        """Lower and upper limits for each row, from the errors that the model was fitted with.

        Parameters
        ----------
        X : table
        kind : {"prediction", "confidence"}, default="prediction"
            Limits for a new response, which assume the family's distribution, or for its mean.
        level : float, default=0.95
        exposure, offset : array, optional
            As for `predict`.
        sample_weight : array, optional
            Precision weights of the new responses, unless they are a column of X.

        Returns
        -------
        array of shape (rows, 2)
            NaN in rows whose mean rests on an aliased or separated coefficient.
        """
        require_choice("kind", kind, ("prediction", "confidence"))
        estimates = self._estimates(level=level)
        with Jobs(self.n_jobs):
            rows = self._read_new_rows(Arguments(X, None, sample_weight, exposure, offset))
            self._require_finite(rows.table)
            predictors = Predictors(estimates, rows.table, self.unseen == "error")
            if kind == "confidence":
                return rows.spread(mean_limits(estimates, predictors, rows))
            weight = self._new_weights(X, sample_weight, rows)
            return rows.spread(response_limits(estimates, predictors, rows, weight))

    def _new_weights(self, X: Any, given: Any, rows: NewRows) -> Floats:
        """Only precision weights say how much a single response varies."""
        inputs = self._fitted.inputs
        if self.weight_type != "precision" or (given is None and not self._fitted.is_weighted):
            return np.ones(rows.table.n_rows)
        source, name = open_table(X), inputs.roles.weights
        if given is None and (name is None or name not in source):
            raise DataError(
                "This model has precision weights, so a prediction interval needs each new row's. "
                f"Pass sample_weight={f', or add the column {name!r}' * (name is not None)}."
            )
        role = read_role(source, "weights", name, given)
        assert role is not None
        weight = np.asarray(role.column.values)
        weight = weight if rows.table.origin is None else weight[rows.table.origin]
        if not np.all((weight > 0) & (weight < np.inf)):
            raise DataError(f"{role.label} must be above zero, and finite, in every row.")
        return weight

    def _scored_responses(self, sample: Sample) -> tuple[Family, Floats]:
        raise NotImplementedError

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        exposure: Any = None,
        offset: Any = None,
    ) -> float:
        """The share of deviance explained, which for least squares is R^2; averaged over targets.

        The baseline is the best constant for these rows, given their exposure and offset.
        """
        return self._score(Arguments(X, y, sample_weight, exposure, offset))

    def _score(self, given: Arguments) -> float:
        return mean_share_explained(self, given, self._compare)

    def _compare(self, given: Arguments) -> Comparison:
        sample = self._read_scored_rows(given._replace(X=staying(self, given.X)))
        (family, observed), means = self._scored_responses(sample), self._means(sample)
        if len(observed) != len(means):
            raise DataError(f"y has {len(observed)} columns, but the model predicts {len(means)}.")
        return Comparison(sample, family, observed, means)
