"""The outcome of all checks, as a sequence, as text, as HTML and as JSON."""

import html
import json
import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, overload

import numpy as np

from surefit._checks.finding import BREAKS, SEVERITIES, Finding
from surefit._runtime.messages import counted, printable

_WIDTH = 100
_BROKEN = {
    "predictions": "predictions",
    "scores": "held-out scores",
    "coefficients": "coefficients",
    "errors": "only the error bars",
}
_COLOURS = {"high": "#c62828", "medium": "#b26a00", "low": "#607d8b"}
_MOST_NAMED = 5
_CAUSES_FIRST = {"target_leakage": -2, "influence": -1, "miscalibration": 1, "no_skill": 2}


def _harm(finding: Finding) -> tuple[int, int, int]:
    place = _CAUSES_FIRST.get(finding.code, 0)
    return SEVERITIES.index(finding.severity), BREAKS.index(finding.breaks), place


def _heading(finding: Finding) -> str:
    names, more = finding.columns[:_MOST_NAMED], len(finding.columns) - _MOST_NAMED
    where = f" in {', '.join(names)}" * bool(names) + f" and {more:,} more" * (more > 0)
    return printable(f"{finding.code}{where}: breaks {_BROKEN[finding.breaks]}")


def paragraph(text: str, indent: int = 0, later_indent: int = 0) -> str:
    return textwrap.fill(
        printable(text), _WIDTH, initial_indent=" " * indent, subsequent_indent=" " * later_indent,
        break_long_words=False, break_on_hyphens=False,
    )  # fmt: skip


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else repr(value)


class Findings(Sequence[Finding]):
    """What is wrong, in order of harm. It is empty, and so false, if nothing is.

    Index it by position or by code; `"overdispersion" in findings` works too.

    Attributes
    ----------
    codes : tuple of str
        Of each finding.
    passed : tuple of str
        The checks that were made and found nothing.
    skipped : dict
        The reason for each check that suits the model, but could not be made.
    """

    def __init__(
        self,
        subject: str,
        found: Iterable[Finding],
        passed: Iterable[str],
        skipped: Mapping[str, str],
    ) -> None:
        self.subject, self._found = subject, tuple(sorted(found, key=_harm))
        self.codes = tuple(finding.code for finding in self._found)
        self.passed, self.skipped = tuple(passed), dict(skipped)

    def __len__(self) -> int:
        return len(self._found)

    @overload
    def __getitem__(self, key: int | str) -> Finding: ...
    @overload
    def __getitem__(self, key: slice) -> Sequence[Finding]: ...
    def __getitem__(self, key: int | str | slice) -> Finding | Sequence[Finding]:
        if isinstance(key, str):
            if key not in self.codes:
                raise KeyError(f"There is no finding {key!r}, only {list(self.codes)}.")
            return self._found[self.codes.index(key)]
        return self._found[key]

    def __contains__(self, item: object) -> bool:
        return item in (self.codes if isinstance(item, str) else self._found)

    def __add__(self, other: "Findings") -> "Findings":
        passed, skipped = self.passed + other.passed, self.skipped | other.skipped
        return Findings(self.subject, (*self, *other), passed, skipped)

    def _without(self, other: "Findings") -> "Findings":
        """The outcome of the checks that `other` does not have too."""
        return self._only(
            {*self.codes, *self.passed, *self.skipped} - {*other.codes, *other.passed}
        )

    def _only(self, codes: Collection[str]) -> "Findings":
        """The outcome of these checks."""
        found = (finding for finding in self if finding.code in codes)
        skipped = {code: reason for code, reason in self.skipped.items() if code in codes}
        return Findings(self.subject, found, filter(codes.__contains__, self.passed), skipped)

    def _title(self) -> str:
        found = counted(len(self), "finding") if self else "no findings"
        return printable(f"{self.subject}: {found}")

    def _notes(self) -> list[str]:
        by_reason: dict[str, list[str]] = {}
        for code, reason in self.skipped.items():
            by_reason.setdefault(reason, []).append(code)
        skipped = [f"Skipped {', '.join(codes)}: {why}" for why, codes in by_reason.items()]
        return [f"Passed: {', '.join(self.passed)}."] * bool(self.passed) + skipped

    def to_text(self) -> str:
        parts = [self._title()]
        for finding in self:
            lines = finding.message, f"Remedy: {finding.remedy}"
            body = "\n".join(paragraph(line, 8, 8) for line in lines)
            parts.append(f"{finding.severity.upper():<8}{_heading(finding)}\n{body}")
        parts.append("\n".join(map(paragraph, self._notes())))
        return "\n\n".join(filter(None, parts))

    def to_html(self) -> str:
        def text(words: str) -> str:
            return html.escape(printable(words))

        items = "".join(
            f'<div style="border-left:4px solid {_COLOURS[f.severity]};padding:2px 10px;'
            f'margin:8px 0"><b style="color:{_COLOURS[f.severity]}">{f.severity.upper()}</b> '
            f"<b>{text(_heading(f))}</b><br>{text(f.message)}<br>"
            f"<i>Remedy:</i> {text(f.remedy)}</div>"
            for f in self
        )
        notes = "".join(f'<p style="opacity:0.7">{text(note)}</p>' for note in self._notes())
        # The classes stop notebooks from typesetting text between dollar signs.
        start = '<div class="tex2jax_ignore mathjax_ignore" style="max-width:60em">'
        return f"{start}<p><b>{text(self._title())}</b></p>{items}{notes}</div>"

    def to_dict(self) -> dict[str, Any]:
        return {
            "subject": self.subject,
            "findings": [finding.to_dict() for finding in self],
            "passed": list(self.passed),
            "skipped": dict(self.skipped),
        }

    def to_json(self, indent: int | None = 2) -> str:
        return json.dumps(self.to_dict(), indent=indent, default=_plain, allow_nan=False)

    __repr__ = to_text
    _repr_html_ = to_html
