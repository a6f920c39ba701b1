"""Some columns say nearly the same, so the data cannot tell their effects apart."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from surefit._checks import pictures
from surefit._checks.context import Context
from surefit._checks.finding import Finding, Skip, graded, spelled
from surefit._checks.linear._fitted import Fitted, fit_of
from surefit._checks.linear._terms import columns_of_term, terms_with
from surefit._checks.linear._working import outputs
from surefit._checks.remedies import formula_without
from surefit._engines.glm.fitting import Standing
from surefit._formula.terms import terms_of
from surefit._linalg.bordered import Bordered
from surefit._runtime.messages import counted, listed
from surefit._types import Floats, Integers

_LARGE_INFLATION = 50.0
_LEAST_INFLATION = 15.0  # it matters from here if the rows are also few:
_LEAST_ERROR = 0.05  # a standard deviation's effect is known no better than this share of the noise
_MOST_DROPPED = 20
_PARTNER = 0.25  # of the largest standardised coefficient


def applies(context: Context) -> bool:
    """A penalty is the usual remedy."""
    fit = fit_of(context)
    return fit.kind in ("regular", "boundary") and fit.coef.shape[1] > 1


def _correlations(context: Context) -> tuple[Floats, dict[str, Integers], set[str]]:
    """Among the terms in one column each, with each column's places, and which are factors.

    A column's powers and products overlap with it by construction, so they do not count against it.
    """
    working, fit = context.shared(outputs)[0], fit_of(context)
    gram, usable = working.gram, working.root.kept.copy()
    usable &= fit.standing[-1] != Standing.ALIASED
    if isinstance(gram, Bordered):
        usable &= ~gram.levels
    # Without an intercept, one factor has all its levels. Its first then stands in for it.
    has_levels = not fit.encoder.intercept and working.design.is_level.any()
    if lacks_reference := has_levels and working.has_constant:
        usable[working.design.is_level.argmax()] = False
    chosen: list[int] = []
    places: dict[str, list[int]] = {}
    for term in terms_of(fit.encoder):
        if len(names := columns_of_term(context, term)) == 1:
            own = [k for k in range(term.start, term.stop) if usable[k]]
            places.setdefault(names[0], []).extend(range(len(chosen), len(chosen) + len(own)))
            chosen += own
    block = gram[np.array(chosen, np.intp)]
    matrix = block[:, chosen]
    if fit.encoder.intercept:
        matrix = matrix - np.outer(block[:, 0], block[:, 0]) / working.weight.sum()
    elif lacks_reference:
        totals = working.design.rmatvec(working.weight[None])[0, chosen]
        matrix = matrix - np.outer(totals, totals) / working.weight.sum()
    scale = np.sqrt(np.maximum(matrix.diagonal(), 1e-300))
    factors = set(context.table.categories)
    return (
        matrix / np.outer(scale, scale),
        {k: np.array(v) for k, v in places.items() if v},
        factors,
    )


def _inflation(matrix: Floats, inverse: Floats, own: Integers) -> float:
    """The most by which the other columns inflate the variance of any contrast among these."""
    if len(own) == 1:
        return float(inverse[own[0], own[0]])
    block = np.ix_(own, own)
    return float(np.linalg.eigvals(matrix[block] @ inverse[block]).real.max())


def _dropping(context: Context, dropped: list[str]) -> tuple[str, dict[str, Any]]:
    model = context.model
    if context.table.sparse is not None or not dropped:
        if "alpha" not in model.get_params():
            return "Merge rare levels, or remove the redundant columns.", {}
        penalty = {"alpha": 0.001} | ({"firth": False} if model.firth else {})
        return (
            f"Merge levels or drop columns; or share the effect, with {spelled(penalty)}.",
            penalty,
        )
    arguments = {"formula": formula_without(model, dropped)}
    return (
        f"Drop {listed(dropped)}, with {spelled(arguments)}. To keep all, use a penalty.",
        arguments,
    )


def _aliased(context: Context) -> Iterator[Finding]:
    fit = fit_of(context)
    if not (terms := terms_with(fit, Standing.ALIASED)):
        return
    is_aliased = fit.standing[-1] == Standing.ALIASED
    columns = list(dict.fromkeys(c for term in terms for c in columns_of_term(context, term)))
    needed = (t for t in terms_of(fit.encoder) if not is_aliased[t.columns].all())
    is_removable = set(columns).isdisjoint(c for t in needed for c in columns_of_term(context, t))
    remedy, arguments = _dropping(context, columns * is_removable)
    labels, counts = [t.label for t in terms], [int(is_aliased[t.columns].sum()) for t in terms]
    yield Finding(
        "collinearity",
        "medium",
        tuple(columns),
        float("inf"),
        f"{counted(sum(counts), 'coefficient')} of {listed(labels)} cannot be estimated. Such "
        "a column is constant, or a combination of earlier ones, which then carry its effect.",
        remedy,
        breaks="coefficients",
        arguments=arguments,
        draw=partial(pictures.bars, labels, counts, "coefficients that cannot be estimated", None),
    )


def _inflated(context: Context) -> Iterator[Finding]:
    matrix, places, factors = _correlations(context)
    n = context.shared(Fitted).n
    working = context.shared(outputs)[0]
    by_chance = working.n / working.df  # what unrelated columns have
    least = min(max(_LEAST_INFLATION, _LEAST_ERROR**2 * n), _LARGE_INFLATION) * by_chance
    whole = np.asarray(np.linalg.inv(matrix + 1e-13 * np.eye(len(matrix))), np.float64)
    if not whole.diagonal().max(initial=0) * max(map(len, places.values()), default=0) >= least:
        return
    now = first = {
        k: _inflation(matrix, whole, own) for k, own in places.items() if k not in factors
    }
    dropped: list[str] = []
    inverse = whole
    while now and max(now.values()) >= least and len(dropped) < _MOST_DROPPED:
        dropped.append(next(k for k in reversed(now) if now[k] >= 0.8 * max(now.values())))
        own = places[dropped[-1]]
        inverse = inverse - inverse[:, own] @ np.linalg.solve(
            inverse[np.ix_(own, own)], inverse[own]
        )
        now = {k: _inflation(matrix, inverse, places[k]) for k in now if k != dropped[-1]}
    if not dropped:
        return
    weights = np.abs(whole[places[dropped[0]][0]])
    partners = [k for k, own in places.items() if weights[own].max() >= _PARTNER * weights.max()]
    ranked = sorted(first, key=lambda name: -first[name])
    columns = dict.fromkeys([*(k for k in ranked if k in partners or first[k] >= least), *partners])
    largest, others = first[dropped[0]], [k for k in partners if k != dropped[0]]
    remedy, arguments = _dropping(context, dropped)
    remedy += " Keep a column whose effect you need, or that confounds one: its wide error is true."
    yield Finding(
        "collinearity",
        graded((largest / n) ** 0.5, 0.1, 1),
        tuple(columns),
        largest,
        f"{dropped[0]!r} is {1 - 1 / largest:.{2 if largest > 500 else 1}%} determined by "
        f"{listed(others) or 'the other columns'} (variance inflation {largest:,.0f}), so its "
        f"error is {largest**0.5:,.1f} times as wide as it would be alone. "
        "Predictions are unharmed.",
        remedy,
        breaks="coefficients",
        arguments=arguments,
        draw=partial(
            pictures.bars, ranked, [first[k] for k in ranked], "variance inflation", least
        ),
    )


def run(context: Context) -> Iterator[Finding]:
    aliased = list(_aliased(context))
    try:
        yield from _inflated(context)
    except Skip:
        if not aliased:
            raise
    yield from aliased
