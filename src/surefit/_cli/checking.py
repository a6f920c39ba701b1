"""The `check` command: drift, and where the response is at hand the model's assumptions too."""

from collections.abc import Collection
from pathlib import Path

import surefit
from surefit._checks.finding import SEVERITIES
from surefit._checks.findings import Findings
from surefit._checks.keys import names_a_group, time_rank
from surefit._checks.linear.exposure_as_feature import names_an_exposure
from surefit._cli.data import Data
from surefit._cli.remedies import in_flags
from surefit._cli.saved import Columns, Saved
from surefit._decisions.models import core, setting
from surefit._files.cells import Expected
from surefit._files.reading import Reading
from surefit._linear.inference.covariances import cluster_parts
from surefit.errors import DataError


def _findings(saved: Saved, data: Data, target: str | None) -> Findings:
    model, responses = saved.model, saved.responses(target)
    if target and not saved.is_supervised:
        raise saved.refusal("has no response")
    data.require_columns([target])
    data.require_rows()
    keys = [name for name in data.names if names_a_group(name) or time_rank(name) is not None]
    keys += [*filter(names_an_exposure, data.names), *filter(None, [setting([model], "time")])]
    keys += cluster_parts(getattr(core(model), "cluster", None))
    extra: dict[str, Expected] = dict.fromkeys(keys, "any")
    table = Columns(saved, data, extra | saved.scoring_columns(target)).whole()
    found, reason = surefit.drift(model, table, target), ""
    if saved.is_supervised and not (responses and set(responses) <= set(data.names)):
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
    found = _findings(saved := Saved(path), Data(reading), target)
    print(found.to_json() if as_json else in_flags(found, flags, saved.model))
    return set(SEVERITIES[SEVERITIES.index(found[0].severity) :]) if found else set()
