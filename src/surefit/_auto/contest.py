"""Fitting every candidate to the same folds, within the time budget."""

import re
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from surefit._auto.candidates import ADDITIVE, BASELINE, BOOSTING, Candidate
from surefit._auto.clock import Clock
from surefit._auto.folds import has_one_time, n_outputs, thinned
from surefit._auto.predictor import Predictor, fit_predictor
from surefit._auto.terms import Pair, pair_of
from surefit._base.splits import Split
from surefit._checks.context import MOST_ROWS
from surefit._decisions.models import without
from surefit._decisions.rows import Rows
from surefit._types import Floats, Integers
from surefit.errors import SurefitError

_MOST_PAIRS = 10
_ROWS_A_PAIR = 300  # for each output
_MOST_CELLS_TO_RETUNE = 30_000  # with more, the first fold's penalty serves the later fits
_MOST_ROWS_FOR_FIVE_FOLDS, _MOST_TUNING_ROWS = 2_000, 25_000
# Rows times alpha, for a prior with a standard deviation near 6 on a standardised log-odds.
_LEAST_RIDGE, _LEAST_LASSO = 0.03, 0.2
_PILOT_ROWS, _PILOT_GROWTH = 1_000, 4
_FOLD_SHARE, _CHOOSING_SHARE = 0.25, 0.55  # of a budget: for one fold, and for all
_LATE_SHARE = 0.6  # past this, no further candidate is started
_SHAPES = ("nonlinearity", "interaction")
_ALWAYS = (BASELINE, "linear")


def rescaled_alpha(model: Any, n_rows: int, n_new_rows: int) -> float:
    """The best ridge penalty falls as 1 / rows, and the best lasso as the root of that."""
    alpha = model.alpha_ if model.alpha == "cv" else model.alpha
    return float(alpha * (n_rows / n_new_rows) ** (1 - model.l1_ratio / 2))


def _tunes_itself(model: Any) -> bool:
    return hasattr(model, "l1_ratio") and model.alpha == "cv"


def _least_alpha(model: Any, rows: Rows) -> float:
    """Folds of nearly separable classes may hold no error, and so cannot punish confidence."""
    if rows.classes is None or model.text:  # TF-IDF is not standardised
        return 0.0
    return float(np.interp(model.l1_ratio, [0, 1], [_LEAST_RIDGE, _LEAST_LASSO])) / len(rows)


def _without_time(rows: Rows, model: Any) -> tuple[Rows, Any]:
    """Rows of a single time cannot be split by it, so a model tunes itself on random folds."""
    model = model.set_params(time=None) if "time" in model.get_params() else model
    X = rows.given.X if model.formula else without(rows.given.X, [str(rows.time)])
    return replace(rows, time=None, given=rows.given._replace(X=X)), model


@dataclass
class Entry:
    candidate: Candidate
    predicted: list[Floats] = field(default_factory=list)  # for each fold
    fits: list[Predictor] = field(default_factory=list)  # of a large table, only the first fold's
    tuned: tuple[Any, int] | None = None  # a model whose penalty serves again, and its rows
    seconds_a_row: float = 0.0


class Contest:
    def __init__(self, candidates: list[Candidate], rows: Rows, clock: Clock) -> None:
        self.rows, self._clock = rows, clock
        self.entries = {candidate.name: Entry(candidate) for candidate in candidates}
        self.failures: dict[str, SurefitError] = {}
        self.splits: list[Split] = []  # as they were run
        self._pairs: list[list[Pair]] = []

    @property
    def held(self) -> Integers:
        return np.concatenate([split.held_out for split in self.splits])

    def _penalised(self, entry: Entry, model: Any, rows: Rows) -> Any:
        """Tuning costs many fits, so a large table lends it only some rows, once."""
        if entry.tuned is None and len(rows) > 2 * _MOST_TUNING_ROWS:
            some = rows.take(thinned(np.arange(len(rows)), _MOST_TUNING_ROWS, rows))
            with suppress(SurefitError):  # such as a spline of a column that is constant in them
                entry.tuned = some.fit(model.set_params(cv=3)), len(some)
        if entry.tuned is not None:
            return model.set_params(alpha=rescaled_alpha(*entry.tuned, len(rows)), cv=None)
        return model.set_params(
            cv=5 if len(rows) * n_outputs(rows) <= _MOST_ROWS_FOR_FIVE_FOLDS else 3
        )

    def _fit(self, entry: Entry, rows: Rows, pairs: list[Pair]) -> Predictor:
        start, model = self._clock.spent, entry.candidate.build(rows, pairs)
        if has_one_time(rows):
            rows, model = _without_time(rows, model)
        model = self._penalised(entry, model, rows) if _tunes_itself(model) else model
        fitted = fit_predictor(rows, model, entry.candidate.trend)
        own = fitted.model
        if _tunes_itself(own) and own.alpha_ < (least := _least_alpha(own, rows)):
            fitted = fit_predictor(rows, model.set_params(alpha=least, cv=None))
            entry.tuned = fitted.model, len(rows)
        elif _tunes_itself(own) and len(rows) * own.coef_.size > _MOST_CELLS_TO_RETUNE:
            entry.tuned = own, len(rows)
        entry.seconds_a_row = (self._clock.spent - start) / len(rows)
        return fitted

    def refit(self, name: str, positions: Integers) -> Predictor:
        """With the interactions that most folds found."""
        votes = Counter(pair for pairs in self._pairs for pair in pairs)
        pairs = [pair for pair, _ in votes.most_common(max(map(len, self._pairs)))]
        rows = self.rows if len(positions) == len(self.rows) else self.rows.take(positions)
        entry = self.entries[name]
        if entry.tuned and len(rows) * entry.tuned[0].coef_.size <= _MOST_CELLS_TO_RETUNE:
            entry.tuned = None  # the least penalty served the folds, but more rows may want more
        return self._fit(entry, rows, pairs)

    def misses_a_shape(self, name: str) -> bool:
        """Whether its first fold's checks find a curve or an interaction that matters."""
        if self._is_late():
            return False
        with warnings.catch_warnings(action="ignore"):
            found = self.entries[name].fits[0].check(self.rows.take(self.splits[0].training), 0)
        return any(own.code in _SHAPES and own.severity != "low" for own in found)

    def _find_pairs(self, model: Any, rows: Rows) -> list[Pair]:
        count = int(np.clip(len(rows) // (_ROWS_A_PAIR * n_outputs(rows) ** 1.5), 1, _MOST_PAIRS))
        terms = (term for term in model.interactions(count) if not re.search(r"[^:]`[^:]", term))
        return list(filter(None, map(pair_of, terms)))  # no formula can quote a back-quote

    def _is_late(self) -> bool:
        return self._clock.spent > _LATE_SHARE * self._clock.budget

    def _run_fold(self, split: Split, is_first: bool = False) -> None:
        """Boosting goes early, as the additive model takes this fold's interactions from it."""
        training, held = self.rows.take(split.training), self.rows.take(split.held_out)
        pairs: list[Pair] = []
        for name in sorted(self.entries, key=lambda name: name not in (*_ALWAYS, BOOSTING)):
            entry = self.entries[name]
            try:
                if is_first and name not in _ALWAYS and self._is_late():
                    raise SurefitError("The time budget left no room for it.")
                with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                    fitted = self._fit(entry, training, pairs)
                    entry.predicted.append(fitted.predict(held.given))
                    if name == BOOSTING and ADDITIVE in self.entries:
                        pairs = self._find_pairs(fitted.model, training)
            except SurefitError as error:
                self.failures[name] = error
                del self.entries[name]
            else:
                entry.fits += [fitted] * (not entry.fits or len(self.rows) <= MOST_ROWS)
        self.splits.append(split)
        self._pairs.append(pairs)

    def _forget(self) -> None:
        self.entries = {name: Entry(entry.candidate) for name, entry in self.entries.items()}
        self.splits, self._pairs = [], []

    def _first_fold(self, split: Split) -> float:
        """Under a budget, on more and more rows while there is time. Gives its seconds."""
        clock, whole = self._clock, len(split.training)
        size = whole if np.isinf(clock.budget) or whole < 2 * _PILOT_ROWS else _PILOT_ROWS
        before, least = dict(self.entries), size
        while True:
            start = clock.spent
            held = thinned(split.held_out, max(size, 5 * _PILOT_ROWS), self.rows)
            self._run_fold(Split(thinned(split.training, size, self.rows), held), size == least)
            seconds = clock.spent - start
            allowed = min(_FOLD_SHARE * clock.budget, _CHOOSING_SHARE * clock.budget - clock.spent)
            larger = min(whole, size * _PILOT_GROWTH, size * allowed / max(seconds, 1e-9))
            if size == whole or larger < min(1.5 * size, whole):
                return seconds
            size, self.entries, self.failures = int(larger), before, {}
            self._forget()

    def run(self, splits: list[Split]) -> None:
        clock = self._clock
        clock.say(f"Comparing {', '.join(self.entries)}: fold 1 of {len(splits)}")
        seconds = self._first_fold(splits[0])
        is_whole = len(self.splits[0].training) == len(splits[0].training)
        for number, split in enumerate(splits[1:] if is_whole else [], 2):
            needed = seconds * len(split.training) / len(self.splits[-1].training)
            if clock.spent + needed > _CHOOSING_SHARE * clock.budget:
                break
            clock.say(f"Comparing: fold {number} of {len(splits)}")
            start = clock.spent
            self._run_fold(split)
            seconds = clock.spent - start
        if BASELINE not in self.entries or (len(self.entries) == 1 and self.failures):
            raise self.failures.get(BASELINE) or next(iter(self.failures.values()))
