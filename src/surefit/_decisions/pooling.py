"""Joining what several folds or chunks have predicted."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from surefit._decisions.measures import Predictions
from surefit._decisions.rows import Rows


def stacked(parts: Sequence[Predictions]) -> Predictions:
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def joined_rows(parts: Sequence[Rows]) -> Rows:
    """Only their responses and roles."""
    names = ("y", "weight", "exposure", "offset", "clusters")
    present = (name for name in names if getattr(parts[0], name) is not None)
    arrays: Any = {name: np.concatenate([getattr(p, name) for p in parts]) for name in present}
    return replace(parts[0], **arrays)
