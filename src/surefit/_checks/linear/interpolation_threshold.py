"""There are about as many coefficients as rows, and no penalty, so the fit amplifies noise."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from surefit._checks.context import Context
from surefit._checks.finding import Finding
from surefit._checks.linear._fitted import fit_of
from surefit._checks.linear._terms import columns_of_term
from surefit._checks.remedies import recast
from surefit._formula.terms import terms_of
from surefit._linear.estimators.shrinkage import Ridge
from surefit._linear.penalty.penalised import Penalised
from surefit.plot._axes import label_axes

_LEAST_AMPLIFICATION = 2.0  # from 2/3 to 3/2 as many coefficients as rows
_LEAST_COEFFICIENTS = 10  # a small designed table is often saturated on purpose


def applies(context: Context) -> bool:
    return fit_of(context).kind != "penalised"


def _amplification(ratio: Any) -> Any:
    """What estimation adds to the squared error of a prediction, over the noise's variance."""
    return np.minimum(ratio, 1) / np.abs(1 - ratio)


def _draw(ratio: float, ax: Any) -> None:
    ratios = np.linspace(0.02, 3, 300)
    ax.semilogy(ratios, 1 + _amplification(ratios))
    ax.axvline(ratio, color="C3", lw=1, ls="--", label="this model")
    ax.legend()
    label_axes(ax, "coefficients for each row", "expected squared error, over the noise")


def run(context: Context) -> Iterator[Finding]:
    fit = fit_of(context)
    n, rank = fit.statistics.n, fit.statistics.rank / len(fit.free_coef)
    count = fit.coef.shape[1] if fit.kind == "minimum_norm" else rank
    amplification = float(_amplification(count / n))
    if count < _LEAST_COEFFICIENTS or amplification < _LEAST_AMPLIFICATION:
        return
    wide = [term for term in terms_of(fit.encoder) if 2 * term.width > count]
    is_tunable = isinstance(context.model, Penalised)
    arguments = {"alpha": "cv"} | ({"firth": False} if context.model.firth else {})
    times = (
        "without bound"
        if amplification > n
        else f"to about {1 + amplification:.0f} times the noise"
    )
    yield Finding(
        "interpolation_threshold",
        "high",
        tuple(column for term in wide for column in columns_of_term(context, term)),
        count / n,
        f"The model has {count:,.0f} coefficients for {n:,.0f} rows, and no penalty. It fits the "
        f"noise, which raises the squared error on new rows {times}.",
        "Pass alpha='cv'."
        if is_tunable
        else "Use Ridge(), which tunes a penalty, or fewer columns.",
        breaks="predictions",
        arguments=arguments if is_tunable else {},
        rebuild=None if is_tunable else partial(recast, Ridge),
        draw=partial(_draw, count / n),
    )
