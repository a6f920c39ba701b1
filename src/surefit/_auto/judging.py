"""From the candidates' held-out predictions to a choice, and its reason."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.special

from surefit._auto.candidates import ADDITIVE, BASELINE
from surefit._auto.contest import Contest
from surefit._auto.predictor import Correction, blended
from surefit._auto.story import Gap, Selection, Standing
from surefit._auto.telling import worse_by
from surefit._decisions.measures import log_losses
from surefit._types import Floats, Integers
from surefit.errors import SurefitError
from surefit.families import Family
from surefit.metrics._amounts import unit_deviances

_LEVEL = 0.95
_AFFORDABLE = 0.01  # a share of the loss that is given up for readability, unless it is proven
_LEAST_ROWS_TO_CORRECT = 50
_LEAST_ERRORS = 5  # with fewer, more confidence would look better than it is
_CORRECTION_FOLDS = 3
_LEAST_IMBALANCE = 0.01
_LEAST_ROWS_TO_BLEND, _MOST_BLENDED_CELLS = 500, 100_000
_LEAST_BLEND_GAIN = 0.01
_BLEND_SHARES = (0.8, 0.65, 0.5, 0.35, 0.2)


class Difference(NamedTuple):
    mean: float
    error: float
    lower: float
    upper: float


@dataclass
class Result:
    predicted: Floats  # after any correction, learnt from other rows
    losses: Floats
    description: str
    is_readable: bool
    shares: dict[str, float]  # of the candidates that it is made of, the heaviest first
    correction: Correction | None = None


class Judge:
    """Sets models against each other row by row, on the rows that the folds held out."""

    def __init__(self, contest: Contest, family: Family | None) -> None:
        rows, held = contest.rows, contest.held
        self._contest, self._family = contest, family
        self._y, self._weight = rows.y[held], rows.weight[held]
        units = held if rows.clusters is None else rows.clusters[held]
        self._units: Integers = np.unique(units, return_inverse=True)[1]
        sizes = [len(split.held_out) for split in contest.splits]
        self._folds = np.repeat(np.arange(len(sizes)), sizes)
        self._skipped = {
            name: re.sub(r"[;,] first at row \d+", "", str(error))  # which counts a fold's rows
            for name, error in contest.failures.items()
        }
        self.results: dict[str, Result] = {}
        for name, entry in contest.entries.items():
            predicted = np.concatenate(entry.predicted)
            if np.isfinite(losses := self._losses(predicted)).all():
                own = entry.candidate
                self.results[name] = Result(
                    predicted, losses, own.description, own.is_readable, {name: 1.0}
                )
                if name != BASELINE and len(held) >= _LEAST_ROWS_TO_CORRECT:
                    self._correct(self.results[name])
            else:
                self._skipped[name] = "Its loss on some held-out rows was not finite."
        if not self.results:
            raise SurefitError("No model has a finite loss. Check the response for huge values.")
        if len(held) >= _LEAST_ROWS_TO_BLEND:
            self._blend()

    def _losses(self, predicted: Floats, rows: slice = slice(None)) -> Floats:
        if self._family is None:
            return np.asarray(log_losses(self._y[rows], predicted))
        if not self._family.allows(predicted).all():
            return np.full(len(predicted), np.nan)
        with np.errstate(all="ignore"):
            return unit_deviances(self._family, self._y[rows], predicted)

    def _mean(self, values: Floats) -> float:
        return float(np.average(values, weights=self._weight))

    def difference(self, first: Floats, second: Floats) -> Difference:
        """The error is the larger of those between rows (or groups), and between folds."""
        mean = self._mean(first - second)
        influence = (first - second - mean) * self._weight / self._weight.sum()
        totals = [np.bincount(units, influence) for units in (self._units, self._folds)]
        errors = [
            scipy.linalg.norm(own) * (len(own) / (len(own) - 1)) ** 0.5
            for own in totals
            if len(own) > 1
        ]
        error = float(max(errors, default=np.inf))
        reach = error * float(scipy.special.stdtrit(max(self._units.max(), 1), (1 + _LEVEL) / 2))
        return Difference(mean, error, mean - reach, mean + reach)

    def _correct(self, result: Result) -> None:
        """Kept if it lowers the loss on other rows than its own, or mends a biased total."""
        y, weight, predicted = self._y, self._weight, result.predicted
        if self._family is None and np.count_nonzero(predicted.argmax(axis=1) != y) < _LEAST_ERRORS:
            return
        if self._family is not None:
            if self._family.link.name != "log":
                return
            bias = self.difference(y, predicted)
            is_large = abs(bias.mean) > _LEAST_IMBALANCE * self._mean(y)
            if bias.lower <= 0 <= bias.upper or not is_large or self._contest.rows.time:
                return
        corrected, parts = np.empty_like(predicted), self._units % _CORRECTION_FOLDS
        for own in (parts == part for part in np.unique(parts)):
            if own.all():
                return
            others = Correction.learn(predicted[~own], y[~own], weight[~own])
            corrected[own] = others.apply(predicted[own])
        losses = self._losses(corrected)
        gain = self.difference(result.losses, losses)
        if gain.mean > (gain.error if self._family is None else -gain.error):
            result.predicted, result.losses = corrected, losses
            result.correction = Correction.learn(predicted, y, weight)

    def _blend(self) -> None:
        """The best model averaged with one other, if that is clearly better than it alone."""
        best = min(self.results, key=self._loss)
        others = self.results.keys() - {best, BASELINE}
        if self.results[best].is_readable:  # two readable models are not worth an unreadable one
            others = {name for name in others if not self.results[name].is_readable}
        if best == BASELINE or not others:
            return

        def predicted(shares: dict[str, float], rows: slice = slice(None)) -> Floats:
            return blended([self.results[n].predicted[rows] for n in shares], [*shares.values()])

        some = slice(None, None, self.results[best].predicted.size // _MOST_BLENDED_CELLS + 1)
        shares = min(
            ({best: own, other: 1 - own} for other in sorted(others) for own in _BLEND_SHARES),
            key=lambda own: self._weight[some] @ self._losses(predicted(own, some), some),
        )
        shares = dict(sorted(shares.items(), key=lambda item: -item[1]))
        losses = self._losses(together := predicted(shares))
        gain = self.difference(self.results[best].losses, losses)
        if gain.mean > max(gain.error, _LEAST_BLEND_GAIN * self._loss(best)):
            parts = (f"{self.results[n].description} ({share:.0%})" for n, share in shares.items())
            said = f"a blend of {' and '.join(parts)}"
            self.results["blend"] = Result(together, losses, said, False, shares)

    def _gap(self, name: str, other: str) -> Difference:
        return self.difference(self.results[name].losses, self.results[other].losses)

    def _loss(self, name: str) -> float:
        return self._mean(self.results[name].losses)

    def _is_within_noise(self, name: str, best: str) -> bool:
        gap = self._gap(name, best)
        return gap.lower <= 0 and gap.mean <= max(gap.error, _AFFORDABLE * self._loss(best))

    def _simplest(self, readable: list[str], best: str) -> str | None:
        """A straight model that the checks would send back for curves gives way to them."""
        near = [name for name in readable if self._is_within_noise(name, best)]
        is_outdone = ADDITIVE in near[1:] and self._loss(ADDITIVE) < self._loss(near[0])
        if is_outdone and self._contest.misses_a_shape(near[0]):
            return ADDITIVE
        return next(iter(near), None)

    def _standing(self, name: str, best: str) -> Standing:
        gap, own = self._gap(name, best), self.results[name]
        limits = (0.0, 0.0) if name == best else (gap.lower, gap.upper)
        return Standing(name, self._loss(name), gap.mean, *limits, own.is_readable, own.description)

    def _reason(self, choice: str, best: str, readable: str | None, is_forced: bool) -> str:
        if choice == BASELINE:
            return "No model predicted the held-out rows better than a constant."
        if choice == best:
            if readable in (None, choice):
                return "It had the lowest loss" + (", and it can be read." if readable else ".")
            gap = self._gap(str(readable), best)
            cost = worse_by(gap.mean, gap.lower, gap.upper, self._loss(best))
            doubt = " That may be chance, but it is too much to risk." * (gap.lower <= 0)
            return f"It had the lowest loss, and the readable model's is {cost}.{doubt}"
        gap = self._gap(choice, best)
        cost = worse_by(gap.mean, gap.lower, gap.upper, self._loss(best))
        if is_forced:
            return f"A readable model was required. Against {best}, its loss is {cost}."
        return f"It is the simplest within noise of the best. Against {best}, its loss is {cost}."

    def _doubt(self, choice: str) -> str:
        if choice == BASELINE or BASELINE not in self.results:
            return ""
        is_clear = self._gap(choice, BASELINE).upper < 0
        return "" if is_clear else " It is not clearly better than a constant."

    def select(self, metric: str, must_be_readable: bool) -> Selection:
        readables = [name for name in self.results if self.results[name].is_readable]
        opaque = [name for name in self.results if name not in (*readables, BASELINE)]
        best = min(self.results, key=self._loss)
        if must_be_readable and not readables:
            raise SurefitError(f"No readable model could be fitted. {self._skipped['linear']}")
        fitting = None if best == BASELINE else self._simplest(readables, best)
        readable = fitting
        if readables and fitting is None:
            readable = self._simplest(readables, min(readables, key=self._loss))
        choice = readable if readable and (fitting or must_be_readable) else best
        gap = None
        if readable and opaque:
            ceiling = min(opaque, key=self._loss)
            mean, _, lower, upper = self._gap(readable, ceiling)
            gap = Gap(readable, ceiling, mean, lower, upper, self._loss(ceiling))
        return Selection(
            metric,
            tuple(self._standing(name, best) for name in sorted(self.results, key=self._loss)),
            self._skipped,
            choice,
            tuple(self.results[choice].shares),
            self._reason(choice, best, readable, fitting is None) + self._doubt(choice),
            readable,
            gap,
            len(self._contest.splits),
            len(self._y),
        )
