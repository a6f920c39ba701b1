"""What linear models of a numeric response share."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from surefit._base.roles import Arguments
from surefit._base.sample import Sample
from surefit._base.scores import share_explained
from surefit._linear.base import LinearModel
from surefit._runtime.threads import Jobs
from surefit._types import Floats
from surefit.errors import DataError
from surefit.families import Family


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
        with Jobs(self.n_jobs):
            rows = self._read_new_rows(Arguments(X, exposure=exposure, offset=offset))
            means = self._means(rows)
        return rows.spread(means.T if self._fitted.response.is_table else means[0])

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
        with Jobs(self.n_jobs):
            sample = self._read_scored_rows(Arguments(X, y, sample_weight, exposure, offset))
            (family, observed), means = self._scored_responses(sample), self._means(sample)
            if len(observed) != len(means):
                raise DataError(
                    f"y has {len(observed)} columns, but the model predicts {len(means)}."
                )
            shares = [
                share_explained(sample, family, target, mean)
                for target, mean in zip(observed, means, strict=True)
            ]
        return float(np.mean(shares))
