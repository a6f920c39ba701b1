"""`surefit evaluate`. Of data in chunks, it keeps only the responses, roles and predictions."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import surefit
from surefit._base.roles import Arguments
from surefit._cli import large
from surefit._cli.data import Data
from surefit._cli.saved import Columns, Saved
from surefit._data.columns import as_categories
from surefit._data.scan import HIGH, LOW
from surefit._decisions.evaluation import held_out_predictions, score_table
from surefit._decisions.measures import Predictions
from surefit._decisions.models import core
from surefit._decisions.pooling import joined_rows, stacked
from surefit._decisions.rows import Rows
from surefit._files.reading import Reading
from surefit._runtime.messages import require_number, warn
from surefit._types import Floats
from surefit.errors import DataError, SurefitError, SurefitWarning


class _Scorer:
    def __init__(self, model: Any, target: str | None, columns: Columns) -> None:
        self._model, self._target, self._columns = model, target, columns
        self._parts: list[Rows] = []
        self._group_numbers: dict[Any, int] = {}
        self._ranges: list[Floats] = []

    def predict(self, chunk: Any) -> Predictions:
        given = Arguments(self._columns.conformed(chunk), self._target)
        rows, predictions = held_out_predictions(self._model, given)
        if rows.groups is not None:  # a group may have rows in several chunks
            codes, labels = as_categories(rows.training.column(rows.groups))
            known = self._group_numbers
            rows.clusters = np.array([known.setdefault(v, len(known)) for v in labels])[codes]
        own = core(self._model)
        features = own._open(rows.given, own._fitted.inputs)[1].numbers
        self._ranges.append(features.scan().found[[LOW, HIGH]])
        rows = joined_rows([rows])  # a copy, since a view would keep its whole chunk in memory
        first = self._parts[0] if self._parts else rows
        self._parts.append(replace(rows, given=first.given, training=first.training))
        return predictions

    def _seem_to_be_training_rows(self, n_rows: int) -> bool:
        """A checksum rests on each row's place in the whole table, so the ranges must do."""
        inputs, found = core(self._model)._fitted.inputs, np.array(self._ranges)
        ranges = np.c_[found[:, 0].min(axis=0), found[:, 1].max(axis=0)]
        known = set(zip(*inputs.fingerprint[[LOW, HIGH]].tolist(), strict=True))
        usable = ranges[np.isfinite(ranges).all(axis=1)]
        return n_rows == inputs.n_rows and known.issuperset(map(tuple, usable.tolist()))

    def scores(self, predictions: list[Predictions], level: float) -> Any:
        rows = joined_rows(self._parts)
        if self._seem_to_be_training_rows(len(rows)):
            warn(
                "These seem to be the model's training rows, so new rows will score worse. Score "
                "rows that it has not seen.",
                SurefitWarning,
            )
        return score_table(self._model, rows, stacked(predictions), level)


def _scores(saved: Saved, data: Data, target: str | None, level: float) -> Any:
    columns = Columns(saved, data, saved.scoring_columns(target))
    if data.files is None:
        return surefit.evaluate(saved.model, columns.whole(), target, level=level)
    scorer, files = _Scorer(saved.model, target, columns), data.typed(columns.expected)
    try:
        predictions = list(large.results_of(scorer.predict, files, False))
    except DataError as fault:  # it may be only the chunk's, such as that all its weights are zero
        try:
            return surefit.evaluate(saved.model, columns.whole(), target, level=level)
        except DataError:
            raise fault from None
    if not predictions:
        raise DataError(f"{data.reading.name} has no rows.")
    return scorer.scores(predictions, level)


def evaluate(path: Path, reading: Reading, target: str | None, level: float) -> None:
    require_number("level", level, 0, 1, "()")
    if not (saved := Saved(path)).is_supervised:
        raise saved.refusal("has no response")
    if not saved.responses(target):
        raise SurefitError("The model does not name its response. Pass --target.")
    (data := Data(reading)).require_rows()
    scores = _scores(saved, data, target, level)
    print(scores.rename_axis(None).to_string(float_format="{:.4g}".format))
