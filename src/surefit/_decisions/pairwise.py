"""Folds of a square matrix of kernels or distances, in which a row is also a column.

Every fold's model takes all the columns, as the user's new rows will have them.
"""

from typing import Any, NamedTuple

import numpy as np
import sklearn  # whose pipelines load on first use
from sklearn.utils import _safe_indexing, get_tags

from surefit._base.estimator import Estimator
from surefit._types import Array, Floats, Integers


def is_pairwise(model: Any) -> bool:
    return bool(get_tags(model).input_tags.pairwise)


def _columns(X: Any, positions: Integers) -> Any:
    return _safe_indexing(np.asarray(X) if isinstance(X, list) else X, positions, axis=1)


class Square(NamedTuple):
    whole: Any
    positions: Integers  # of the rows at hand

    @classmethod
    def of(cls, X: Any, origin: Integers | None) -> "Square | None":
        """The model itself refuses any other shape."""
        X = np.asarray(X) if isinstance(X, list | tuple) else X
        shape: Any = getattr(X, "shape", ())
        if len(shape) != 2 or shape[0] != shape[1]:
            return None
        return cls(X, np.arange(shape[0]) if origin is None else origin)

    def take(self, rows: Integers) -> "Square":
        return Square(self.whole, self.positions[rows])

    def fit(self, model: Any, X: Any, y: Array, weight: Floats, options: dict[str, Any]) -> Any:
        """The other arguments are for the rows at hand."""
        size = self.whole.shape[0]
        if np.array_equal(self.positions, np.arange(size)):
            return model.fit(X, y, **options)
        if not isinstance(model, Estimator):
            chooser = sklearn.preprocessing.FunctionTransformer(
                _columns, kw_args={"positions": self.positions}
            )
            model.fit(chooser.fit_transform(X), y, **options)
            return sklearn.pipeline.Pipeline([("columns", chooser), ("model", model)])
        # A weight of zero deletes a row from our own models, which can then still be saved.
        places = np.zeros(size, np.intp)
        places[self.positions] = np.arange(len(y))
        spread = {name: np.asarray(v)[places] if np.ndim(v) else v for name, v in options.items()}
        spread["sample_weight"] = np.bincount(self.positions, weight, size)
        return model.fit(self.whole, y[places], **spread)
