"""The settings that boosting uses where the user gives none."""

import dataclasses
from typing import NamedTuple

import numpy as np

from surefit._engines.boosting.losses import Objective
from surefit._engines.boosting.settings import MOST_LEAVES, Settings
from surefit._engines.trees.layout import Features


class Shape(NamedTuple):
    n_rows: int  # counting whole weights as repeats
    n_features: int

    @classmethod
    def of(cls, features: Features, objective: Objective) -> "Shape":
        own = objective.take(slice(features.numbers.n_rows))
        return cls(round(own.total_weight), len(features.n_levels))


class Plan(NamedTuple):
    settings: Settings
    n_members: int
    held_out_share: float  # by each member


def plain(shape: Shape) -> Plan:
    """The textbook algorithm, with nothing random in it."""
    settings = Settings(
        n_rounds=100, patience=20, learning_rate=0.1, max_leaves=31, max_depth=MOST_LEAVES,
        least_size=min(max(shape.n_rows // 10, 1), 20), l1=0.0, l2=0.0, l2_rows=0.0, min_gain=0.0,
        subsample=1.0, is_one_sided=False, column_share=1.0, max_bins=255,
        least_encoded_levels=256, most_native_levels=255, level_penalty=0.5, level_smoothing=10.0,
    )  # fmt: skip
    return Plan(settings, 1, 0.1)


def self_tuned(shape: Shape) -> Plan:
    """Several members, whose noisy choices of split average into a smoother function.

    The learning rate rises, so that easy tables get small steps and hard ones still finish.
    """
    n_rows = shape.n_rows
    cells = n_rows * (shape.n_features + 8)
    n_members = 8 if cells < 5e4 else 4 if cells < 2e6 else 2 if cells < 3e7 else 1
    settings = dataclasses.replace(
        plain(shape).settings,
        n_rounds=700,
        patience=50,
        learning_rate=0.04 if n_members > 1 else 0.07,
        haste=1 / 200,
        max_leaves=int(np.clip(n_rows ** (1 / 3), 4, 128)),
        least_size=float(np.clip(0.7 * n_rows**0.25, 1, 20) // 1),
        l2_rows=2.0,
        subsample=0.6,
        column_share=0.4,
        jitter=1.5,
    )
    return Plan(settings, n_members, 0.1 if n_members > 1 else 0.05)
