"""scikit-learn's standard metrics, with our checks on their input and no made-up values."""

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import sklearn.metrics
from sklearn.exceptions import UndefinedMetricWarning

from surefit._types import Array
from surefit.errors import DataError
from surefit.metrics._inputs import read, read_numbers

Flaw = Callable[[Array, Array], str | None]  # why a metric of these vectors is undefined


def _no_flaw(y: Array, predicted: Array) -> None:
    return None


def _constant_y(y: Array, predicted: Array) -> str | None:
    return f"y holds only {y.tolist()[0]!r}" if (y == y[0]).all() else None


def _either_constant(y: Array, predicted: Array) -> str | None:
    is_constant = (predicted == predicted[0]).all()
    return "the predictions are all the same" if is_constant else _constant_y(y, predicted)


def _zero_y(y: Array, predicted: Array) -> str | None:
    return None if y.all() else "y holds 0"


def _read_labels(y: Any, predicted: Any, sample_weight: Any) -> tuple[Array, Array, Array]:
    index = predicted.index if isinstance(predicted, pd.Series | pd.DataFrame) else None
    positions = np.arange(len(predicted))
    _, rows, weight = read(
        y, positions if index is None else pd.Series(positions, index), sample_weight
    )
    y, predicted = (np.asarray(values)[rows.astype(np.intp)] for values in (y, predicted))
    if pd.isna(predicted).any():
        raise DataError("The predictions hold missing values (NaN). Remove those rows.")
    y, predicted = (np.array(v.tolist()) if v.dtype == object else v for v in (y, predicted))
    return y.ravel(), predicted, weight


def _checked(name: str, reader: Any = _read_labels, flaw: Flaw = _no_flaw) -> Callable[..., Any]:
    signature = inspect.signature(original := getattr(sklearn.metrics, name))

    @functools.wraps(original, assigned=("__name__", "__qualname__"))
    def metric(*arguments: Any, **keywords: Any) -> Any:
        options = signature.bind(*arguments, **keywords).arguments
        vectors = [options.pop(own) for own in list(signature.parameters)[:2]]
        y, predicted, weight = reader(*vectors, sample_weight := options.pop("sample_weight", None))
        if reason := flaw(y, predicted):
            raise DataError(f"{name} is undefined: {reason}.")
        with warnings.catch_warnings(action="error", category=UndefinedMetricWarning):
            try:
                weight = None if sample_weight is None else weight
                return original(y, predicted, sample_weight=weight, **options)
            except UndefinedMetricWarning as warning:
                reason = str(warning).replace(" and being set to 0.0", "")
                raise DataError(f"{name} is undefined: {reason}") from None

    metric.__doc__ = f"As `sklearn.metrics.{name}`, but an undefined value is an error."
    return metric


accuracy_score = _checked("accuracy_score")
balanced_accuracy_score = _checked("balanced_accuracy_score", flaw=_constant_y)
brier_score_loss = _checked("brier_score_loss")
confusion_matrix = _checked("confusion_matrix")
f1_score = _checked("f1_score")
fbeta_score = _checked("fbeta_score")
log_loss = _checked("log_loss")
matthews_corrcoef = _checked("matthews_corrcoef", flaw=_either_constant)
precision_score = _checked("precision_score")
recall_score = _checked("recall_score")

mean_absolute_error = _checked("mean_absolute_error", read_numbers)
mean_absolute_percentage_error = _checked("mean_absolute_percentage_error", read_numbers, _zero_y)
mean_pinball_loss = _checked("mean_pinball_loss", read_numbers)
mean_squared_error = _checked("mean_squared_error", read_numbers)
median_absolute_error = _checked("median_absolute_error", read_numbers)
r2_score = _checked("r2_score", read_numbers, _constant_y)
root_mean_squared_error = _checked("root_mean_squared_error", read_numbers)
