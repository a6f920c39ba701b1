"""Each experiment of the gallery keeps its published shape."""

import importlib

import pytest
from matplotlib.figure import Figure

from examples.__main__ import NAMES

# Each takes our figures, in the order that the experiment gives them.
SHAPES = {
    "aic_and_bic": lambda aic, bic: aic == bic == 3,
    "bias_and_variance": lambda degree, error, gap: (
        3 <= degree <= 6 and 0.1225 < error < 0.16 and gap < 0.003
    ),
    "calibration": lambda error, cut: error > 0.1 and cut > 4,
    "conditioning": lambda ours, normal: ours > 8.5 and normal < 2,
    "cross_validation_bias": lambda two, ten, each: 60 > two > 25 and 10 > ten > each > -3,
    "distance_concentration": lambda spread, lead: 0.016 < spread < 0.022 and 0.05 < lead < 0.08,
    "double_descent": lambda early, peak, late, ridge: (
        late < early < peak / 10 and ridge < peak / 5
    ),
    "forests": lambda one, ten, tree, forest: one < 0.3 and ten > 0.6 and forest < tree / 2.5,
    "generative_or_discriminative": lambda lda, logistic, gap, heavy_lda, heavy_logistic: (
        lda < logistic - 0.01 and abs(gap) < 0.001 and heavy_logistic < heavy_lda
    ),
    "independent_components": lambda ica, pca: ica > 0.99 and pca < 0.8,
    "irregular_targets": lambda steps, smooth, ridge_steps, ridge_smooth: (
        steps < 0.56 < ridge_steps and ridge_smooth < smooth
    ),
    "k_means_restarts": lambda reach, worst, default: reach < 70 and worst > 30 and default < 0.1,
    "lasso_coin_flip": lambda both, first, net_both, _: (
        both < 0.1 and 0.2 < first < 0.8 and net_both == 1
    ),
    "newton": lambda steps, stretched, descent: max(steps, stretched) <= 7 and descent == 3000,
    "no_extrapolation": lambda tree, line: tree < 20 and line == pytest.approx(40),
    "probabilistic_pca": lambda low, high: 0.15 < low <= high < 0.17,
    "random_features": lambda ratio: 0.45 < ratio < 0.55,
    "rare_positives": lambda area, precision, sharp_area, sharp_precision: (
        area > sharp_area and sharp_precision > 1.5 * precision
    ),
    "second_order_boosting": lambda second, first: second < first < 2.4,
    "smoothing": lambda none, one, five: none + 0.08 < one < five,
    "soft_margin": lambda *found: (
        found[0] > found[2] >= found[4] and found[1] > found[3] >= found[5]
    ),
}


@pytest.mark.parametrize("name", NAMES)
def test_the_result_has_the_published_shape(name):
    ax = Figure().add_subplot()
    figures = importlib.import_module(f"examples.{name}").run(ax)
    assert SHAPES[name](*(ours for ours, _ in figures.values())), figures
    assert ax.has_data()
