"""Some columns predict part of the response perfectly, so their estimates are infinite."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from surefit._checks import pictures
from surefit._checks.bins import between_bins, binned
from surefit._checks.context import Context
from surefit._checks.finding import Finding, Skip, spelled
from surefit._checks.linear._fitted import Fitted, fit_of
from surefit._checks.linear._terms import columns_of_term, terms_with
from surefit._data.categories import Categories, categories_from_values
from surefit._engines.glm.fitting import Standing
from surefit._linear.cautions import columns_with
from surefit._runtime.messages import counted, listed
from surefit._types import Floats

_MOST_FIRTH_COEFFICIENTS = 500
_INSEPARABLE = ("gaussian", "quantile", "gamma", "inverse_gaussian")


def applies(context: Context) -> bool:
    return fit_of(context).response.family not in _INSEPARABLE


def _remedy(context: Context) -> dict[str, Any]:
    fit, model = fit_of(context), context.model
    if fit.kind == "penalised":
        return {"penalty_factor": None, "relax": 0.0}
    takes_firth = (
        fit.response.family in ("binomial", "poisson") and fit.response.link_function.unitless
    )
    takes_firth &= fit.kind == "regular" and fit.coef.size <= _MOST_FIRTH_COEFFICIENTS
    return (
        {"firth": True}
        if takes_firth and model.bounds is None
        else {"alpha": "cv" if context.n_rows >= 50 else 0.01}
    )


def _draw(x: Floats | Categories, y: Floats, label: str, ax: Any) -> None:
    if not isinstance(x, Categories) and len(np.unique(x)) <= 5:
        x = categories_from_values(x)
    if isinstance(x, Categories):
        means = x.totals(y) / x.totals()
        order = np.argsort(np.minimum(means, y.max() - means), kind="stable")
        labels = [f"{x.levels[k]} ({counted(int(x.totals()[k]), 'row')})" for k in order[:12]]
        pictures.bars(labels, means[order], f"mean response, by {label}", None, ax)
    else:
        pictures.points(x, y, label, "response", ax)


def run(context: Context) -> Iterator[Finding]:
    fit = fit_of(context)
    if not (terms := terms_with(fit, Standing.SEPARATED)):
        return
    columns = list(dict.fromkeys(c for term in terms for c in columns_of_term(context, term)))
    names, y = columns_with(fit, Standing.SEPARATED), context.shared(Fitted).y[context.sampled]
    draw = partial(
        pictures.bars,
        names,
        np.abs(fit.coef[-1][(fit.standing == Standing.SEPARATED).any(axis=0)]),
        "size of the coefficient when the fit stopped",
        None,
    )
    try:
        bins = context.shared(binned)
    except Skip:
        pass
    else:  # where all rows are separated so is every column, and the one that tells most is first
        told = dict(zip(bins.names, between_bins(bins.codes, y, np.ones(len(y)))[0], strict=True))
        columns.sort(key=lambda name: -told.get(name, 0))
        if columns[0] in told:
            draw = partial(_draw, bins.values(columns[0]), y, columns[0])
    is_complete = len(names) == fit.coef.shape[1] and len(terms) > 1
    arguments = _remedy(context)
    yield Finding(
        "separation",
        "medium" if set(columns) <= context.table.categories.keys() and not is_complete else "high",
        tuple(columns),
        float(len(names)),
        (
            f"Every response is predicted perfectly, above all by {columns[0]!r}, so no coefficient"
            " has a finite estimate or a test."
            if is_complete
            else f"Some responses are predicted perfectly, so there is no finite estimate, and no "
            f"test, for {listed(names, 4)}."
        )
        + " Predictions there claim a certainty that new rows may not bear out.",
        f"Pass {spelled(arguments)}, or merge rare levels.",
        breaks="coefficients",
        arguments=arguments,
        draw=draw,
    )
