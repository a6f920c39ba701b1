"""Tables as text, Markdown, HTML and LaTeX. Users' names and labels stay plain text."""

import html
import math
import re
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

_WIDTH = 100
_RULE = "border-top:1px solid #888"
_TABLE = "border-collapse:collapse;border-bottom:1px solid #888;white-space:nowrap"
_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "²": "$^2$",
    "[": "{[}", "*": "{*}",  # at the start of a row, these would extend the line break before it
}  # fmt: skip


def number(value: Any, digits: int = 4) -> str:
    if not isinstance(value, float) and np.ndim(value):
        return ", ".join(number(item, digits) for item in value)
    if math.isnan(value):
        return "-"
    return (
        f"{value:,.0f}"
        if 10 ** (digits - 1) <= abs(value) < 1e12
        else f"{value:#.{digits}g}".removesuffix(".")
    )


def p_value(value: float) -> str:
    return "<1e-300" if value < 1e-300 else number(value, 3 if value >= 1e-3 else 2)


def _printable(text: object) -> str:
    """Control characters would move the cursor or recolour a terminal."""
    text = str(text)
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    )


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|$~&#]", r"\\\g<0>", text)


def _latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in text)


class Report(NamedTuple):
    title: str
    # Rows of equal length, in blocks with a rule between them. The first block is the header.
    blocks: list[list[list[str]]]
    n_labels: int  # how many leading columns are labels
    measures: list[tuple[str, str]]
    notes: list[str]

    def _escaped(self, escape: Callable[[str], str]) -> "Report":
        def clean(text: str) -> str:
            return escape(_printable(text))

        blocks = [[list(map(clean, row)) for row in block] for block in self.blocks if block]
        measures = [(clean(name), clean(value)) for name, value in self.measures]
        return Report(clean(self.title), blocks, self.n_labels, measures, [*map(clean, self.notes)])

    def _padded(self) -> list[list[list[str]]]:
        rows = [row for block in self.blocks for row in block]
        widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
        pads: list[Any] = [str.ljust] * self.n_labels + [str.rjust] * len(widths)
        return [
            [[pad(*cell) for pad, *cell in zip(pads, row, widths, strict=False)] for row in block]
            for block in self.blocks
        ]

    def text(self) -> str:
        report = self._escaped(str)
        header, *others = (
            "\n".join("  ".join(row).rstrip() for row in block) for block in report._padded()
        )
        parts = [
            report.title,
            "\n".join([header, "\n\n".join(others)]),
            "\n".join(f"{name:<16}{value}" for name, value in report.measures),
            "\n".join(textwrap.fill(note, _WIDTH) for note in report.notes),
        ]
        return "\n\n".join(filter(None, parts))

    def markdown(self) -> str:
        report = self._escaped(_markdown)
        header, *body = (row for block in report._padded() for row in block)
        dashes = ["-" * (len(cell) - 1) for cell in header]
        rule = [f":{d}" if k < self.n_labels else f"{d}:" for k, d in enumerate(dashes)]
        parts = [
            f"**{report.title}**" if report.title else "",
            "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body)),
            "\n".join(f"- {name}: {value}" for name, value in report.measures),
            *report.notes,
        ]
        return "\n\n".join(filter(None, parts))

    def html(self) -> str:
        report = self._escaped(html.escape)

        def rows(block: Sequence[Sequence[str]], tag: str, labels: int) -> str:
            sides = ["left"] * labels + ["right"] * len(report.blocks[0][0])
            return "".join(
                "<tr>{}</tr>".format("".join(
                    f'<{tag} style="text-align:{side};padding:2px 8px">{cell}</{tag}>'
                    for cell, side in zip(row, sides, strict=False)
                ))
                for row in block
            )  # fmt: skip

        header, *others = report.blocks
        body = "".join(
            f'<tbody style="{_RULE}">{rows(b, "td", self.n_labels)}</tbody>' for b in others
        )
        parts = [
            f"<p><b>{report.title}</b></p>" * bool(report.title),
            f'<table style="{_TABLE}"><thead>{rows(header, "th", self.n_labels)}</thead>',
            f"{body}</table>",
            f'<table style="margin-top:1em"><tbody>{rows(report.measures, "td", 2)}</tbody></table>'
            * bool(report.measures),
            *(f"<p>{note}</p>" for note in report.notes),
        ]
        # The classes stop notebooks from typesetting text between dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    def latex(self) -> str:
        """It needs no package."""
        report = self._escaped(_latex)
        width = len(report.blocks[0][0])
        lines = [r"\begin{table}[htbp]", r"\centering"]
        lines += [rf"\caption{{{report.title}}}"] * bool(report.title)
        lines += [rf"\begin{{tabular}}{{{('l' * self.n_labels).ljust(width, 'r')}}}", r"\hline"]
        for block in report._padded():
            rows = (re.sub(r"(?<=[ (\[])-(?=\d)", "$-$", " & ".join(row)) for row in block)
            lines += [*(rf"{row} \\" for row in rows), r"\hline"]
        for name, value in report.measures:
            lines.append(rf"{name} & \multicolumn{{{width - 1}}}{{l}}{{{value}}} \\")
        lines += [r"\hline"] * bool(report.measures) + [r"\end{tabular}"]
        if report.notes:
            notes = " ".join(report.notes)
            lines.append(rf"\par\smallskip\parbox{{0.9\linewidth}}{{\footnotesize {notes}}}")
        return "\n".join([*lines, r"\end{table}"])


class Printable:
    """Shows as text in a terminal, and as HTML in a notebook."""

    def _report(self) -> Report:
        raise NotImplementedError

    def to_text(self) -> str:
        return self._report().text()

    def to_markdown(self) -> str:
        return self._report().markdown()

    def to_html(self) -> str:
        return self._report().html()

    def to_latex(self) -> str:
        return self._report().latex()

    __repr__ = to_text
    _repr_html_ = to_html
