"""A few runs of each scenario in benchmarks/checks, at its smallest size."""

import pytest

from benchmarks.checks._study import scenarios, trials

RUNS = 6


@pytest.mark.parametrize("scenario", scenarios(), ids=lambda scenario: scenario.name)
def test_faults_are_found_and_mended_and_sound_models_pass(scenario):
    outcomes = list(trials(scenario, min(scenario.sizes), RUNS))
    assert sum(not outcome.is_right for outcome in outcomes) <= 1, outcomes
    assert sum(outcome.is_cleared is False for outcome in outcomes) <= 1, outcomes
