"""`surefit predict`."""

from pathlib import Path
from typing import Any

from sklearn.base import is_classifier

from surefit._cli import large
from surefit._cli.data import Data
from surefit._cli.kinds import matrices
from surefit._cli.saved import Columns, Saved
from surefit._cli.writing import require_writable, with_kept, write_predictions
from surefit._decisions.models import is_automatic
from surefit._files.cells import Expected
from surefit._files.reading import Reading, total_row_notice
from surefit._runtime.messages import warn
from surefit._types import Array
from surefit.errors import SurefitWarning


def predict(path: Path, reading: Reading, out: Path | None, is_rate: bool, keep: list[str]) -> None:
    data = Data(reading, keeps_blanks=True)  # so that the output lines up with the file
    if out is not None:
        require_writable(out, [path, *data.paths])
    model = (saved := Saved(path)).model
    if not (hasattr(model, "predict") or matrices.is_unsupervised(model)):
        raise saved.refusal("does not predict")
    data.require_columns(keep)
    if notice := total_row_notice(data.file):
        warn(notice, SurefitWarning)
    columns, roles = Columns(saved, data, {}, is_rate), {"exposure": 1.0} if is_rate else {}

    def outputs(table: Any, given: Any) -> dict[str, Any]:
        found = _predictions(model, table, roles) | _regions(model, table, roles)
        return with_kept(found, given, keep)

    if data.files is None:
        return write_predictions([outputs(columns.whole(), data.file.table)], out)
    wanted: dict[str, Expected] = {**dict.fromkeys(keep, "text"), **columns.expected}
    files = data.typed(wanted) if wanted else data.files
    results = large.results_of(lambda own: outputs(columns.conformed(own), own), files, True)
    return write_predictions(results, out)


def _predictions(model: Any, table: Any, roles: dict[str, float]) -> dict[str, Array]:
    if matrices.is_unsupervised(model):
        return matrices.outputs(model, table)
    predicted, names = model.predict(table, **roles), model._target_names()
    if hasattr(model, "predict_proba"):
        probabilities = zip(model.classes_.tolist(), model.predict_proba(table).T, strict=True)
        return {"prediction": predicted} | {f"probability_{c}": p for c, p in probabilities}
    if len(names) > 1:
        return {f"prediction_{n}": p for n, p in zip(names, predicted.T, strict=True)}
    return {"prediction": predicted.ravel()}


def _regions(model: Any, table: Any, roles: dict[str, float]) -> dict[str, Array]:
    """The columns of a conformal model's intervals or sets."""
    if not (is_automatic(model) or type(model).__name__ == "Conformal"):
        return {}
    if is_classifier(model):
        sets = zip(model.classes_.tolist(), model.predict_set(table).T, strict=True)
        return {f"in_set_{label}": column for label, column in sets}
    if "exposure" in roles:
        warn("--rate gives no intervals: they hold for each row's own exposure.", SurefitWarning)
        return {}
    lower, upper = model.predict_interval(table, **roles).T
    return {"lower": lower, "upper": upper}
