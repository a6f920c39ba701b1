"""Probabilistic PCA."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd

from surefit._base.matrix_model import Lesson, document_parameters, generator
from surefit._data.table import Table
from surefit._engines.components.principal import ROUNDING, Rows, principal_axes
from surefit._engines.components.probabilistic import Factors, fit_with_gaps, posterior
from surefit._engines.matrices.matrix import Matrix
from surefit._engines.matrices.spectrum import Spectrum, fixed_signs
from surefit._runtime.messages import listed, require_count, require_number, warn
from surefit._saved import record
from surefit._types import Floats
from surefit._unsupervised.base import Criteria, least_bic, total_weight, with_counts
from surefit._unsupervised.pca import PrincipalFit, PrincipalModel
from surefit.errors import ConvergenceWarning, DataError


@record
class ProbabilisticFit(PrincipalFit):
    trace: Floats
    bics: Floats

    @property
    def model(self) -> Factors:
        spectrum = self.spectrum
        sizes = np.sqrt((spectrum.variances - spectrum.rest).clip(0))
        return Factors(self.mean, spectrum.axes * sizes[:, None], spectrum.rest)

    def is_valid(self) -> bool:
        return super().is_valid() and self.spectrum.rest > 0


def _n_parameters(count: int, width: int) -> int:
    return width * count - count * (count - 1) // 2 + width + 1


def _filled(lesson: Lesson) -> Matrix:
    """The rows with each null at its column's mean; the very matrix if there is none."""
    matrix = lesson.matrix
    if (
        matrix.numbers.scan().all_finite
        if matrix.sparse is None
        else not np.isnan(matrix.sparse.data).any()
    ):
        return matrix
    values = matrix.block()
    nulls = np.isnan(values)
    if (empty := nulls.all(axis=0)).any():
        names = np.array(lesson.encoder.column_names())[empty].tolist()
        raise DataError(f"Every value of {listed(names)} is missing. Leave it out.")
    return Matrix.of(np.where(nulls, np.nanmean(values, axis=0), values))


@document_parameters
@dataclass(eq=False, repr=False)
class ProbabilisticPCA(PrincipalModel, Criteria):
    """A Gaussian whose covariance is a few factors plus equal noise, by maximum likelihood.

    Complete rows have a closed form. With nulls it uses EM, and `missing` defaults to "model",
    which leaves them to the model. Variances divide by n.

    Parameters
    ----------
    n_components : int or "bic", default="bic"
        Fewer than there are columns. "bic" tries 1, 2 and so on, until three in a row fail to lower
        the BIC. See `bics_`.
    max_iter : int, default=1000
    tol : float, default=1e-8
        EM stops once a step gains less than this in the mean log likelihood.
    random_state : int, Generator, RandomState or None, default=0
    {parameters}

    Examples
    --------
    >>> import numpy as np, surefit as sf
    >>> rows = [[1, 2.1], [2, 3.9], [3, 6.0], [4, 8.1], [5, np.nan]]
    >>> sf.ProbabilisticPCA(1).fit(rows).impute(rows)[-1].round()
    array([ 5., 10.])
    """

    n_components: int | str = "bic"
    _: KW_ONLY
    max_iter: int = 1000
    tol: float = 1e-8
    missing: str = "model"

    _fitted_type = ProbabilisticFit
    _streams = False
    _missing_choices = ("model", "error", "impute", "drop")

    def _require_finite(self, table: Table) -> None:
        if self.missing != "model" or table.is_finite():
            return super()._require_finite(table)
        for name, values in table.non_finite_columns().items():
            table.require_finite(np.where(np.isnan(values), 0, values), f"Column {name!r}", "")
        return None

    def _learn(self, lesson: Lesson) -> ProbabilisticFit:
        require_count("max_iter", self.max_iter, 1)
        require_number("tol", self.tol, 0)
        lesson = with_counts(lesson)
        self._require_spread(matrix := lesson.matrix)
        if (width := matrix.width) < 2:
            raise DataError("ProbabilisticPCA needs two columns or more, not n_features=1.")
        most, total = max(min(width - 1, matrix.n_rows - 2), 1), total_weight(lesson)
        if not (chooses := self.n_components == "bic"):
            require_count("n_components", self.n_components, 1, width - 1)
            self._require_rows("n_components", most := int(self.n_components), matrix)
        rows = Rows(_filled(lesson), lesson.weight, np.ones(width))
        found = principal_axes(rows, most, "auto", None, generator(self.random_state))
        if not found.total:
            raise DataError("Every column is constant, so there is nothing to model.")

        if chooses and matrix.n_rows <= width and found.dropped < ROUNDING * found.total:
            most = max(found.rank - 1, 1)  # repeated rows leave nothing more to be noise

        def fit(count: int) -> tuple[tuple[Factors, Floats], float]:
            model, trace = self._refined(found.leading(count), lesson, rows.matrix is not matrix)
            bic = _n_parameters(count, width) * np.log(total) - 2 * total * trace[-1]
            return (model, trace), bic

        (model, trace), bics = least_bic(fit, most) if chooses else (fit(most)[0], np.empty(0))
        _, sizes, axes = np.linalg.svd(model.loadings, full_matrices=False)
        axes *= fixed_signs(axes)[:, None]
        spectrum = Spectrum(np.ones(width), axes, sizes * sizes + model.noise, float(model.noise))
        whole = float(sizes @ sizes + width * model.noise)
        return ProbabilisticFit(*lesson.origin, model.mean, spectrum, whole, trace, bics)

    def _refined(self, found: Any, lesson: Lesson, has_gaps: bool) -> tuple[Factors, Floats]:
        """The maximum-likelihood model, and the trace of its mean log likelihood."""
        matrix, total = lesson.matrix, total_weight(lesson)
        model = Factors.closed_form(found, total)
        if not has_gaps:
            rest = matrix.width - len(found.axes)
            variances = np.maximum(found.squares / total, model.noise)
            squares = ((found.squares / variances).sum() + found.dropped / model.noise) / total
            size = np.log(2 * np.pi * variances).sum() + rest * np.log(2 * np.pi * model.noise)
            return model, np.array([-0.5 * (size + squares)])
        weight = np.ones(matrix.n_rows) if lesson.weight is None else lesson.weight
        model, trace, converged = fit_with_gaps(model, matrix, weight, self.max_iter, self.tol)
        if not converged:
            warn(
                f"EM was still climbing at step {self.max_iter}. Raise max_iter.",
                ConvergenceWarning,
            )
        return model, trace

    def _backward(self) -> Floats:
        return np.asarray(self._require_fitted().model.loadings)

    def _forward(self) -> Floats:
        """For complete rows."""
        return np.asarray(self._backward() / self._fitted.spectrum.variances[:, None])

    def _with_gaps(self, matrix: Matrix, values: Floats, field: str) -> Floats:
        """`values`, in which rows with nulls show, with this field of their own posteriors."""
        gaps = np.flatnonzero(np.isnan(values if values.ndim == 1 else values[:, 0]))
        if len(gaps):
            model, rows = self._fitted.model, matrix.take(gaps)
            values[gaps] = rows.apply(
                lambda own: getattr(posterior(model, rows, own), field),
                model.work,
                *values.shape[1:],
            )
        return values

    def _scores(self, matrix: Matrix) -> Floats:
        return self._with_gaps(matrix, self._projector()(matrix), "means")

    def transform(self, X: Any) -> Floats:
        """The factors' posterior means, given the values that are known."""
        return self._for_each_row(X, self._scores)

    def _log_densities(self, matrix: Matrix) -> Floats:
        return self._with_gaps(matrix, super()._log_densities(matrix), "log_densities")

    def impute(self, X: Any) -> Any:
        """The columns of `column_names_`, with each null at its mean given the rest of its row.

        A pandas frame gives a frame, and other tables an array.
        """

        def completed(matrix: Matrix) -> Floats:
            values, expected = matrix.block(), self._scores(matrix) @ self._backward() + self.mean_
            return np.where(np.isnan(values), expected, values)

        values = self._for_each_row(X, completed)
        return (
            pd.DataFrame(values, X.index, self.column_names_)
            if isinstance(X, pd.DataFrame)
            else values
        )

    @property
    def loadings_(self) -> Floats:
        """(component, column): a row is `mean_ + z @ loadings_ + noise`, with z standard normal."""
        return self._backward()

    @property
    def log_likelihoods_(self) -> Floats:
        """The training rows' mean log likelihood at each step of EM; one, for the closed form."""
        return np.array(self._require_fitted().trace)

    @property
    def n_iter_(self) -> int:
        return len(self._require_fitted().trace)

    @property
    def n_parameters_(self) -> int:
        return _n_parameters(*self._require_fitted().spectrum.axes.shape)
