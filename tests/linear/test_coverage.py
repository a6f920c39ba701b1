"""Seeded simulations: 95% intervals cover the truth 93 to 97 times in 100."""

import pytest

from benchmarks.coverage import coverage


@pytest.mark.parametrize(
    "name",
    [
        "classical poisson",
        "HC3 gaussian",
        "cluster gaussian",
        "newey_west gaussian",
        "sampling weights",
    ],
)
def test_intervals_of_a_coefficient(name):
    assert 0.93 <= coverage(name, 2000) <= 0.97


@pytest.mark.parametrize("data", ["200 rows", "skewed tail", "rare level"])
def test_default_quantile_intervals_where_a_normal_bandwidth_misleads(data):
    assert abs(coverage(f"adaptive quantile, {data}", 400) - 0.95) <= 0.033  # three errors


@pytest.mark.parametrize(
    "family", ["gaussian", "gamma", "inverse_gaussian", "poisson", "negative_binomial", "tweedie"]
)
def test_intervals_of_new_responses(family):
    assert 0.93 <= coverage(f"prediction {family}", 150) <= 0.97
