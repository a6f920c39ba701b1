"""The times of one estimator and its peer on one table."""

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import joblib

import surefit as sf
from benchmarks.measure import extra_bytes
from benchmarks.sweep.adapters import behind_an_encoder, method_of
from benchmarks.sweep.inputs import Table, make_table
from benchmarks.sweep.pairs import PAIRS, Pair

_LEAST_SECONDS = 0.03
_REPEATS = 3
_ONCE_IS_ENOUGH = 0.3
_WARMING_ROWS = 300
_LARGE = 100_000  # rows, from which a fit's memory is measured


@dataclass
class Cell:
    model: str
    rows: int
    kind: str
    verb: str
    seconds: float
    peer_seconds: float | None
    extra_bytes: float | None = None

    @property
    def ratio(self) -> float:
        return (self.peer_seconds or float("nan")) / self.seconds


def best_seconds(work: Callable[[], Any]) -> float:
    times: list[float] = []
    while sum(times) < _LEAST_SECONDS or (len(times) < _REPEATS and sum(times) < _ONCE_IS_ENOUGH):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def _table(name: str, kind: str, rows: int, seed: int) -> Table:
    table = make_table(kind, rows, PAIRS[name].response, seed)
    if name == "MultinomialNB" and kind != "sparse":
        numbers = table.X.select_dtypes("number") if kind == "mixed" else None
        if numbers is not None:
            table.X[numbers.columns] = numbers.abs()
        else:
            table.X = table.X * table.X
    return table


def _dump(model: Any, path: Path) -> None:
    """Through to the disk, as `save` is."""
    with path.open("wb") as file:
        joblib.dump(model, file)
        file.flush()
        os.fsync(file.fileno())


def _steps(model: Any, pair: Pair, table: Table, path: Path, is_ours: bool) -> dict[str, Any]:
    """Each verb as a call without arguments, in an order in which they can run."""
    queries, row = table.head(pair.most_queries), table.head(1)
    steps = {"fit": partial(model.fit, table.X, table.y)}
    for verb in pair.verbs:
        steps[verb] = lambda verb=verb: method_of(model, verb)(queries)
    if pair.verbs:
        steps["one_row"] = lambda: method_of(model, pair.verbs[0])(row)
        steps["save"] = partial(model.save, path) if is_ours else partial(_dump, model, path)
        steps["load"] = partial(sf.load if is_ours else joblib.load, path)
    return steps


def cells(name: str, rows: int, kind: str, seed: int, peers: bool) -> Iterator[Cell]:
    pair, table = PAIRS[name], _table(name, kind, rows, seed)
    peer_times = {}
    with TemporaryDirectory() as folder:
        if peers and pair.peer and rows <= pair.peer_rows:
            peer = behind_an_encoder(pair.peer()) if kind == "mixed" else pair.peer()
            small = _table(name, kind, _WARMING_ROWS, seed)
            peer.fit(small.X, small.y)
            steps = _steps(peer, pair, table, Path(folder, "peer"), is_ours=False)
            peer_times = {verb: best_seconds(step) for verb, step in steps.items()}
        for verb, step in _steps(pair.ours(), pair, table, Path(folder, "m"), is_ours=True).items():
            extra = None
            if verb == "fit" and rows >= _LARGE:
                small = _table(name, kind, _LARGE // 20, seed)
                pair.ours().fit(small.X, small.y)
                extra = extra_bytes(step)
            else:
                step()  # compiles, or loads compiled code
            yield Cell(name, rows, kind, verb, best_seconds(step), peer_times.get(verb), extra)
