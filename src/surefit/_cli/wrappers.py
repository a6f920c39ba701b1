"""`--calibrate` and `--level`."""

from typing import Any

from sklearn.base import is_classifier, is_regressor

from surefit._auto.base import AutoModel
from surefit._decisions.calibrated import Calibrated
from surefit._decisions.conformal import Conformal
from surefit._decisions.models import layers
from surefit._runtime.messages import warn
from surefit._types import Array
from surefit.errors import SurefitError, SurefitWarning

_FOLDS = 5


def wrap(model: Any, calibrate: bool, level: float | None) -> Any:
    """Both use folds, so that the model inside is the one that all rows give."""
    seed = getattr(model, "random_state", 0)
    if calibrate:
        if not is_classifier(model):
            raise SurefitError("--calibrate applies only to a response of classes.")
        model = Calibrated(model, cv=_FOLDS, random_state=seed)
    if level is not None:
        if not (is_classifier(model) or is_regressor(model)):
            raise SurefitError("--level applies only to a model with a response.")
        model = Conformal(model, level, cv=_FOLDS, random_state=seed)
    return model


def describe(model: Any) -> list[str]:
    lines = []
    for layer in reversed(layers(model)):
        if isinstance(layer, Calibrated):
            lines.append(f"Probabilities are calibrated out of fold ({layer.method_}).")
        elif isinstance(layer, Conformal):
            kind = "Sets hold each class" if is_classifier(layer) else "Intervals hold the response"
            lines.append(f"{kind} {100 * layer.level:g}% of the time (cross-validation+).")
    return lines


def regions(model: Any, table: Any, roles: dict[str, float]) -> dict[str, Array]:
    """The columns of a conformal model's intervals or sets."""
    if not isinstance(model, Conformal | AutoModel):
        return {}
    if is_classifier(model):
        sets = zip(model.classes_.tolist(), model.predict_set(table).T, strict=True)
        return {f"in_set_{label}": column for label, column in sets}
    if "exposure" in roles:
        warn("--rate gives no intervals: they hold for each row's own exposure.", SurefitWarning)
        return {}
    lower, upper = model.predict_interval(table, **roles).T
    return {"lower": lower, "upper": upper}
