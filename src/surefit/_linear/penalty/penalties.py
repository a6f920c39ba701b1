"""From options that name terms, to a penalty on the design's columns."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from surefit._engines.paths.rules import Penalty
from surefit._formula.encoder import Encoder, Product
from surefit._runtime.messages import suggestion
from surefit._types import Floats, Mask
from surefit.errors import SurefitError


def _terms(encoder: Encoder) -> Iterator[tuple[str, slice]]:
    """Those that are not plain numeric columns of the table."""
    first = stop = int(encoder.intercept)
    for term in encoder.terms:
        stop += encoder.term_width(term)
        if isinstance(term, Product) and term.continues:
            continue
        if isinstance(term, Product):
            yield encoder.term_label(term), slice(first, stop)
        first = stop


def _by_column(option: str, given: Any, encoder: Encoder, width: int, default: Any) -> Floats:
    """From a dict by term or coefficient, or from values for all but the intercept."""
    if isinstance(given, pd.Series | pd.DataFrame) and given.index.inferred_type == "string":
        given = dict(zip(given.index, given.to_numpy(), strict=True))
    first, values = int(encoder.intercept), np.full((width, *np.shape(default)), default, float)
    parts: list[tuple[Any, Any]] = [] if given is None else [(slice(first, None), given)]
    if isinstance(given, Mapping):
        known: dict[str, Any] = {
            name: j for j, name in enumerate(encoder.column_names()) if j >= first
        }
        known |= _terms(encoder)
        for name in given:
            if name not in known:
                offered = suggestion(name, list(known))
                raise SurefitError(f"{option}= names no term or coefficient {name!r}. {offered}")
        # A single coefficient's value outranks its term's.
        parts = sorted(
            ((known[k], v) for k, v in given.items()), key=lambda p: isinstance(p[0], int)
        )
    for columns, value in parts:
        try:
            own = np.array(value, object)
            own = np.where(np.equal(own, None), default, own).astype(float)  # type: ignore[call-overload]
            if np.shape(value)[-1:] != np.shape(default) and np.ndim(default):
                raise ValueError
            values[columns] = own
        except (TypeError, ValueError):
            each = "a (low, high) pair" if np.ndim(default) else "a number"
            raise SurefitError(
                f"{option}= needs {each}: by name, for all, or for each of "
                f"{width - first:,} coefficients."
            ) from None
    return values


def penalty_on(
    encoder: Encoder,
    standardised: Mask,
    l1_ratio: float,
    factors: Any,
    bounds: Any,
    positive: bool,
    by_group: bool,
    relax: float,
) -> Penalty:
    width, first = len(standardised), int(encoder.intercept)
    factors = _by_column("penalty_factor", factors, encoder, width, 1.0)
    if not ((factors >= 0) & (factors < np.inf)).all():
        raise SurefitError("Each penalty_factor must be finite, and zero or more.")
    factors[:first] = 0
    low, high = _by_column("bounds", bounds, encoder, width, (-np.inf, np.inf)).T
    if positive:
        low[first:] = np.maximum(low[first:], 0)
    if not ((low <= high) & (low < np.inf) & (high > -np.inf)).all():
        raise SurefitError("In bounds=, each lower bound must be at most its upper one.")
    sizes = np.ones(width, np.intp)
    for label, own in _terms(encoder) if by_group and l1_ratio else ():
        if own.stop - own.start > 1 and factors[own].any():
            if np.ptp(factors[own]) or np.isfinite([low[own], high[own]]).any():
                raise SurefitError(
                    f"group_penalty keeps or drops {label!r} whole, so it can have one "
                    "penalty_factor, and no bounds."
                )
            sizes[own] = own.stop - own.start
    return Penalty(first, float(l1_ratio), factors, low, high, sizes, standardised, float(relax))
