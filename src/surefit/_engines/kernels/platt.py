"""Probabilities from margins: Platt's sigmoid for each pair of classes, and their coupling."""

import numpy as np
import scipy.special

from surefit._types import Floats

_LEAST_PROBABILITY = 1e-7  # of a pair; the coupling needs each inside (0, 1)
_BLOCK_ENTRIES = 2**20


def fit_sigmoid(scores: Floats, signs: Floats, weight: Floats) -> tuple[float, float]:
    """The slope and intercept of the log-odds. Platt's softened labels keep them finite."""
    positive, negative = weight[signs > 0].sum(), weight[signs < 0].sum()
    target = np.where(signs > 0, (positive + 1) / (positive + 2), 1 / (negative + 2))
    centre = float(np.average(scores, weights=weight))
    scale = float(np.abs(scores - centre).max()) or 1.0
    design = np.stack([(scores - centre) / scale, np.ones(len(scores))])

    def loss(coef: Floats) -> float:
        odds = coef @ design
        return float(weight @ (np.logaddexp(0, odds) - target * odds))

    coef = np.array([0.0, np.log((positive + 1) / (negative + 1))])
    current = loss(coef)
    for _ in range(100):
        chance = scipy.special.expit(coef @ design)
        gradient = design @ (weight * (chance - target))
        hessian = design * (weight * chance * (1 - chance)) @ design.T
        step = np.linalg.solve(hessian + 1e-12 * np.trace(hessian) * np.eye(2), gradient)
        while (after := loss(coef - step)) > current * (1 + 1e-12):
            step /= 2
        coef, current = coef - step, after
        if gradient @ step <= 1e-14 * current:
            break
    return coef[0] / scale, coef[1] - coef[0] * centre / scale


def couple(log_odds: Floats, n_classes: int) -> Floats:
    """Class probabilities from each pair's log-odds of its first class (Wu, Lin and Weng, 2004)."""
    if n_classes == 2:
        return np.asarray(scipy.special.expit(np.hstack([log_odds, -log_odds])))
    (first, second), own = np.triu_indices(n_classes, 1), np.arange(n_classes)
    out, step = np.empty((len(log_odds), n_classes)), _BLOCK_ENTRIES // n_classes**2 + 1
    for start in range(0, len(out), step):
        pairs = scipy.special.expit(log_odds[start : start + step])
        pairs = pairs.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        wins = np.zeros((len(pairs), n_classes, n_classes))
        wins[:, first, second], wins[:, second, first] = pairs, 1 - pairs
        system = -wins * wins.transpose(0, 2, 1)
        system[:, own, own] = np.square(wins).sum(axis=1)
        # Adding a constant changes nothing among vectors of one sum, and makes it definite.
        found = np.linalg.solve(system + 1, np.ones((len(pairs), n_classes, 1)))[..., 0].clip(0)
        out[start : start + step] = found / found.sum(axis=1, keepdims=True)
    return out
