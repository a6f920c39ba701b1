"""What every classifier shares: its labels, and what `class_weight` means.

A class's weight is the cost of missing one of its rows. `predict` gives the class with the most
weight times probability, and the probabilities stay those of the rows as they were given.
"""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from surefit._base.docstrings import documenting
from surefit._base.estimator import Estimator
from surefit._base.inputs import Training
from surefit._base.responses import read_classes, require_whole_labels
from surefit._base.sample import Sample
from surefit._data.categories import Categories, Level
from surefit._runtime.messages import listed, require_number
from surefit._types import Array, Floats, Integers
from surefit.errors import SurefitError

document_class_weight = documenting(
    """class_weight : dict or "balanced", optional
        The cost of missing a row of each class; "balanced" makes all classes' totals equal. It
        moves `predict`. Probabilities keep the true prevalence.""",
    "class_weight",
)


def class_factors(given: Any, classes: tuple[Level, ...], totals: Array) -> Floats | None:
    """The weight of each class, whose rows weigh `totals`."""
    if given is None:
        return None
    if isinstance(given, str) and given == "balanced":
        return np.asarray(totals.mean() / np.where(totals > 0, totals, totals.mean()))
    if not isinstance(given, dict | tuple):
        raise SurefitError(f"class_weight={given!r} must be 'balanced' or a dict.")
    factors = dict(given)
    unknown = [label for label in factors if label not in classes]
    if unknown and not factors.keys() >= set(classes):
        raise SurefitError(
            f"class_weight names {listed(unknown)}, but the classes are {listed(classes)}."
        )
    for label, factor in factors.items():
        require_number(f"class_weight[{label!r}]", factor, 0, ends="()")
    return np.array([factors.get(label, 1.0) for label in classes], np.float64)


class Classifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    class_weight: Any = None

    def _labelled(self) -> Any:
        """The record that has the `classes` and their `class_dtype`."""
        return self._require_fitted()

    @property
    def classes_(self) -> Array:
        """The labels, sorted. A class whose rows all have zero weight is not among them."""
        own = self._labelled()
        return np.array(own.classes, dtype=own.class_dtype)

    @property
    def class_weight_(self) -> Floats:
        """The weight of each of `classes_`."""
        factors = self._require_fitted().inputs.class_factors
        return np.ones(len(self.classes_)) if factors is None else np.array(factors)

    def _classes_are_ranks(self) -> bool:
        classes = self._labelled().classes
        return bool(classes == tuple(range(len(classes))))

    def _check_loaded(self) -> None:
        if len(self.classes_) < 2 or self.class_weight_.shape != self.classes_.shape:
            raise ValueError("it is a classifier without classes, or without a weight for each")

    def _saved_parameters(self) -> dict[str, Any]:
        given = self.class_weight  # JSON would turn a dict's labels into text
        pairs = {"class_weight": tuple(given.items())} if isinstance(given, dict) else {}
        return super()._saved_parameters() | pairs

    def _check_chunk(self, sample: Sample) -> None:
        super()._check_chunk(sample)
        require_whole_labels(sample.responses[0])

    def _read_classes(self, training: Training) -> tuple[Categories, str]:
        """As `read_classes`. It also notes their weights in `training.inputs`."""
        labels, dtype = read_classes(training, type(self).__name__)
        if self.class_weight is not None:
            totals = np.bincount(labels.codes, training.sample.weight)
            if training.streamed is not None:
                totals = training.streamed.class_totals(labels.levels)
            training.inputs.class_factors = class_factors(self.class_weight, labels.levels, totals)
        return labels, dtype

    def _decide(self, scores: Floats, are_shares: bool = False) -> Integers:
        """From (row, class) shares or their logarithms. One column is the second's log-odds."""
        factors: Floats | None = self._fitted.inputs.class_factors
        if scores.shape[1] == 1:
            cut = 0 if factors is None else np.log(factors[0] / factors[1])
            return np.asarray(scores[:, 0] > cut).astype(np.intp)
        if factors is not None:
            scores = scores * factors if are_shares else scores + np.log(factors)
        if not scores.flags.f_contiguous or len(scores) < 1000 or scores.shape[1] > 16:
            return np.asarray(scores.argmax(axis=1))
        # NumPy would copy them, and then make a call for each short row.
        top, best = scores.max(axis=1), np.zeros(len(scores), np.int8)
        is_behind = np.ones(len(scores), bool)
        for column in scores.T[:-1]:
            is_behind &= column < top
            best += is_behind
        return best.astype(np.intp)
