"""Locally weighted regression."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from surefit._base.copies import find_copies
from surefit._base.embedding import Embedding
from surefit._base.inputs import Training
from surefit._base.point_model import (
    Outcome,
    PointFit,
    PointRegressor,
    document_parameters,
    targets_of,
    weights_of,
)
from surefit._base.prepared import prepared
from surefit._engines.distances.points import Points
from surefit._engines.distances.scales import moments
from surefit._engines.kernels.local_fits import Neighbourhoods
from surefit._runtime.messages import require_choice, require_number
from surefit._saved import record
from surefit._types import Floats, Integers
from surefit.errors import DataError

_MOST_COLUMNS = 1000
_MOST_HELD_ROWS = 2000
_FIRST_CANDIDATES = 2.0 ** np.arange(3, -4, -1)  # as multiples of the points' spread
_MOST_HALVINGS = 20


@record
class LocalFit(PointFit):
    points: Floats
    y: Floats
    weight: Floats
    degree: int
    bandwidth: float
    candidates: Floats
    errors: Floats

    def is_valid(self) -> bool:
        count = len(self.weight)
        return (
            super().is_valid()
            and self.weight.shape == (count or -1,)
            and self.points.shape == (count, self.embedding.width)
            and self.y.shape == (count, self.outcome.n_targets)
            and not self.embedding.is_sparse
            and 0 < self.bandwidth < np.inf
        )


@dataclass
class _Trial:
    model: Neighbourhoods
    queries: Floats
    y: Floats
    weight: Floats
    own: tuple[Integers, Floats] | None

    def errors(self, bandwidths: Floats) -> Floats:
        residuals = self.model.predict(self.queries, bandwidths, self.own) - self.y[:, None]
        return np.asarray(np.einsum("q,qbt->b", self.weight, residuals**2))


def _search(trials: list[_Trial], spread: float) -> tuple[Floats, Floats]:
    """Bandwidths, widest first, and their errors: a grid, extended and refined at its best."""
    total = sum(trial.weight.sum() for trial in trials)
    found: dict[float, float] = {}

    def best_after(bandwidths: Any) -> float:
        errors = sum(trial.errors(np.array(bandwidths)) for trial in trials) / total
        found.update(zip(bandwidths, np.nan_to_num(errors, nan=np.inf), strict=True))
        return max(h for h in found if found[h] <= min(found.values()) * (1 + 1e-9))

    best = best_after(spread * _FIRST_CANDIDATES)
    # A wiggle finer than the grid looks like noise at every bandwidth in it.
    finest = spread / sum(len(trial.y) for trial in trials) ** (1 / trials[0].queries.shape[1])
    for _ in range(_MOST_HALVINGS):
        if min(found) > min(best / 2, finest) * 1.01:
            best = best_after([min(found) / 2])
    for ratio in (2**0.5, 2**0.25):
        best = best_after([best * ratio, best / ratio])
    candidates = sorted(found, reverse=True)
    return np.array(candidates), np.array([found[h] for h in candidates])


@document_parameters
@dataclass(eq=False, repr=False)
class LocallyWeightedRegression(PointRegressor):
    """At each query, a least-squares plane with the weights `exp(-distance^2 / 2 bandwidth^2)`.

    Parameters
    ----------
    bandwidth : float or "cv", default="cv"
        In the units of the scaled columns.
    degree : {1, 0}, default=1
        0 fits a constant: the Nadaraya-Watson estimate.
    cv : int, splitter or splits, optional
        By default each of up to 2,000 rows is left out in turn; with `groups` or `time`, there are
        five folds.
    {parameters}

    Examples
    --------
    >>> import numpy as np, surefit as sf
    >>> x = np.linspace(0, 6, 200)[:, None]
    >>> sf.LocallyWeightedRegression().fit(x, np.sin(x[:, 0])).predict([[np.pi / 2]]).round(2)
    array([1.])
    """

    bandwidth: Any = "cv"
    _: KW_ONLY
    degree: int = 1
    cv: Any = None

    _fitted_type = LocalFit

    def _trials(
        self, training: Training, points: Floats, y: Floats, weight: Floats
    ) -> list[_Trial]:
        if len(y) < 2:
            raise DataError("There is only one sample to choose a bandwidth by. Give it a number.")
        if self._leaves_one_out(self.cv):
            copies = find_copies(points, y, weight)
            points, y, weight = points[copies.rows], y[copies.rows], copies.weight
            splits: list[Any] = [(None, np.arange(len(y)))]
        else:
            splits = self._splits(training, self.cv, y[:, 0])
        trials, random = [], np.random.default_rng(self._seed())
        for kept, held in splits:
            if len(held) > (most := _MOST_HELD_ROWS // len(splits) + 1):
                held = random.choice(held, most, replace=False)
            own = (held, 1 / copies.observations[held]) if kept is None else None
            kept = slice(None) if kept is None else kept
            model = Neighbourhoods.of(points[kept], y[kept], weight[kept], self.degree)
            trials.append(_Trial(model, points[held], y[held], weight[held], own))
        return trials

    def _learn(self, training: Training) -> LocalFit:
        require_choice("degree", self.degree, (0, 1))
        if self.bandwidth != "cv":
            require_number("bandwidth", self.bandwidth, 1e-150, 1e150)
        _require_few_columns(len(training.sample.table.names))
        embedding, points = Embedding.learn(training, self.standardize, "scaled", dense=True)
        _require_few_columns(embedding.width)
        y, weight = targets_of(training.sample), weights_of(training.sample)
        bandwidth, candidates, errors = self.bandwidth, np.empty(0), np.empty(0)
        if bandwidth == "cv":
            spread = float(np.linalg.norm(moments(points, weight).deviations)) or 1.0
            candidates, errors = _search(self._trials(training, points, y, weight), spread)
            bandwidth = candidates[np.argmax(errors <= errors.min() * (1 + 1e-9))]
        outcome = Outcome(target_names=training.response_names)
        fields = points, y, weight, int(self.degree), float(bandwidth), candidates, errors
        return LocalFit(training.inputs, embedding, outcome, *fields)

    @property
    def bandwidth_(self) -> float:
        """The bandwidth that was given or chosen."""
        return float(self._require_fitted().bandwidth)

    @property
    def cv_errors_(self) -> dict[float, float]:
        """The held-out squared error of each bandwidth that was tried."""
        fit = self._require_fitted()
        return dict(zip(fit.candidates.tolist(), fit.errors.tolist(), strict=True))

    def _means(self, points: Points) -> Floats:
        fit: LocalFit = self._fitted
        model = prepared(fit, lambda: Neighbourhoods.of(fit.points, fit.y, fit.weight, fit.degree))
        return np.asarray(model.predict(points, np.array([float(fit.bandwidth)]))[:, 0])


def _require_few_columns(width: int) -> None:
    if width > _MOST_COLUMNS:
        raise DataError(
            f"There are {width:,} columns, and a local fit takes at most {_MOST_COLUMNS:,}. Use "
            "fewer, or KNeighborsRegressor."
        )
