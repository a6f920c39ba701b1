"""Numbers and names as the report writes them."""

import math
import re
from typing import Any

from surefit._data.categories import iso_date
from surefit._linear.printing import tables

# Each metric's name, and what it means to someone who has not met it.
_METRICS = {
    "accuracy": ("accuracy", "The share of rows put in the right class"),
    "average_precision": ("average precision", "How many flagged rows are right, over all cuts"),
    "brier": ("Brier score", "The squared error of the probabilities; lower is better"),
    "coverage": ("coverage", "The share of rows inside their interval or set of classes"),
    "deviance": ("mean deviance", "The error that the family's likelihood counts; lower is better"),
    "log_loss": ("log loss", "How surprised it was by the true classes; lower is better"),
    "mae": ("mean absolute error", "In the units of the response; the constant is the median"),
    "pinball": ("pinball loss", "The error of a quantile; lower is better"),
    "precision": ("precision", "The share of flagged rows that are right"),
    "recall": ("recall", "The share of positive rows that are flagged"),
    "rmse": ("root mean squared error", "In the units of the response; large errors count more"),
    "roc_auc": ("AUC", "The chance that it ranks a positive row above a negative one"),
    "width": ("width", "Of the average interval or set"),
}  # fmt: skip
_HARMED = {
    "predictions": "the predictions",
    "scores": "the held-out scores",
    "coefficients": "the coefficients",
    "errors": "only the error bars",
}


def metric_name(metric: str) -> str:
    return _METRICS[metric][0] if metric in _METRICS else metric.replace("_", " ")


def metric_meaning(metric: str) -> str:
    return _METRICS[metric][1] if metric in _METRICS else ""


def harmed(breaks: str) -> str:
    return _HARMED[breaks]


def number(value: float, digits: int = 4) -> str:
    return signed(tables.number(float(value), digits))


def short(value: float, digits: int = 4) -> str:
    """Without trailing zeros, and without a comma in what may be a year."""
    if 10_000 <= abs(value) < 1e12:
        return number(value, 4)
    return signed(f"{value + 0.0:.{digits}g}")


def percent(share: float) -> str:
    """Never rounded to all or nothing."""
    if not math.isfinite(share):
        return "-"
    if 0 < share < 0.0005 or 0.9995 <= share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return signed(f"{share:,.{0 if share in (0, 1) or abs(share) > 2 else 1}%}")


def change(share: float) -> str:
    if not math.isfinite(share):
        return "-"
    if share >= 9:
        return f"\N{MULTIPLICATION SIGN}{1 + share:,.0f}"
    return signed(f"{share:+.{0 if abs(share) >= 1 else 1}%}")


def signed(cell: str) -> str:
    """A written number, with a true minus sign."""
    return re.sub(r"^-(?=.)", "\N{MINUS SIGN}", cell)


def date(days: float) -> str:
    return iso_date(float(math.floor(days)))[:10]


def level(value: Any) -> str:
    return "(missing)" if value is None else str(value)


def clipped(value: Any, width: int) -> str:
    """Its end is kept, since long labels often differ only there."""
    text = level(value)
    return text if len(text) <= width else f"{text[: width - 7]}…{text[-6:]}"


def quoted(name: Any) -> str:
    return f"\N{LEFT DOUBLE QUOTATION MARK}{level(name)}\N{RIGHT DOUBLE QUOTATION MARK}"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]
