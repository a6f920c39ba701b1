"""`--report`."""

import hashlib
import shlex
from pathlib import Path
from typing import Any

from surefit._base.roles import Arguments
from surefit._checks.context import Context
from surefit._chunks.files import Files
from surefit._cli import large
from surefit._cli.outputs import Outputs
from surefit._cli.remedies import in_flags
from surefit._files.reading import Reading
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


def write_report(
    model: Any, X: Any, target: str | None, reading: Reading, path: Path, outputs: Outputs
) -> None:
    seed = getattr(model, "random_state", None) or 0
    given = Arguments(large.whole(X) if isinstance(X, Files) else X, target)
    evidence = gather(Context(model, given, seed=seed), are_new=False)
    evidence.findings = in_flags(evidence.findings, outputs.flags)
    name = "standard input" if reading.is_piped else reading.path.name
    provenance = {"Data": name, "SHA-256": _digest(reading, X)}
    compose(evidence, seed, Origin(shlex.join(outputs.command), True, provenance)).save(path)
