"""The vectors that metrics take, checked and in float64."""

from typing import Any

import numpy as np

from surefit._base.responses import numeric_response
from surefit._base.roles import Arguments, Roles, Vector, read_responses, require_same_index
from surefit._base.sample import read_sample
from surefit._data.columns import as_categories
from surefit._data.sources import open_table
from surefit._runtime.messages import listed, require_choice
from surefit._types import Floats, Mask
from surefit.errors import DataError


def read(y: Any, predicted: Any, sample_weight: Any) -> tuple[Vector, Floats, Floats]:
    """The response, predictions and weights, without the rows of weight zero."""
    values = np.asarray(predicted, np.float64)
    if values.ndim not in (1, 2):
        raise DataError(f"Predictions must have one or two dimensions, not {values.ndim}.")
    if len(values) != len(y):
        raise DataError(f"y has {len(y):,} rows, but there are {len(values):,} predictions.")
    source, given = open_table(np.empty((len(values), 0))), Arguments(None, y, sample_weight)
    index = getattr(predicted, "index", None)
    source.index = index if hasattr(index, "equals") else None
    require_same_index(source, given)
    responses, _ = read_responses(source, (), y, False, False)
    if len(responses) != 1:
        raise DataError(f"y must be one column, not {len(responses)}.")
    roles = Roles((), None, None, None)
    sample = read_sample(source, source.read_columns(()), responses, roles, given, False)
    values = values if sample.table.origin is None else values[sample.table.origin]
    if np.isnan(values).any():
        raise DataError("The predictions hold missing values (NaN). Remove those rows.")
    weight = np.ones(len(values)) if sample.weight is None else sample.weight
    return sample.responses[0], values, weight


def read_numbers(y: Any, predicted: Any, sample_weight: Any) -> tuple[Floats, Floats, Floats]:
    response, values, weight = read(y, predicted, sample_weight)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    return numeric_response(response, "Use a metric for classes."), values, weight


def read_binary(
    y: Any, score: Any, sample_weight: Any, pos_label: Any
) -> tuple[Mask, Floats, Floats]:
    """The positive class is `pos_label`, or else the later of the two in sorted order."""
    response, values, weight = read(y, score, sample_weight)
    codes, labels = as_categories(response.column)
    if len(labels) > 2 or values.shape[1:] not in ((), (1,), (2,)):
        raise DataError(
            f"This metric is for two classes and one score a row, but y holds {listed(labels, 4)} "
            f"and the scores have shape {values.shape}."
        )
    ordered: list[Any] = sorted(labels, key=lambda label: (isinstance(label, str), label))
    if len(labels) == 2:
        require_choice("pos_label", pos_label, (None, *labels))
    elif pos_label is None and labels[0] not in (-1, 0, 1):
        raise DataError(f"y holds only the class {labels[0]!r}. The other class is missing.")
    if pos_label is None:
        pos_label = ordered[1] if len(labels) == 2 else 1
    if values.ndim == 2:
        values = values[:, 0 if len(labels) == 2 and pos_label == ordered[0] else -1]
    return np.array([label == pos_label for label in labels])[codes], values, weight
