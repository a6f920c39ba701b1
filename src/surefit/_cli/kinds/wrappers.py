"""`--calibrate` and `--level`."""

from typing import Any

from sklearn.base import is_classifier, is_regressor

from surefit._cli.kinds import named
from surefit._decisions.calibrated import Calibrated
from surefit._decisions.conformal import Conformal
from surefit._decisions.models import core, layers
from surefit.errors import SurefitError

_FOLDS = 5


def wrap(model: Any, calibrate: bool | None, level: float | None) -> Any:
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


def describe(model: Any, kind: str) -> str:
    lines = [named.describe(core(model), kind)]
    for layer in reversed(layers(model)):
        if isinstance(layer, Calibrated):
            lines.append(f"Probabilities are calibrated out of fold ({layer.method_}).")
        elif isinstance(layer, Conformal):
            what = "Sets hold each class" if is_classifier(layer) else "Intervals hold the response"
            lines.append(f"{what} {100 * layer.level:g}% of the time (cross-validation+).")
    return "\n\n".join(lines)
