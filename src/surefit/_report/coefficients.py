"""A linear model's table of coefficients, cut to a length that can be read."""

from typing import NamedTuple

import numpy as np

from surefit._auto.terms import in_calendar_words
from surefit._checks.nesting import innermost
from surefit._linear.base import LinearEstimator
from surefit._linear.printing.tables import Report
from surefit._report.evidence import Evidence

_MOST_ROWS, _LARGEST = 400, 40
_MOST_CLASSES = 8  # that fit side by side


class Coefficients(NamedTuple):
    table: Report
    is_stand_in: bool  # of the readable model, where another was chosen
    is_folded: bool


def _side_by_side(table: Report) -> Report:
    """A column for each class, where there are only estimates to show."""
    by_term: dict[str, list[str]] = {}
    for _, term, estimate, *_ in table.blocks[1]:
        by_term.setdefault(term, [term]).append(estimate)
    header = ["term", *dict.fromkeys(row[0] for row in table.blocks[1])]
    return table._replace(blocks=[[header], list(by_term.values())], n_labels=1)


def coefficients(evidence: Evidence) -> Coefficients | None:
    model = own = innermost(evidence.model)
    if (automatic := evidence.automatic) is not None:
        model = automatic.readable_model_
    if not isinstance(model, LinearEstimator):
        return None
    summary = model.summary()
    table, sizes = summary._report(), summary.coefficients["estimate"].abs().to_numpy()
    header, rows = table.blocks
    n_classes = len({row[0] for row in rows})
    if table.n_labels == 2 and summary.cov is None and n_classes <= _MOST_CLASSES:
        table, sizes = _side_by_side(table), sizes.reshape(n_classes, -1).max(axis=0)
        header, rows = table.blocks
    kept, notes = np.arange(len(rows)), list(table.notes)
    if summary.cov is None and (n_zeros := int(np.sum(sizes == 0))):
        kept = np.flatnonzero(sizes != 0)
        notes.append(f"Left out: {n_zeros:,} that are zero.")
    if len(kept) > _MOST_ROWS:
        notes.append(f"These are the {_LARGEST} largest of {len(kept):,}, each in its own units.")
        kept = np.argsort(-sizes, kind="stable")[:_LARGEST]
    rows = [rows[k] for k in kept]
    if automatic is not None and automatic.formula is None:
        rows = [list(map(in_calendar_words, row)) for row in rows]
    table = table._replace(blocks=[header, rows], notes=notes)
    is_folded = automatic is not None and (len(kept) > _LARGEST or model is not own)
    return Coefficients(table, model is not own, is_folded)
