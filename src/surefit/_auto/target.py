"""What the response is: classes, counts, positive amounts, zeros and a tail, or plain numbers."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from surefit._auto.guess import Guess
from surefit._data.categories import Categories
from surefit._data.columns import Column, as_categories
from surefit._runtime.messages import listed
from surefit._types import Floats
from surefit.errors import DataError

_MOST_CLASSES = 100
_MOST_NUMBERED_CLASSES = 12
_LONG_TAIL = 1.0  # skewness
_ANSWERS = dict.fromkeys(("yes", "y", "true", "t", "1"), "yes")
_ANSWERS |= dict.fromkeys(("no", "n", "false", "f", "0"), "no")
_MANY_ZEROS = 0.05
_LARGEST_TYPICAL_COUNT = 100


def _skewness(y: Floats) -> float:
    deviations = (y - y.mean()) / (np.ptp(y) or 1.0)
    return float(np.mean(deviations**3) / (np.mean(deviations**2) ** 1.5 or 1.0))


def is_whole(y: Floats) -> bool:
    return bool(np.all(y == np.round(y)))


def has_two_values(response: Column) -> bool:
    return len(set(as_categories(response).levels) - {None}) <= 2


def holds_labels(response: Column) -> bool:
    """Rather than proportions."""
    values = response.values
    if isinstance(values, Categories):
        return True
    return has_two_values(response) and not np.any(values % 1 > 0)


def refuse_many_labels(response: Column) -> None:
    values = response.values
    if isinstance(values, Categories) and len(values.levels) > _MOST_CLASSES:
        raise DataError(
            f"The response is text with {len(values.levels):,} different values, such as "
            f"{listed(values.levels[:2])}. If they are all classes, pass --family multinomial."
        )


def spelling_doubt(classes: Sequence[Any]) -> str | None:
    """Labels such as 'Yes', 'yes' and 'Y', which would each be a class."""
    words = [str(label).strip().casefold() for label in classes]
    if len(words) > 2 and set(words) <= _ANSWERS.keys():
        words = [_ANSWERS[word] for word in words]
    word, count = Counter(words).most_common(1)[0]
    if count == 1:
        return None
    alike = [label for label, own in zip(classes, words, strict=True) if own == word]
    return (
        f"The labels {listed(alike)} are separate classes. If they mean the same, spell each class "
        "one way and fit again."
    )


def _classes_or_why_not(response: Column) -> tuple[bool, str]:
    values = response.values
    if isinstance(values, Categories):
        refuse_many_labels(response)
        return True, f"the response has {len(set(values.levels) - {None})} labels"
    levels, counts = np.unique(values[~response.nulls()].astype(float), return_counts=True)
    if not is_whole(levels) or not 1 < len(levels) <= _MOST_NUMBERED_CLASSES:
        return False, f"the response is a number with {len(levels):,} values"
    if len(levels) == 2:
        return True, "the response has two values"
    # Counts and scores thin out towards the top; codes do not.
    if np.all(np.diff(levels) == 1) and counts[-1] >= max(5, counts.mean() / 4):
        is_falling = levels[0] == 0 and np.all(np.diff(counts) < 0) and counts[0] > 3 * counts[-1]
        if not is_falling:
            return True, f"the response has only the codes {levels[0]:g} to {levels[-1]:g}"
    return False, "the response's values thin out, as counts and scores do"


def guess_task(response: Column) -> Guess:
    has_classes, reason = _classes_or_why_not(response)
    if isinstance(response.values, Categories):  # nothing else could be meant
        return Guess("task", None, "classification", reason, "", "")
    if has_classes:
        return Guess("task", None, "classification", reason, "AutoRegressor", "--family gaussian")
    may_be_classes = len(as_categories(response).levels) <= _MOST_CLASSES
    override = ("AutoClassifier", "--family multinomial") if may_be_classes else ("", "")
    return Guess("task", None, "regression", reason, *override)


def _family(y: Floats, has_exposure: bool) -> tuple[str, str]:
    if y.min() < 0:
        return "gaussian", "the response takes negative values"
    zeros, skewness = float(np.mean(y == 0)), _skewness(y)
    is_small = np.median(y[y > 0]) <= _LARGEST_TYPICAL_COUNT if y.any() else False
    if is_whole(y) and has_exposure and (is_small or zeros < _MANY_ZEROS):
        return "poisson", "the response is a count, with an exposure"
    if is_whole(y) and is_small and y.min() <= 1 and skewness > _LONG_TAIL / 2:
        return "poisson", "the response is a count"
    if not (skewness > _LONG_TAIL or has_exposure) or not y.any():
        return "gaussian", "the response has no long upper tail"
    if zeros == 0:
        why = "with an exposure" if has_exposure else f"with a long tail (skewness {skewness:.1f})"
        return "gamma", f"the response is a positive amount {why}"
    return "tweedie", f"the response is an amount that is zero in {100 * zeros:.2g}% of rows"


def guess_family(y: Floats, has_exposure: bool, has_offset: bool) -> Guess:
    family, reason = _family(y, has_exposure)
    if has_offset and family != "gaussian":
        reason += ", so the offset is taken to be a logarithm"
    return Guess("family", None, family, reason, "family=", "--family NAME")
