"""A summary laid out for a terminal or a notebook. Users' names and labels stay plain text."""

import html
import math
import textwrap
from typing import Any, NamedTuple

import numpy as np

_WIDTH = 100


def number(value: Any, digits: int = 4) -> str:
    if np.ndim(value):
        return ", ".join(number(item, digits) for item in value)
    if math.isnan(value):
        return "-"
    return (
        f"{value:,.0f}"
        if 10 ** (digits - 1) <= abs(value) < 1e12
        else f"{value:#.{digits}g}".removesuffix(".")
    )


def _p_value(value: float) -> str:
    return "<1e-300" if value < 1e-300 else number(value, 3 if value >= 1e-3 else 2)


def _printable(text: object) -> str:
    """Control characters would move the cursor or recolour a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


class Report(NamedTuple):
    title: str
    table: Any  # a frame of numbers
    remarks: list[str]  # one for each row; a row that has one shows nothing else
    measures: list[tuple[str, str]]
    notes: list[str]

    def _cells(self) -> tuple[int, list[list[str]]]:
        """How many leading columns are labels, and every row with the header first."""
        formats = [_p_value if name == "p" else number for name in self.table.columns]
        rows = [[*self.table.index.names, *self.table.columns]]
        depth = self.table.index.nlevels
        for label, values, remark in zip(
            self.table.index, self.table.values, self.remarks, strict=True
        ):
            numbers = [show(value) for show, value in zip(formats, values, strict=True)]
            cells = [remark, *[""] * (len(values) - 1)] if remark else numbers
            rows.append([*map(_printable, label if depth > 1 else [label]), *cells])
        return depth, rows

    def text(self) -> str:
        depth, rows = self._cells()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(
                cell.ljust(width) if position < depth else cell.rjust(width)
                for position, (cell, width) in enumerate(zip(row, widths, strict=True))
            ).rstrip()
            for row in rows
        ]
        measures = [f"{name:<16}{value}" for name, value in self.measures]
        notes = [textwrap.fill(note, _WIDTH) for note in self.notes]
        blocks = ([_printable(self.title)], lines, measures, notes)
        return "\n\n".join("\n".join(block) for block in blocks)

    def html(self) -> str:
        depth, (header, *body) = self._cells()

        def row(cells: Any, tag: str, labels: int) -> str:
            sides = ["left"] * labels + ["right"] * (len(cells) - labels)
            return "<tr>{}</tr>".format("".join(
                f'<{tag} style="text-align:{side};padding:2px 8px">{html.escape(cell)}</{tag}>'
                for cell, side in zip(cells, sides, strict=True)
            ))  # fmt: skip

        coefficients = "".join(row(cells, "td", depth) for cells in body)
        measures = "".join(row(pair, "td", 2) for pair in self.measures)
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        # The classes stop notebooks from typesetting text between dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(self.title)}</b></p>'
            f"<table><thead>{row(header, 'th', depth)}</thead><tbody>{coefficients}</tbody></table>"
            f'<table style="margin-top:1em"><tbody>{measures}</tbody></table>{notes}</div>'
        )
