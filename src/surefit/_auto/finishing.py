"""After the choice: a score on untouched rows, intervals or sets, the final fit and its checks."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from surefit._auto.candidates import Brief
from surefit._auto.clock import Clock
from surefit._auto.contest import Contest
from surefit._auto.folds import Folds, thinned
from surefit._auto.judging import Judge
from surefit._auto.predictor import Blend, Predictor
from surefit._auto.regions import Regions, learn_intervals, learn_sets
from surefit._auto.story import HeldOutRows, Score
from surefit._auto.target import is_whole
from surefit._base.splits import Split
from surefit._checks.finding import Finding, spelled
from surefit._checks.findings import Findings
from surefit._decisions.evaluation import estimate_with_limits
from surefit._decisions.measures import COVERAGE, Predictions, measures_for, no_skill
from surefit._decisions.rows import Rows
from surefit._runtime.messages import counted
from surefit._types import Floats, Integers
from surefit.families import Family

_LEVEL = 0.95
_MOST_KEPT_ROWS = 20_000  # of each kind of held-out prediction
_CHECKED_ROWS = 30_000  # the checks cost about as much as a fit to this many
_LEAST_GROWTH = 1.5  # in rows, for another fit to be worth its time
_MARGIN = 1.3  # on a forecast of a fit's seconds


@dataclass
class Finisher:
    contest: Contest
    judge: Judge
    folds: Folds
    clock: Clock
    family: Family | None
    level: float
    class_factors: Floats | None  # from class_weight
    _notes: list[str] = field(default_factory=list)
    _tested: Blend | None = None  # which predicted the rows that were kept back

    def _affordable_rows(self, name: str, share: float) -> float:
        members = self.judge.results[name].shares
        cost = sum(self.contest.entries[member].seconds_a_row for member in members)
        return share * self.clock.left / (max(cost, 1e-12) * _MARGIN)

    def _fitted(self, name: str, positions: Integers | None) -> Predictor:
        """Without `positions`, it is the first fold's."""
        first = self.contest.entries[name].fits[0]
        fitted = first if positions is None else self.contest.refit(name, positions)
        return replace(fitted, correction=self.judge.results[name].correction)

    def _blend(self, name: str, positions: Integers | None) -> Blend:
        shares = self.judge.results[name].shares
        return Blend(tuple(self._fitted(own, positions) for own in shares), (*shares.values(),))

    def regions(self, predicted: Floats, positions: Integers) -> Regions:
        rows = self.contest.rows
        units = positions if rows.clusters is None else rows.clusters[positions]
        held = (rows.y[positions], rows.weight[positions], units)
        if self.family is None:
            return learn_sets(predicted, *held, self.level)
        are_counts = self.family.support[0] == 0 and self.family.closed and is_whole(rows.y)
        return learn_intervals(predicted, *held, self.level, self.family, are_counts)

    def _predictions(self, predicted: Floats, rows: Rows, regions: Regions | None) -> Predictions:
        if self.family is not None:
            found = dict.fromkeys(("mean", "median", "quantile"), predicted)
        else:
            factors = 1.0 if self.class_factors is None else self.class_factors
            best = (predicted * factors).argmax(axis=1)
            found = {"best": best, "chances": predicted, "score": predicted[:, -1]}
        if regions is None:
            return found
        if self.family is None:
            return found | {"covered": regions.sets(predicted)[np.arange(len(rows)), rows.y]}
        low, high = regions.intervals(predicted, self.family).T
        return found | {"covered": (low <= rows.y) & (rows.y <= high)}

    def _scores(
        self, model: Any, rows: Rows, predicted: Floats, regions: Regions | None
    ) -> tuple[Score, ...]:
        own, constant = self._predictions(predicted, rows, regions), no_skill(model, rows)
        constant["covered"] = np.full(len(rows), self.level)
        measures = measures_for([model], rows) | ({} if regions is None else {"coverage": COVERAGE})
        can_rank = rows.classes is None or len(np.unique(rows.y)) > 1
        scores = []
        for name, measure in measures.items():
            if can_rank or measure.needs != "score":
                value, lower, upper = map(float, estimate_with_limits(measure, rows, own, _LEVEL))
                scores.append(
                    Score(name, value, lower, upper, float(measure.of(rows, constant)[0]))
                )
        return tuple(scores)

    def test(self, name: str) -> tuple[tuple[Score, ...], Floats]:
        """The scores, and the predictions of the rows that were kept back."""
        contest, (training, test) = self.contest, self.folds.final
        chosen_on = self.judge.results[name].predicted
        model = self._blend(name, None).members[0].model  # which says what metrics suit
        if not len(test):
            self._notes.append(
                "There were too few rows, groups or times to keep any back, so the final score "
                "comes from the folds that chose the model, and may flatter it."
            )
            scores = self._scores(model, contest.rows.take(contest.held), chosen_on, None)
            return scores, chosen_on[:0]
        self.clock.say(f"Scoring {name} on {counted(len(test), 'row')} that were kept back")
        rows = contest.rows.take(test)
        with warnings.catch_warnings(action="ignore"):
            is_stale = len(contest.splits) > 1 or rows.time is not None
            is_refitted = is_stale and self._affordable_rows(name, 0.3) >= len(training)
            self._tested = self._blend(name, training if is_refitted else None)
            predicted = self._tested.predict(rows.given)
        regions = self.regions(chosen_on, contest.held)
        return self._scores(model, rows, predicted, regions), predicted

    def final(self, name: str, share: float) -> Blend:
        """Fitted to all rows, or to as many as this share of the time left allows."""
        contest, n_rows = self.contest, len(self.contest.rows)
        fitted, size = self._blend(name, None), len(contest.splits[0].training)
        reserve = 0.0 if np.isinf(self.clock.budget) else (1 - share) * self.clock.left
        # A small fit's cost is mostly fixed, so a larger one may show time for more.
        while size < n_rows and self.clock.left > 0:
            affordable = min(self._affordable_rows(name, 1 - reserve / self.clock.left), n_rows)
            if affordable < min(_LEAST_GROWTH * size, n_rows):
                break
            positions = thinned(np.arange(n_rows), int(affordable), contest.rows)
            self.clock.say(f"Fitting {name} to {counted(len(positions), 'row')}")
            fitted, size = self._blend(name, positions), len(positions)
        if size < n_rows:
            self._notes.append(f"The time budget held {name} to {size:,} of the {n_rows:,} rows.")
        return fitted

    def _fold_fits(self, name: str) -> list[tuple[Split, Any]]:
        """Of the heavier member. They spare the checks from making folds of their own."""
        contest, member = self.contest, next(iter(self.judge.results[name].shares))
        found = list(zip(contest.splits, contest.entries[member].fits, strict=False))
        if self._tested is not None:
            found.append((self.folds.final, self._tested.members[0]))
        return [(split, fitted.model) for split, fitted in found]

    def findings(self, name: str, chosen: Blend, brief: Brief) -> Findings:
        rows, (fitted, *lighter) = self.contest.rows, chosen.members
        if self._affordable_rows(name, 1) < min(_CHECKED_ROWS, 3 * len(rows)):
            self._notes.append("The time budget left no room for the checks. Run surefit.check.")
            return Findings(type(fitted.model).__name__, (), (), {})
        self.clock.say("Checking its assumptions")
        own = fitted.check(rows, brief.seed, self._fold_fits(name))
        found, skipped = list(own), own.skipped
        # The blend is there to mend what the lighter member misses, but a leak spoils it all.
        for other in lighter if self._affordable_rows(name, 1) >= len(rows) else ():
            leaks = (f for f in other.check(rows, brief.seed) if f.code.endswith("_leakage"))
            found += [leak for leak in leaks if leak.code not in own.codes]
        codes = {finding.code for finding in found}
        return Findings(
            own.subject,
            map(_with_drop, found) if brief.formula is None else found,
            (code for code in own.passed if code not in codes),
            {code: why for code, why in skipped.items() if code not in codes},
        )

    def notes(self, chosen: Blend) -> tuple[str, ...]:
        notes, correction = [], chosen.members[0].correction if len(chosen.members) == 1 else None
        if len(chosen.members) > 1:
            notes.append("The checks are of the heavier member, and of leaks in either.")
        if correction is not None and correction.map is not None:
            notes.append(
                f"Its probabilities are calibrated ({correction.map.method}), which helped."
            )
        elif correction is not None:
            notes.append(
                f"Its predictions are multiplied by {correction.factor:.3f}, which brings their "
                "total on held-out rows to the actual one."
            )
        if (n_run := len(self.contest.splits)) < (n_planned := len(self.folds.choosing)):
            notes.append(f"The time budget allowed {n_run} of the {n_planned} folds.")
        if (size := len(self.contest.splits[0].training)) < len(self.folds.choosing[0].training):
            notes.append(f"To keep to the time budget, models were compared on {size:,} rows.")
        return (*notes, *self._notes)


def _with_drop(finding: Finding) -> Finding:
    """The remedy's formula is one candidate's, and would bind all the others."""
    if finding.code != "target_leakage" or "formula" not in finding.arguments:
        return finding
    names = finding.columns
    how = f"drop={names[0]!r}" if len(names) == 1 else "drop="
    return replace(finding, remedy=finding.remedy.replace(spelled(finding.arguments), how))


def held_out_rows(
    parts: tuple[Floats, Floats], positions: tuple[Integers, Integers], origin: Integers | None
) -> HeldOutRows:
    """From the folds, and then from the rows that were kept back."""
    steps = [-(-len(own) // _MOST_KEPT_ROWS) or 1 for own in positions]
    kept = [own[::step] for own, step in zip(positions, steps, strict=True)]
    predicted = np.concatenate([own[::step] for own, step in zip(parts, steps, strict=True)])
    every = np.concatenate(kept)
    return HeldOutRows(every if origin is None else origin[every], len(kept[1]), predicted)
