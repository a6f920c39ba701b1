"""The `check` command: drift, and where the response is at hand the model's assumptions too."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from sklearn.base import is_classifier, is_regressor

import surefit
from surefit._checks.finding import SEVERITIES
from surefit._checks.findings import Findings
from surefit._checks.keys import names_a_group, time_rank
from surefit._checks.linear.exposure_as_feature import names_an_exposure
from surefit._cli.commands import open_data, read_for, responses_of, scoring_columns
from surefit._cli.remedies import in_flags
from surefit._decisions.models import core, setting
from surefit._files.cells import Expected
from surefit._files.reading import Reading
from surefit._linear.inference.covariances import cluster_parts
from surefit.errors import DataError, SurefitError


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
