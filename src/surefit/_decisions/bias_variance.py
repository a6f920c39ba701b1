"""Squared error, split into what more data would remove and what it would not."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from surefit._base.roles import Arguments
from surefit._decisions.models import class_shares, require_predictor
from surefit._decisions.rows import Rows, read_rows
from surefit._decisions.scheduling import expecting_new_levels
from surefit._runtime.messages import require_count
from surefit._runtime.seeds import seed_of
from surefit._types import Floats
from surefit.errors import DataError, SurefitError

_HELD_OUT = 0.25


def _resampled(rows: Rows, count: int, random: np.random.Generator) -> Iterator[Rows]:
    """Whole groups are drawn, if there are any; otherwise rows, within each class."""
    if rows.clusters is None:
        strata = np.zeros(len(rows)) if rows.classes is None else rows.y
        pools = [np.flatnonzero(strata == value) for value in np.unique(strata)]
        for _ in range(count):
            yield rows.take(np.sort(np.concatenate([random.choice(p, len(p)) for p in pools])))
        return
    values, group = np.unique(rows.clusters, return_inverse=True)
    for _ in range(count):
        times = random.multinomial(len(values), np.full(len(values), 1 / len(values)))
        yield rows.take(np.repeat(np.arange(len(rows)), times[group]))


def _outputs(model: Any, test: Rows) -> Floats:
    if test.classes is None:
        return np.asarray(test.call(model, "predict"), np.float64).reshape(-1, 1)
    if not np.array_equal(model.classes_, test.classes):
        raise DataError("The samples hold different classes. Generate more rows.")
    shares = class_shares(model, test.features(model), test.given.offset)
    return shares[:, 1:] if len(test.classes) == 2 else shares


def _targets(test: Rows) -> Floats:
    if test.classes is None:
        return test.y[:, None]
    indicators = np.eye(len(test.classes))[test.y]
    return indicators[:, 1:] if len(test.classes) == 2 else indicators


@expecting_new_levels()
def bias_variance(
    model: Any,
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    *,
    generator: Callable[[np.random.Generator], tuple[Any, Any, Any]] | None = None,
    n_repeats: int = 50,
    exposure: Any = None,
    offset: Any = None,
    groups: Any = None,
    time: str | None = None,
    random_state: Any = 0,
) -> Any:
    """The parts of the expected squared error; for a classifier, of the Brier score.

    Parameters
    ----------
    X, y, sample_weight, exposure, offset, groups, time
        Models are fitted to bootstrap samples of three quarters of these rows, and scored on the
        rest. Noise cannot then be told from bias, and the two come as `bias_squared_plus_noise`.
    generator : callable, optional
        In place of data. `generator(rng)` returns a new `(X, y, mean)`, where `mean` is the true
        expectation of y, or the true probabilities. The first draw is the test set.

    Returns
    -------
    pandas.Series
        `bias_squared`, `variance`, `noise` and their sum, `error`.
    """
    require_predictor(model, "bias_variance")
    require_count("n_repeats", n_repeats, 2)
    if (X is None) == (generator is None):
        raise SurefitError("Give either X or generator=.")
    random = np.random.default_rng(seed := seed_of(random_state))
    if generator is None:
        rows = read_rows([model], Arguments(X, y, sample_weight, exposure, offset), groups, time)
        training, test = map(rows.take, rows.splits(_HELD_OUT, seed)[0])
        samples, truth = _resampled(training, n_repeats, random), _targets(test)
    else:
        X, y, mean = generator(random)
        test, truth = read_rows([model], Arguments(X, y)), np.asarray(mean, np.float64)
        truth = truth.reshape(len(test), -1)[:, -_targets(test).shape[1] :]
        draws = (generator(random)[:2] for _ in range(n_repeats))
        samples = (read_rows([model], Arguments(*draw)) for draw in draws)
    outputs = np.stack([_outputs(sample.fit_with_every_class(model), test) for sample in samples])

    def mean_of(squares: Floats) -> float:
        return float(np.average(squares.sum(axis=1), weights=test.weight))

    variance = mean_of(outputs.var(axis=0, ddof=1))
    # The mean of finitely many fits varies too, which would pass for bias.
    bias = max(mean_of((outputs.mean(axis=0) - truth) ** 2) - variance / n_repeats, 0.0)
    parts = {"bias_squared_plus_noise": bias, "variance": variance}
    if generator is not None:
        noise = mean_of((_targets(test) - truth) ** 2)
        parts = {"bias_squared": bias, "variance": variance, "noise": noise}
    return pd.Series(parts | {"error": sum(parts.values())})
