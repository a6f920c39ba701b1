"""Plots of a penalty's path, and of the scores that chose its strength."""

from typing import Any

import numpy as np

from surefit.errors import SurefitError
from surefit.plot._axes import label_axes, new_axes

_MOST_LINES = 300
_LABEL_GAP = 0.05  # of the axes' height
_SCORES = {
    "cv": "held-out deviance",
    "loo": "leave-one-out squared error",
    "aic": "AIC",
    "bic": "BIC",
}


def _alpha_axis(ax: Any, alphas: Any, chosen: float | None) -> None:
    ax.set_xscale("log")
    if alphas.max() > alphas.min():
        ax.set_xlim(alphas.max(), alphas.min())
    if chosen:
        ax.axvline(chosen, color="0.3", lw=1, ls="--", label=f"alpha = {chosen:.3g}")


def path(source: Any, *, n_labels: int = 8, ax: Any = None) -> Any:
    """Each coefficient, times its column's standard deviation, as alpha falls.

    Parameters
    ----------
    source : Path, or a fitted model with a penalty
        A model's own alpha is marked.
    n_labels : int, default=8
        How many of the largest coefficients to name.
    ax : matplotlib.axes.Axes, optional
    """
    is_model = hasattr(source, "fit")
    if not hasattr(source, "path" if is_model else "sparse_coefs"):
        raise SurefitError(
            f"A {type(source).__name__} has no path. Pass one, or a penalised model."
        )
    own, ax = source.path() if is_model else source, new_axes(ax)
    order = np.argsort(-own.alphas)[: np.count_nonzero(own.alphas)]
    alphas, scaled = own.alphas[order], (own.sparse_coefs[order] * own._deviations).tocsc()
    sizes = abs(scaled).max(axis=0).toarray().ravel()
    shown = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), _MOST_LINES)]
    lines = scaled[:, shown].toarray()
    ax.axhline(0, color="0.5", lw=0.6)
    if len(shown) > n_labels:
        ax.plot(alphas, lines[:, n_labels:], color="0.78", lw=0.7)
    for k in range(min(n_labels, len(shown))):
        ax.plot(alphas, lines[:, k], color=f"C{k}", lw=1.5)
    _alpha_axis(ax, alphas, source.alpha_ if is_model else None)
    _name_ends(ax, lines[-1, :n_labels], [_name(own, v) for v in shown[:n_labels]])
    label_axes(ax, "alpha", "effect of one standard deviation")
    return ax


def _name(own: Any, variable: int) -> str:
    if len(own.classes) <= 2:
        return str(own.names[variable])[:30]
    column, output = divmod(variable, len(own.classes))
    return f"{own.classes[output]!s:.12}: {own.names[column]:.24}"


def _name_ends(ax: Any, ends: Any, names: list[str]) -> None:
    """Beside the axes, pushed apart where they would overlap."""
    (low, high), places = ax.get_ylim(), [-_LABEL_GAP]
    for k in (order := np.argsort(ends)):
        places.append(max((ends[k] - low) / (high - low), places[-1] + _LABEL_GAP))
    for rank, k in enumerate(order):
        place = min(places[rank + 1], 1 - _LABEL_GAP * (len(order) - rank - 1))
        style = {"color": f"C{k}", "va": "center", "fontsize": "small", "parse_math": False}
        ax.text(1.01, place, names[k], transform=ax.transAxes, **style)


def tuning(model: Any, *, ax: Any = None) -> Any:
    """The score of each alpha that a model tried, with one standard error either side.

    Parameters
    ----------
    model : a model fitted with `alpha="cv"`, `"aic"` or `"bic"`
    ax : matplotlib.axes.Axes, optional
    """
    if not hasattr(model, "tuning_"):
        raise SurefitError('This plot needs a model fitted with alpha="cv", "aic" or "bic".')
    table, ax = model.tuning_[model.tuning_.alpha > 0], new_axes(ax)
    ax.plot(table.alpha, table.score, marker=".", ms=4, lw=1.2)
    if "std_error" in table:
        band = table.score - table.std_error, table.score + table.std_error
        ax.fill_between(table.alpha, *band, alpha=0.2, lw=0, label="one standard error")
    _alpha_axis(ax, table.alpha, model.alpha_)
    label_axes(ax, "alpha", _SCORES[model._fitted.tuning.method])
    ax.legend(frameon=False)
    return ax
