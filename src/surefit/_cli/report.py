"""`--report`."""

import hashlib
import shlex
from pathlib import Path
from typing import Any

from surefit._auto import streaming
from surefit._base.roles import Arguments
from surefit._checks.capacity import is_lean
from surefit._checks.context import Context
from surefit._chunks.files import Files
from surefit._cli import large
from surefit._cli.outputs import Outputs
from surefit._cli.remedies import in_flags
from surefit._decisions.models import core, is_automatic
from surefit._files.reading import Reading
from surefit._linear.base import LinearEstimator
from surefit._report.document import Origin, compose
from surefit._report.evidence import gather


def _digest(reading: Reading, X: Any) -> str:
    """Of several files, that of their bytes one after another."""
    if not isinstance(X, Files):
        return hashlib.sha256(reading.content()).hexdigest()
    digest = hashlib.sha256()
    for path in X.paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def _is_lean(model: Any) -> bool:
    return isinstance(model, LinearEstimator) or is_lean(model)


def _rows(model: Any, given: Arguments) -> tuple[Arguments, streaming.Draw | None]:
    """Those to report on. A sample will do, unless the model could have learnt them by heart."""
    if not isinstance(given.X, Files):
        return given, None
    if is_automatic(model):  # the same rows that made its choice
        return streaming.in_memory(given, "--report")
    if core(model)._fitted.inputs.n_rows > streaming.SAMPLE_ROWS and _is_lean(core(model)):
        return (draw := streaming.drawn(given)).arguments, draw
    return given._replace(X=large.whole(given.X)), None


def write_report(
    model: Any, X: Any, target: str | None, reading: Reading, path: Path, outputs: Outputs
) -> None:
    seed = getattr(model, "random_state", None) or 0
    given, draw = _rows(model, Arguments(X, target))
    evidence = gather(Context(model, given, seed=seed), are_new=False, draw=draw)
    evidence.findings = in_flags(evidence.findings, outputs.flags, model)
    name = "standard input" if reading.is_piped else reading.path.name
    provenance = {"Data": name, "SHA-256": _digest(reading, X)}
    compose(evidence, seed, Origin(shlex.join(outputs.command), True, provenance)).save(path)
