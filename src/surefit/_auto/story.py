"""What an automatic fit keeps: its models, and the evidence for them."""

from dataclasses import fields
from typing import Any

import pandas as pd

from surefit._auto.guess import Guess
from surefit._auto.predictor import Blend, Predictor
from surefit._auto.regions import Regions
from surefit._base.inputs import Inputs
from surefit._checks.finding import Breaks, Finding, Severity
from surefit._checks.findings import Findings
from surefit._data.categories import Level
from surefit._saved import record
from surefit._types import Floats, Integers
from surefit.errors import SurefitError


@record
class Standing:
    """A candidate's loss on the shared folds, and its difference from the lowest."""

    model: str
    loss: float
    difference: float
    lower: float
    upper: float
    readable: bool
    description: str


@record
class Gap:
    """The readable model's loss less the best opaque model's."""

    readable: str
    ceiling: str
    difference: float
    lower: float
    upper: float
    ceiling_loss: float


@record
class Selection:
    metric: str
    standings: tuple[Standing, ...]
    skipped: dict[str, str]
    choice: str
    members: tuple[str, ...]  # the choice itself, unless that is a blend
    reason: str
    readable: str | None
    gap: Gap | None
    n_folds: int
    n_rows: int

    def is_valid(self) -> bool:
        return self.choice in (standing.model for standing in self.standings)


@record
class Score:
    metric: str
    estimate: float
    lower: float
    upper: float
    baseline: float


@record
class HeldOutRows:
    """Predictions of the chosen kind of model, each made without its row."""

    positions: Integers  # in the user's table
    n_test: int  # the last so many had no part in the choice
    predicted: Floats

    def is_valid(self) -> bool:
        is_flat = self.positions.ndim == 1 and self.predicted.ndim in (1, 2)
        return is_flat and 0 <= self.n_test <= len(self.positions) == len(self.predicted)


@record
class KeptFinding:
    code: str
    severity: Severity
    columns: tuple[str, ...]
    statistic: float
    message: str
    remedy: str
    breaks: Breaks


def _no_picture(ax: Any) -> None:
    raise SurefitError("A model file keeps no pictures. Run surefit.check(model, X, y) for them.")


@record
class KeptFindings:
    subject: str
    found: tuple[KeptFinding, ...]
    passed: tuple[str, ...]
    skipped: dict[str, str]

    @classmethod
    def of(cls, findings: Findings) -> "KeptFindings":
        found = tuple(
            KeptFinding(
                f.code, f.severity, tuple(map(str, f.columns)), float(f.statistic), f.message,
                f.remedy, f.breaks,
            )
            for f in findings
        )  # fmt: skip
        return cls(findings.subject, found, findings.passed, findings.skipped)

    def restored(self) -> Findings:
        found = (Finding(**vars(kept), draw=_no_picture) for kept in self.found)
        return Findings(self.subject, found, self.passed, self.skipped)


@record
class AutoFit:
    inputs: Inputs
    classes: tuple[Level, ...]
    class_dtype: str
    family: str
    chosen: Blend
    readable: Predictor | None  # None if it is in `chosen`, or if none could be fitted
    regions: Regions
    guesses: tuple[Guess, ...]
    selection: Selection
    scores: tuple[Score, ...]
    n_test_rows: int
    held_out: HeldOutRows
    findings: KeptFindings
    notes: tuple[str, ...]

    def is_valid(self) -> bool:
        return len(self.selection.members) == len(self.chosen.members) and len(self.scores) > 0

    @property
    def models(self) -> dict[str, Any]:
        pairs = zip(self.selection.members, self.chosen.members, strict=True)
        found = {name: member.model for name, member in pairs}
        if self.readable is not None:
            found[str(self.selection.readable)] = self.readable.model
        return found


def as_frame(kind: Any, records: tuple[Any, ...]) -> Any:
    return pd.DataFrame(list(map(vars, records)), columns=[field.name for field in fields(kind)])
