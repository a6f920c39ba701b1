"""The rows fill so many dimensions that the nearest are hardly nearer than the rest.

What counts is the intrinsic dimension, which is Levina and Bickel's estimate here: a thousand
columns that trace a curve have one.
"""

from collections.abc import Iterator
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.pipeline import make_pipeline

from surefit._checks.context import Context
from surefit._checks.distances._kinds import is_local, metric_of
from surefit._checks.finding import Finding, Skip, graded, spelled
from surefit._checks.points import cloud
from surefit._checks.remedies import recast
from surefit._checks.trying import changed, tried
from surefit._engines.distances.index import Index
from surefit._linear.estimators.logistic import LogisticRegression
from surefit._linear.estimators.shrinkage import Ridge
from surefit._types import Floats
from surefit._unsupervised.pca import PCA
from surefit.plot._axes import label_axes

_LEAST_DIMENSION = 10
# The distance to a neighbour over that to a typical row. A search has no loss to consult.
_LEAST_RATIO, _LEAST_SEARCH_RATIO = 0.5, 0.65
_LEAST_GAIN = 0.1
_N_POINTS, _N_QUERIES, _N_NEAREST, _N_TYPICAL = 1000, 100, 10, 15
_N_COMPONENTS = 8
_SCREENING_ALPHA = 0.03


class _Spread(NamedTuple):
    dimension: float
    nearest: Floats  # the distances to neighbours, as they would be among all training rows
    typical: Floats

    @property
    def ratio(self) -> float:
        return float(np.median(self.nearest) / np.median(self.typical))


def applies(context: Context) -> bool:
    return is_local(context.model) and context.model._fitted.embedding.width >= _LEAST_DIMENSION


def _spread(context: Context) -> _Spread:
    points = context.shared(cloud).thinned(_N_POINTS, context).points
    metric = metric_of(context.model)
    if (count := points.shape[0]) < 3 * _N_NEAREST:
        raise Skip(f"it needs {3 * _N_NEAREST} rows.")
    rows, power = context.rng().permutation(count), 0.5 if metric == "cosine" else 1
    queries = np.sort(rows[: min(_N_QUERIES, count - _N_TYPICAL)])
    others = np.sort(rows[-_N_TYPICAL:])
    near = Index(points, metric).nearest_others(queries, points[queries], _N_NEAREST)[0] ** power
    typical = Index(points[others], metric).nearest(points[queries], _N_TYPICAL)[0] ** power
    if (is_apart := near[:, 0] > 0).mean() < 0.5:  # most rows have copies
        return _Spread(0.0, near[:, 0], typical.ravel())
    dimension = 1 / np.log(near[is_apart, -1:] / near[is_apart, :-1]).mean()
    crowding = (count / context.model._fitted.inputs.n_rows) ** (1 / dimension)
    return _Spread(float(dimension), near[:, 4] * crowding, typical.ravel())


def _draw(spread: _Spread, ax: Any) -> None:
    bins = np.linspace(0, np.quantile(spread.typical, 0.995), 50)
    ax.hist(spread.nearest, bins, density=True, alpha=0.6, label="to the fifth nearest row")
    ax.hist(spread.typical, bins, density=True, alpha=0.6, label="to any row")
    ax.legend()
    label_axes(ax, "distance", "density")


def _projected(model: Any) -> Any:
    plain = clone(model).set_params(formula=None, weights=None, standardize=False)
    return make_pipeline(
        recast(PCA, model, n_components=_N_COMPONENTS, standardize=model.standardize), plain
    )


def _mend(context: Context) -> dict[str, Any] | None:
    """The finding's remedy, and what it gains; None if the model suffers no harm."""
    model = context.model
    kind = LogisticRegression if is_classifier(model) else Ridge
    rival = recast(kind, model, alpha=_SCREENING_ALPHA if is_classifier(model) else "cv")
    if not (gain := tried(context, rival)).reaches(_LEAST_GAIN):
        return None
    if isinstance(getattr(model, "gamma", None), Real):
        arguments = {"gamma": "scale"}
        wider = tried(context, changed(model, arguments))
        if wider.after.mean <= gain.after.mean + gain.error / 4:
            words = f"Pass {spelled(arguments)}."
            return {"gain": wider, "by": "A wider kernel", "remedy": words, "arguments": arguments}
    words = f"Use sf.{kind.__name__}(alpha='cv'), or choose fewer columns with formula=."
    rebuild = partial(recast, kind, alpha="cv")
    return {"gain": gain, "by": "A linear model", "remedy": words, "rebuild": rebuild}


def run(context: Context) -> Iterator[Finding]:
    spread, least = _spread(context), _LEAST_RATIO if context.is_supervised else _LEAST_SEARCH_RATIO
    if not (spread.dimension >= _LEAST_DIMENSION and spread.ratio >= least):
        return
    message = (
        f"The rows fill about {spread.dimension:.0f} dimensions, so a row's fifth neighbour "
        f"is {spread.ratio:.0%} as far from it as a typical row is."
    )
    remedy = f"If fewer directions matter, search the scores of sf.PCA({_N_COMPONENTS}) instead."
    mend: Any = {"remedy": remedy, "rebuild": _projected}
    severity = graded(0, 1)
    if context.is_supervised:
        if (mend := _mend(context)) is None:
            return
        gain = mend.pop("gain")
        message = f"{message} {mend.pop('by')} lowers {gain}."
        severity = graded(gain.share, 0.15, 0.4)
    yield Finding(
        "distance_concentration", severity, (), spread.dimension, message,
        breaks="predictions", draw=partial(_draw, spread), **mend,
    )  # fmt: skip
