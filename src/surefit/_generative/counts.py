"""Naive Bayes for counts and presences."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.special

from surefit._base.chunked.splits import cross_validation
from surefit._base.classifier import document_class_weight
from surefit._base.docstrings import documenting
from surefit._base.matrix_model import Lesson, document_parameters
from surefit._base.prepared import prepared
from surefit._chunks.lazy import each, later, on_sample, summed, together
from surefit._data.categories import Level
from surefit._data.scan import LOW
from surefit._engines.matrices.matrix import Matrix
from surefit._engines.matrices.moments import class_totals
from surefit._engines.matrices.projection import Projector
from surefit._generative.base import ClassFit, given_priors
from surefit._generative.naive_bayes import NaiveBayes
from surefit._runtime.messages import listed, require_count, require_number
from surefit._runtime.threads import parallel_map
from surefit._saved import record
from surefit._types import Floats, Integers
from surefit.errors import DataError, SurefitError

_ALPHAS = np.array([0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 0.5, 1, 2, 3, 5, 10, 30, 100])
_LEAST_LOG = -1e30  # for log(0), which a count of zero must cancel

_document_counting = documenting(
    """alpha : float or "cv", default=1
        The count added to every term in every class. "cv" picks the least held-out Brier score.
    text : str, list or dict, optional
        Columns of text to turn into counts of their terms; see docs/text.md.
    fit_prior : bool, default=True
        Whether priors are the classes' shares, rather than equal.
    class_prior : array or dict, optional
    cv : int, splitter or list of splits, default=5""",
    "counting",
)


@record
class CountsFit(ClassFit):
    totals: Floats  # (class, column)
    alpha: float
    indicators: Integers | None = None  # the columns that hold levels and booleans, if any

    def is_valid(self) -> bool:
        own = np.zeros(1, int) if self.indicators is None else self.indicators
        are_columns = own.dtype.kind == "i" and 0 <= own.min() <= own.max() < self.width
        return super().is_valid() and self.totals.shape == self.table_shape and are_columns


@dataclass(eq=False, repr=False)
class CountingBayes(NaiveBayes):
    alpha: float | str = 1.0
    _: KW_ONLY
    text: Any = None
    fit_prior: bool = True
    class_prior: Any = None
    cv: Any = 5

    _fitted_type = CountsFit

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        return tags

    def _events(self, matrix: Matrix, indicators: Integers | None) -> Matrix:
        """What the log probability is linear in."""
        return matrix

    def _totals(
        self, fit: CountsFit, matrix: Matrix, codes: Integers, weight: Floats | None
    ) -> Floats:
        return class_totals(matrix, codes, len(fit.classes), weight)

    def _line(self, totals: Floats, counts: Floats, alpha: float) -> tuple[Floats, Floats]:
        """Each class's log probability of a row, as slopes and an intercept."""
        raise NotImplementedError

    def _priors(self, counts: Floats, classes: tuple[Level, ...]) -> Floats:
        if self.class_prior is not None:
            return given_priors("class_prior", self.class_prior, classes)
        return counts / counts.sum() if self.fit_prior else np.full(len(counts), 1 / len(counts))

    def _learn(self, lesson: Lesson, codes: Integers, head: ClassFit) -> CountsFit:
        if not (tunes := isinstance(self.alpha, str) and self.alpha == "cv"):
            require_number("alpha", self.alpha, 0)
        self._require_countable(on_sample(lesson.matrix), lesson.encoder)
        later(self._require_countable, lesson.matrix, lesson.encoder)  # any other rows, in passing
        indicators = np.flatnonzero(lesson.is_indicator) if lesson.encoder.variables else ()
        fit = CountsFit(**vars(head), totals=np.empty(0), alpha=np.nan)
        fit.indicators = np.asarray(indicators) if len(indicators) else None
        fit.totals = self._totals(fit, lesson.matrix, codes, lesson.weight)
        fit.alpha = self._best_alpha(fit, lesson, codes) if tunes else float(self.alpha)
        return fit

    def _require_countable(self, matrix: Matrix, encoder: Any) -> None:
        pass

    def _best_alpha(self, fit: CountsFit, lesson: Lesson, codes: Integers) -> float:
        events, count = each(self._events, lesson.matrix, fit.indicators), len(fit.classes)
        weight = each(np.ones_like, codes, float) if lesson.weight is None else lesson.weight

        def brier_scores(split: Any) -> Floats:
            used = weight * each(_times_used, split.training, codes)
            found = later(np.bincount, codes, used, count)
            totals, counts = class_totals(events, codes, count, used), found().astype(float)
            log_priors = _log(self._priors(counts, fit.classes))
            lines = [self._line(totals, counts, alpha) for alpha in _ALPHAS]
            return _brier_scores(events, codes, weight, split.held_out, lines, log_priors)

        roles, strata = (self.groups, self.time), codes.astype(float)
        splits = cross_validation(lesson.training, *roles, strata, 0, self.cv, codes)
        scores = np.sum(together(events, brier_scores, splits, parallel_map), axis=0)
        return float(_ALPHAS[np.argmax(scores <= scores.min() * (1 + 1e-9))])

    def _absorb(self, fit: Any, matrix: Matrix, codes: Integers, weight: Floats | None) -> Any:
        self._require_countable(matrix, fit.encoder)
        return replace(fit, totals=fit.totals + self._totals(fit, matrix, codes, weight))

    def _joint(self, matrix: Matrix) -> Floats:
        fit = self._fitted
        self._require_countable(matrix, fit.encoder)

        def prepare() -> Projector:
            slopes, intercepts = self._line(fit.totals, fit.counts, fit.alpha)
            return Projector(slopes, shift=intercepts + fit.log_priors)

        joint: Floats = prepared(fit, prepare)(self._events(matrix, fit.indicators))
        return joint if fit.alpha else np.where(joint < _LEAST_LOG * 1e-15, -np.inf, joint)

    @property
    def alpha_(self) -> float:
        """The smoothing that was used."""
        return float(self._require_fitted().alpha)

    @property
    def feature_count_(self) -> Floats:
        """(class, column), with the columns of `column_names_`."""
        return np.array(self._require_fitted().totals)

    @property
    def class_log_prior_(self) -> Floats:
        return np.array(self._require_fitted().log_priors)

    def top_terms(self, k: int = 10) -> pd.DataFrame:
        """The `k` most telling columns of each class, against all other classes together.

        `log_ratio` is what one occurrence adds to the class's log-odds. Terms are ranked by that
        over its standard error, `z`, so that a word seen once does not lead.
        """
        require_count("k", k, 1)
        fit, names, frames = self._require_fitted(), self.column_names_, []
        alpha = fit.alpha or 0.5
        for code, label in enumerate(fit.classes):
            totals = np.stack([fit.totals[code], np.delete(fit.totals, code, axis=0).sum(axis=0)])
            counts = np.array([fit.counts[code], np.delete(fit.counts, code).sum()])
            own, others = self._line(totals, counts, alpha)[0]
            z = (own - others) / np.sqrt((1 / (totals + alpha)).sum(axis=0))
            best = np.argsort(-z, kind="stable")[:k]
            found = {"term": names[best], "log_ratio": (own - others)[best], "z": z[best]}
            frames.append(pd.DataFrame({"class": label, **found, "count": totals[0, best]}))
        return pd.concat(frames, ignore_index=True)


def _times_used(rows: Integers, codes: Integers) -> Integers:
    return np.bincount(rows, minlength=len(codes))


@summed()
def _brier_scores(
    events: Matrix, codes: Integers, weight: Floats, rows: Integers,
    lines: list[tuple[Floats, Floats]], log_priors: Floats,
) -> Floats:  # fmt: skip
    """Of these rows, for each line."""
    held, truth, scores = events.take(rows), codes[rows, None] == np.arange(len(log_priors)), []
    for slopes, intercepts in lines:
        joint = Projector(slopes, shift=intercepts + log_priors)(held)
        errors = np.square(scipy.special.softmax(joint, axis=1) - truth).sum(axis=1)
        scores.append(weight[rows] @ errors)
    return np.array(scores)


def _log(values: Floats) -> Floats:
    return np.log(values, out=np.full(values.shape, _LEAST_LOG), where=values > 0)


def _ratio(parts: Floats, wholes: Floats) -> Floats:
    return np.asarray(parts / np.where(wholes > 0, wholes, 1.0)[:, None])


@document_parameters
@_document_counting
class MultinomialNB(CountingBayes):
    """Naive Bayes for counts, such as those of words.

    Parameters
    ----------
    {counting}
    {parameters}

    Examples
    --------
    >>> import surefit as sf
    >>> mail = {"body": ["win cash now", "lunch now?", "cash prize"], "spam": [1, 0, 1]}
    >>> sf.MultinomialNB(text="body").fit(mail, "spam").predict({"body": ["free cash"]}).tolist()
    [1]
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags

    def _require_countable(self, matrix: Matrix, encoder: Any) -> None:
        if matrix.sparse is None:
            negative = np.flatnonzero(matrix.numbers.scan().found[LOW] < 0)
        elif matrix.sparse.data.min(initial=0.0) < 0:
            negative = np.unique(matrix.sparse.indices[matrix.sparse.data < 0])
        else:
            return
        if len(negative):
            names = encoder.column_names()
            raise DataError(
                f"Negative values in data passed to MultinomialNB, which takes counts: see "
                f"{listed((names[j] for j in negative), 3)}. Use GaussianNB for measurements."
            )

    def _line(self, totals: Floats, counts: Floats, alpha: float) -> tuple[Floats, Floats]:
        smoothed = totals + alpha
        return _log(_ratio(smoothed, smoothed.sum(axis=1))), np.zeros(len(totals))

    @property
    def feature_log_prob_(self) -> Floats:
        """(class, column): the log of each column's share of the class's counts."""
        fit = self._require_fitted()
        logs = self._line(fit.totals, fit.counts, fit.alpha)[0]
        return np.where(logs == _LEAST_LOG, -np.inf, logs)


@document_parameters
@_document_counting
@document_class_weight
@dataclass(eq=False, repr=False, kw_only=True)
class BernoulliNB(CountingBayes):
    """Naive Bayes for what is present or absent. An absence is evidence too.

    Parameters
    ----------
    binarize : float or None, default=0
        Values above this are present. None says that the values are already 0 and 1. The
        indicators of a table's levels are present or absent as they are.
    {counting}
    {class_weight}
    {parameters}
    """

    binarize: float | None = 0.0
    class_weight: Any = None

    def _require_countable(self, matrix: Matrix, encoder: Any) -> None:
        if self.binarize is not None:
            require_number("binarize", self.binarize, -np.inf if matrix.sparse is None else 0)
            return
        values = matrix.numbers.scan().found[:2] if matrix.sparse is None else matrix.sparse.data
        if values.min(initial=0) < 0 or values.max(initial=0) > 1:
            raise DataError("binarize=None needs values from 0 to 1. Give it a threshold.")

    def _events(self, matrix: Matrix, indicators: Integers | None) -> Matrix:
        if (level := self.binarize) is None:
            return matrix
        sparse = matrix.sparse
        values = matrix.block() if sparse is None else sparse.data
        events = values > level
        if indicators is not None:  # an unseen level is a share of each known one
            columns = np.arange(matrix.width) if sparse is None else sparse.indices
            events = np.where(np.isin(columns, indicators, kind="table"), values, events)
        if sparse is None:
            return Matrix.of(events)
        return Matrix.of(type(sparse)((events * 1.0, sparse.indices, sparse.indptr), sparse.shape))

    def _totals(
        self, fit: CountsFit, matrix: Matrix, codes: Integers, weight: Floats | None
    ) -> Floats:
        if self.binarize is None or fit.indicators is not None:
            return super()._totals(fit, each(self._events, matrix, fit.indicators), codes, weight)
        return class_totals(matrix, codes, len(fit.classes), weight, self.binarize)

    def _line(self, totals: Floats, counts: Floats, alpha: float) -> tuple[Floats, Floats]:
        if not alpha:
            raise SurefitError("BernoulliNB needs alpha > 0, or one absence can veto every class.")
        absent = np.log((counts[:, None] - totals).clip(0) + alpha)
        intercepts = absent.sum(axis=1) - totals.shape[1] * np.log(counts + 2 * alpha)
        return np.log(totals + alpha) - absent, intercepts

    @property
    def feature_log_prob_(self) -> Floats:
        """(class, column): the log of the chance that the column is present."""
        fit = self._require_fitted()
        return _log(_ratio(fit.totals + fit.alpha, fit.counts + 2 * fit.alpha))
