"""The `check` command: drift, and where the response is at hand the model's assumptions too."""

import re
import shlex
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from sklearn.base import is_classifier, is_regressor

import surefit
from surefit._checks.finding import SEVERITIES, Finding
from surefit._checks.findings import Findings
from surefit._checks.keys import names_a_group, time_rank
from surefit._checks.linear.exposure_as_feature import names_an_exposure
from surefit._cli.commands import open_data, read_for, responses_of, scoring_columns
from surefit._decisions.models import core, setting
from surefit._files.cells import Expected
from surefit._files.reading import Reading
from surefit._linear.inference.covariances import cluster_parts
from surefit.errors import DataError, SurefitError

_ARGUMENT = re.compile(r"""(?:, )?\b(\w+)=('[^']*'|"[^"]*"|[\w.+-]*\w)""")


def _with_flags(finding: Finding, flags: Collection[str]) -> Finding:
    """Its remedy in the words of `surefit fit`, where that has them."""

    def as_flag(match: re.Match[str]) -> str:
        name, value = match[1], match[2]
        if name not in flags or value in ("None", "False"):
            return match[0]
        value = shlex.quote(value[1:-1] if value[0] in "'\"" else value)
        flag = f"--{name.replace('_', '-')}" + f" {value}" * (value != "True")
        return " " * match[0].startswith(",") + flag

    remedy = _ARGUMENT.sub(as_flag, finding.remedy).replace("Calibrated(model)", "--calibrate")
    return replace(finding, remedy=remedy)


def in_flags(found: Findings, flags: Collection[str]) -> Findings:
    worded = (_with_flags(finding, flags) for finding in found)
    return Findings(found.subject, worded, found.passed, found.skipped)


def _findings(model: Any, path: Path, reading: Reading, target: str | None) -> Findings:
    is_supervised = is_classifier(model) or is_regressor(model)
    if target and not is_supervised:
        raise SurefitError(f"{path} holds a {type(model).__name__}, which has no response.")
    responses, (files, file) = (
        responses_of(model, target) if is_supervised else (),
        open_data(reading),
    )
    reading.require_columns(file, [*filter(None, [target])])
    names = file.table.column_names
    keys = [name for name in names if names_a_group(name) or time_rank(name) is not None]
    keys += [*filter(names_an_exposure, names), *filter(None, [setting([model], "time")])]
    keys += cluster_parts(getattr(core(model), "cluster", None))
    extra: dict[str, Expected] = dict.fromkeys(keys, "any")
    extra |= scoring_columns(model, responses)
    table = read_for(model, path, reading, False, extra, (files, file))
    found, reason = surefit.drift(model, table, target), ""
    if is_supervised and not (responses and set(responses) <= set(names)):
        reason = "they need the response. Add its column, or name it with --target."
    try:
        own = (
            Findings("", (), (), {"the assumptions": reason})
            if reason
            else surefit.check(model, table, target)
        )
    except DataError as error:
        if not found:
            raise
        own = Findings("", (), (), {"the assumptions": str(error)})  # drift has named the cause
    own.subject = found.subject.removeprefix("Drift of ")
    return own + found._without(own)


def check(
    path: Path, reading: Reading, target: str | None, as_json: bool, flags: Collection[str]
) -> set[str]:
    """Prints the findings, and gives each severity that the worst of them reaches."""
    found = _findings(surefit.load(path), path, reading, target)
    print(found.to_json() if as_json else in_flags(found, flags))
    return set(SEVERITIES[SEVERITIES.index(found[0].severity) :]) if found else set()
