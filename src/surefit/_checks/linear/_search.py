"""Which terms a linear model lacks: curves, products of columns, or another link.

They compete, and the best is added before the others are tested again. So one fault is named once,
and not also through the terms that are correlated with it.
"""

import contextlib
import math
from typing import NamedTuple

import numpy as np
import scipy.special

from surefit._checks.context import Context
from surefit._checks.finding import LEVEL, Severity, Skip, graded
from surefit._checks.linear import _candidates
from surefit._checks.linear._candidates import Candidate, Screen, features_of
from surefit._checks.linear._dependence import robust_p_value
from surefit._checks.linear._fitted import Fitted, fit_of, is_likelihood_fit
from surefit._checks.linear._links import better_link, has_other_links
from surefit._checks.linear._outliers import outliers
from surefit._checks.linear._working import Working, outputs
from surefit._types import Floats

# The root mean square change in the predictor that matters: in standard deviations of the noise, or
# in log-odds. Under the log link it is a tenth, or 10% of the mean.
_LEAST_SIZE = 0.15
_LOG_LINK_FACTOR = 1.5
_MOST_STEPS = 6
_EASE = 3.0  # a finer curve passes a lower bar, so that a remedy leaves nothing on the borderline
_RIVAL = 0.2  # of the best step's gain


class Step(NamedTuple):
    """A candidate, beyond the model and the steps before it."""

    candidate: Candidate
    working: Working
    basis: Floats  # orthonormal, as (column, row)
    gain: float  # the fall in deviance, less what chance would give
    size: float
    link: str | None = None

    def severity(self) -> Severity:
        """It is low if the model misses little beside what it finds, however small the noise."""
        is_slight = self.gain < 0.005 * self.working.signal
        return "low" if is_slight else graded(self.size, 0.25, 0.5)


class Search(NamedTuple):
    steps: list[Step]
    residuals: Floats  # the first output's Pearson residuals, once the steps are taken


def _least_gain(context: Context, working: Working, noise: float) -> float:
    link, units = context.shared(Fitted).link, noise * working.n
    if link.unitless:
        units = min(
            units, working.weight.sum() / (_LOG_LINK_FACTOR**2 if link.name == "log" else 1)
        )
    return float(_LEAST_SIZE**2 * units)


class _Stepper:
    """Forward selection for one output."""

    def __init__(self, context: Context, working: Working) -> None:
        self.context, self.working, self.residuals = context, working, working.residuals
        self.taken = np.empty((0, len(working.weight)))
        # A Pearson residual is wild where a mean is tiny, but there it barely moves a score.
        self._shares = np.ones(len(working.weight))
        if (family := context.shared(Fitted).family) is None or family.power not in (0, 2):
            self._shares = working.weight / working.repeats * (working.n / working.weight.sum())
        self.noise = float(self._shares @ self.residuals**2) / working.df
        self.least_gain = _least_gain(context, working, self.noise)
        count, n_outputs = len(context.shared(features_of)), len(context.shared(outputs))
        tries = {"curve": count, "product": count * (count - 1) / 2, "link": 1}
        self._levels = {kind: LEVEL / n_outputs / max(n, 1) for kind, n in tries.items()}

    def beyond_model(self, candidate: Candidate) -> Floats:
        columns = candidate.columns
        norms = np.sqrt(columns**2 @ self.working.weight)
        return self.working.beyond_model(columns / np.where(norms > 0, norms, 1)[:, None])

    def test(self, candidate: Candidate, columns: Floats, ease: float = 1) -> Step | None:
        """The step, if it is both significant and large enough to matter."""
        columns = columns - (columns @ self.taken.T) @ self.taken
        sizes, axes = np.linalg.eigh(columns @ columns.T)
        basis = (axes[:, sizes > 1e-9] / np.sqrt(sizes[sizes > 1e-9])).T @ columns
        effects, df = basis @ self.residuals, len(basis)
        left_df = self.working.df - len(self.taken) - df
        if not df or left_df < 2:
            return None
        squares = effects @ effects
        if squares < self.least_gain / ease:
            return None
        rest = self.residuals - effects @ basis
        noise = max(self._shares @ rest**2, 1e-12 * squares) / left_df
        gain, level = float(squares - df * noise), self._levels[candidate.kind] * ease**2
        if (
            gain < self.least_gain / ease
            or scipy.special.fdtrc(df, left_df, squares / df / noise) > level
            or not robust_p_value(self.context, self.working, basis, self.residuals) < 5 * level
        ):
            return None
        return Step(
            candidate, self.working, basis, gain, _LEAST_SIZE * math.sqrt(gain / self.least_gain)
        )

    def squares(self) -> float:
        return float(self.residuals @ self.residuals)

    def take(self, step: Step) -> None:
        self.taken = np.vstack([self.taken, step.basis])
        self.residuals = self.residuals - (step.basis @ self.residuals) @ step.basis

    def refined(self, step: Step) -> Step:
        """After a curve, takes finer ones for as long as they matter too."""
        feature = step.candidate.features[0]
        while finer := _candidates.curve(self.context, feature, 2 * step.candidate.df):
            if (more := self.test(finer, self.beyond_model(finer), _EASE)) is None:
                break
            self.take(more)
            step = step._replace(
                candidate=finer, gain=step.gain + more.gain, size=math.hypot(step.size, more.size)
            )
        return step


def _preference(step: Step) -> float:
    """A curve in one column is the simpler story, where the link would tell the same."""
    return step.gain * (0.9 if step.candidate.kind == "link" else 1)


def _select(context: Context, stepper: _Stepper, found: list[Candidate]) -> list[Step]:
    waiting = {k: stepper.beyond_model(candidate) for k, candidate in enumerate(found)}
    steps: list[Step] = []
    alone: dict[int, Step] = {}
    while waiting and len(steps) < _MOST_STEPS:
        passed = {k: step for k in waiting if (step := stepper.test(found[k], waiting[k]))}
        if not passed:
            break
        alone = alone or passed
        best = max(passed, key=lambda k: _preference(passed[k]))
        step = passed[best]
        del waiting[best]
        if step.candidate.kind == "link":
            step = step._replace(link=better_link(context, step.gain))
            if step.link is None:
                continue
        stepper.take(step)
        steps.append(stepper.refined(step) if step.candidate.kind == "curve" else step)
    return steps + _rival_curve(steps, [alone[k] for k in waiting if k in alone])


def _search(context: Context, working: Working) -> Search:
    stepper = _Stepper(context, working)
    screen = Screen(working, stepper.noise, stepper.least_gain)
    terms = [*_candidates.curves(context, screen), *_candidates.products(context, screen)]
    links = [*_candidates.link(screen)] if has_other_links(context) else []
    steps = _select(context, stepper, terms + links)

    if len(steps) > 1 and any(step.link for step in steps):  # it may only be a blend of the others
        second = _Stepper(context, working)
        others = _select(context, second, terms)
        if len(others) < len(steps) and second.squares() <= stepper.squares() + stepper.least_gain:
            return Search(others, second.residuals)
    return Search(steps, stepper.residuals)


def _rival_curve(steps: list[Step], others: list[Step]) -> list[Step]:
    """Where it takes a link or several products to absorb a curve, it is worth knowing of too."""
    kinds = [step.candidate.kind for step in steps]
    curves = [step for step in others if step.candidate.kind == "curve"]
    if not curves or "curve" in kinds or kinds in ([], ["product"]):
        return []
    named = {feature for step in steps for feature in step.candidate.features}
    best = max(curves, key=lambda s: s.gain * (1.25 if s.candidate.features[0] in named else 1))
    return [best] if best.gain > _RIVAL * steps[0].gain else []


def search(context: Context) -> Search:
    """Ask for it through `context.shared`."""
    found = [_search(context, working) for working in context.shared(outputs)]
    steps = sorted((step for own in found for step in own.steps), key=lambda step: -step.size)
    return Search(steps, found[0].residuals)


def without_outliers(context: Context) -> Context:
    """Where missing terms are judged, so that none is named just for bending towards a few rows."""
    with contextlib.suppress(Skip):
        if is_likelihood_fit(context) and (found := context.shared(outliers)):
            return found.without
    return context


def steps_of(context: Context, kind: str) -> list[Step]:
    """The largest for each set of columns, in order of size."""
    steps = (step for step in context.shared(search).steps if step.candidate.kind == kind)
    first: dict[object, Step] = {}
    return [step for step in steps if first.setdefault(step.candidate.features, step) is step]


def adjusted_residuals(context: Context) -> Floats:
    """Pearson's in the sampled rows, without what missing terms explain: those are named apart."""
    with contextlib.suppress(Skip):
        return np.asarray(context.shared(search).residuals)
    return np.asarray(context.shared(outputs)[0].residuals)


def miss_in_words(context: Context, step: Step) -> str:
    """How far the model's predictions are from those that the step would give."""
    working, link = step.working, context.shared(Fitted).link
    shift = math.sqrt(step.gain / working.weight.sum())
    if link.name == "log":
        return f"predictions are typically off by {math.expm1(shift):.0%}"
    if link.unitless:
        scale = "log-odds are" if link.name == "logit" else f"{link.name} is"
        return f"the {scale} typically off by {shift:.2f}"
    share = step.gain / (working.dispersion * working.df)
    words = f"it accounts for {share:.0%} of the unexplained variation"
    is_mean = link.name == "identity" and fit_of(context).response.family != "quantile"
    return words + f", and predictions are typically off by {float(f'{shift:.3g}'):,g}" * is_mean
