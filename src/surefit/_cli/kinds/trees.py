"""Trees, forests and boosting."""

from typing import Any

import numpy as np

import surefit
from surefit._cli.kinds.common import headline
from surefit._runtime.messages import counted, printable
from surefit.errors import SurefitError

KINDS = {"tree": "DecisionTree", "forest": "RandomForest", "boosting": "GradientBoosting"}
ENDINGS = ("Regressor", "Classifier")
_SHOWN_DEPTH, _SHOWN_COLUMNS = 4, 15


def robust_losses() -> tuple[str, ...]:
    from surefit._trees.objectives import ROBUST_LOSSES  # which imports all of boosting

    return ROBUST_LOSSES


def choose(kind: str, family: str, has_classes: bool, parameters: dict[str, Any]) -> Any:
    """The estimator for these flags. Any of `parameters` that it spells otherwise are renamed."""
    model = getattr(surefit, KINDS[kind] + ENDINGS[has_classes])()
    if kind == "boosting":
        return model if has_classes else model.set_params(family=family)
    if "max_leaves" in parameters:
        parameters["max_leaf_nodes"] = parameters.pop("max_leaves")
    if "exposure" not in parameters and not has_classes and family != "gaussian":
        raise SurefitError(
            f"--model {kind} fits a mean or classes, and has no {family} family for this response. "
            "Use --model boosting, or --family gaussian."
        )
    # Out-of-bag rows lie among a tree's own in time, so their score would flatter a forecast.
    return model.set_params(oob_score="time" not in parameters) if kind == "forest" else model


def describe(model: Any) -> str:
    fit = model._fitted
    n_leaves = (len(fit.trees.left) + len(fit.trees)) // 2
    leaves = f"{n_leaves:,} {'leaves' if n_leaves > 1 else 'leaf'}"
    lines = [f"{headline(model)}, {counted(len(fit.trees), 'tree')}, {leaves}"]
    if hasattr(model, "oob_score_"):
        lines.append(f"Out-of-bag {'accuracy' if fit.classes else 'R^2'}: {model.oob_score_:.4f}")
    if len(losses := getattr(model, "validation_loss_", ())):
        lines.append(f"Held-out loss: {losses[model.n_estimators_ - 1]:.6g}")
    shares = model.feature_importances_
    leading = np.argsort(-shares, kind="stable")[:_SHOWN_COLUMNS]
    lines += ["", "Share of gain"]
    lines += [f"{shares[k]:7.1%}  {printable(fit.inputs.schema.names[k])}" for k in leading]
    if hasattr(model, "rules"):
        is_cut = model.get_depth() > _SHOWN_DEPTH
        lines += ["", f"The top {_SHOWN_DEPTH} levels" if is_cut else "Rules"]
        lines.append(model.rules(_SHOWN_DEPTH))
    return "\n".join(lines)
