"""Conformal quantiles of held-out scores. A single split is cross-validation+ with one fold."""

import itertools

import numpy as np

from surefit._saved import record
from surefit._types import Floats, Integers, Mask

_BISECTIONS = 64


@record
class Conformity:
    """The scores of one group, and one class or tail."""

    scores: Floats  # sorted within each fold
    weight: Floats  # of the fold's scores up to and including each
    starts: Integers  # of each fold, and the end
    needed: float  # the weight that the quantile must reach: (n + 1) * level, at unit weights

    @classmethod
    def of(
        cls, scores: Floats, weight: Floats, units: Integers, starts: Integers, level: float
    ) -> "Conformity":
        """Rows come fold by fold. Those of one of `units` are not independent."""
        order = np.concatenate([a + scores[a:b].argsort() for a, b in itertools.pairwise(starts)])
        running = np.concatenate([part.cumsum() for part in np.split(weight[order], starts[1:-1])])
        # The new row brings a whole unit, of the size that a typical bit of weight lies in. So the
        # weights' scale is irrelevant, and equal groups count as one observation each.
        sizes = np.bincount(units, weight)
        total = weight.sum() + np.square(sizes).sum() / weight.sum() if len(weight) else 1.0
        # 0.8 * 20 must be rank 16, however it rounds.
        return cls(scores[order], running, starts, float(level * total * (1 - 1e-12)))

    def is_valid(self) -> bool:
        is_flat = self.scores.ndim == self.starts.ndim == 1 and self.starts.dtype.kind == "i"
        return (
            is_flat
            and self.weight.shape == self.scores.shape
            and len(self.starts) > 1
            and bool(np.all(np.diff(np.r_[0, self.starts, len(self.scores)]) >= 0))
        )

    def _weight_below(self, values: Floats, with_equal: bool) -> Floats:
        """`values` is (fold, row): each fold's scores are compared with its own model's."""
        total = np.zeros(values.shape[1])
        for own, start, end in zip(values, self.starts[:-1], self.starts[1:], strict=True):
            if end > start:
                count = self.scores[start:end].searchsorted(own, "right" if with_equal else "left")
                total += np.where(count > 0, self.weight[start - 1 + count], 0)
        return total

    @property
    def has_enough(self) -> bool:
        folds = itertools.pairwise(self.starts.tolist())
        return bool(sum(self.weight[end - 1] for start, end in folds if end > start) >= self.needed)

    def admits(self, scores: Floats) -> Mask:
        """Whether each new row's (fold, row) scores are within the quantile."""
        return self._weight_below(scores, with_equal=False) < self.needed

    def limit(self, centres: Floats, scales: Floats) -> Floats:
        """For each new row, the quantile of `centre + scale * score` over the held-out rows."""
        if not self.has_enough:
            return np.full(centres.shape[1], np.inf)
        if len(centres) == 1:
            quantile = self.scores[self.weight.searchsorted(self.needed)]
            return np.asarray(centres[0] + scales[0] * quantile)
        # Bisection never forms the table of every new row against every held-out row.
        low = (centres + scales * self.scores.min()).min(axis=0)
        high: Floats = (centres + scales * self.scores.max()).max(axis=0)
        for _ in range(_BISECTIONS):
            middle = low / 2 + high / 2
            reaches = self._weight_below((middle - centres) / scales, True) >= self.needed
            low, high = np.where(reaches, low, middle), np.where(reaches, middle, high)
        return high
