"""One column gives the response away, as a copy or a consequence of it would."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.stats

from surefit._checks import pictures
from surefit._checks.bins import N_BINS, between_bins, binned
from surefit._checks.context import Context
from surefit._checks.finding import Finding, Skip, spelled
from surefit._checks.nesting import about_innermost, innermost
from surefit._checks.remedies import formula_without
from surefit._data.categories import Categories
from surefit._runtime.messages import listed
from surefit._types import Array, Floats
from surefit.plot._axes import label_levels

# Shares of the response's variation that a column leaves unexplained.
_LEFT_OF_CLASSES = 0.12
_LEFT_OF_AMOUNT = 0.02
_LEFT_BY_A_COPY = 0.001
_LEFT_BY_THE_REST = 0.05
_MOST_LEAKS = 2  # where more columns each give it away, the problem is merely easy
_LEAST_ROWS, _LEAST_RARE_ROWS = 30, 8
_MOST_CLASSES = 4
_MOST_SORTED_ROWS = 3_000


def applies(context: Context) -> bool:
    return context.inputs is None or len(context.inputs.schema.names) > 1


def _responses(context: Context) -> tuple[Array, bool]:
    """In the sampled rows, and whether they are labels."""
    y = context.all_rows.y[context.sampled]
    return y, context.all_rows.classes is not None or bool(((y == 0) | (y == 1)).all())


def _explained_by_bins(codes: Array, y: Array, is_label: bool) -> Floats:
    """For each feature, beyond chance; of several classes, the most for any common one."""
    targets = [y - y.mean()]
    if is_label and y.max() > 1:
        targets = [(y == k) - np.mean(y == k) for k in np.argsort(-np.bincount(y))[:_MOST_CLASSES]]
    found = [(between_bins(codes, t, np.ones(len(y))), t @ t) for t in targets if t.any()]
    shares = [gains / total - dfs / len(y) for (gains, dfs), total in found]
    return np.asarray(np.max(shares, axis=0))


def _left_by_neighbours(x: Floats | Categories, y: Array, is_label: bool, order: Array) -> float:
    """How far rows that are next to each other in x differ in y, over how far any two rows do."""
    keys = (x.codes if isinstance(x, Categories) else x)[order]
    ordered = y[order][np.argsort(keys, kind="stable")]
    if is_label:
        shares = np.bincount(ordered.astype(np.intp)) / len(ordered)
        return float(np.mean(ordered[1:] != ordered[:-1]) / (1 - shares @ shares))
    ranks = scipy.stats.rankdata(ordered)
    return float(np.mean(np.diff(ranks) ** 2) / (2 * ranks.var()))


def _leaks(context: Context) -> dict[str, float]:
    bins, (y, is_label) = context.shared(binned), _responses(context)
    if len(y) < _LEAST_ROWS or np.count_nonzero(y != np.median(y)) < _LEAST_RARE_ROWS:
        raise Skip(f"it needs {_LEAST_ROWS} rows, among which the response varies.")
    explained = _explained_by_bins(bins.codes, y, is_label)
    tried = [k for k in np.argsort(-explained)[: _MOST_LEAKS + 1] if explained[k] > 0.4]
    tried += [k for k, f in enumerate(bins.factors, len(bins.numbers)) if len(f.levels) > N_BINS]
    if not tried:
        return {}
    order = context.rng().permutation(len(y))  # so that ties do not keep the table's own order
    order = order[: None if is_label else _MOST_SORTED_ROWS]
    left = {k: _left_by_neighbours(bins.values(bins.names[k]), y, is_label, order) for k in tried}
    leaks = sorted(
        (k for k in left if left[k] <= (_LEFT_OF_CLASSES if is_label else _LEFT_OF_AMOUNT)),
        key=left.__getitem__,
    )
    others = np.delete(explained, leaks)
    if not (0 < len(leaks) <= _MOST_LEAKS and len(others)):
        return {}
    left_by_rest = min((left[k] for k in left if k not in leaks), default=1.0)
    if left_by_rest < max(5 * left[leaks[0]], _LEFT_BY_THE_REST):
        return {}
    # A dominant cause is also precise. But a leak of an amount makes other predictors redundant.
    if (
        not is_label
        and left[leaks[0]] > _LEFT_BY_A_COPY
        and not _screens_off(context, leaks[0], explained)
    ):
        return {}
    return {bins.names[k]: left[k] for k in leaks}


def _screens_off(context: Context, leak: int, explained: Floats) -> bool:
    """Whether other columns predict y, but none tells apart rows that are alike in this one."""
    bins, y = context.shared(binned), _responses(context)[0]
    x = bins.values(bins.names[leak])
    order = np.argsort(x.codes if isinstance(x, Categories) else x, kind="stable")
    ranks = scipy.stats.rankdata(y)[order]
    rest = np.empty(len(y))
    rest[order] = ranks - (np.r_[ranks[1], ranks[:-1]] + np.r_[ranks[1:], ranks[-2]]) / 2
    chance = 0.02 + 30 / len(y)
    adds = np.delete(_explained_by_bins(bins.codes, rest, False), leak).max() > chance
    return bool(np.delete(explained, leak).max() > chance and not adds)


def _draw(x: Floats | Categories, y: Array, classes: Array | None, label: str, ax: Any) -> None:
    jitter = np.random.default_rng(0).uniform(-0.2, 0.2, (2, len(y)))
    places = x.codes + jitter[0] if isinstance(x, Categories) else x
    pictures.points(places, y if classes is None else y + jitter[1], label, "response", ax)
    if isinstance(x, Categories):
        label_levels(ax, x.levels)
    if classes is not None:
        ax.set_yticks(range(len(classes)), [str(c)[:30] for c in classes], parse_math=False)


def run(context: Context) -> Iterator[Finding]:
    if not (leaks := _leaks(context)):
        return
    (name, left), is_ours = next(iter(leaks.items())), context.inputs is not None
    own = innermost(context.model)
    is_ours &= context.table.sparse is None and "formula" in own.get_params(deep=False)
    arguments = {"formula": formula_without(own, leaks)} if is_ours else {}
    how = f"with {spelled(arguments)}" if is_ours else "from X"
    finding = Finding(
        "target_leakage",
        "high",
        tuple(leaks),
        1 - left,
        f"{name!r} alone gives {1 - left:.1%} of the response's variation, far more than any other "
        "column. If it is made from the response, or recorded after it, no score can be trusted.",
        f"Unless it is known when you predict, drop {listed(leaks)} {how}.",
        breaks="predictions",
        arguments=arguments,
        draw=partial(
            _draw,
            context.shared(binned).values(name),
            _responses(context)[0],
            context.all_rows.classes,
            name,
        ),
    )
    yield about_innermost(finding, context.model)
