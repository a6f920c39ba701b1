"""Kernel models and neighbours."""

from typing import Any

import surefit
from surefit._cli.kinds.common import headline
from surefit.errors import SurefitError

# For each --model, its classifier and its regressor.
KINDS: dict[str, tuple[str | None, str | None]] = {
    "svm": ("SVC", None),
    "linear-svm": ("LinearSVC", None),
    "kernel-ridge": (None, "KernelRidge"),
    "gp": (None, "GaussianProcessRegressor"),
    "knn": ("KNeighborsClassifier", "KNeighborsRegressor"),
    "local": (None, "LocallyWeightedRegression"),
}
_FIGURES = {
    "kernel_": "Kernel",
    "alpha_": "Alpha",
    "n_neighbors_": "Neighbours",
    "bandwidth_": "Bandwidth",
    "margin_": "Margin",
    "noise_std_": "Noise, as a standard deviation",
    "log_marginal_likelihood_value_": "Log marginal likelihood",
}


def choose(kind: str, family: str, has_classes: bool) -> Any:
    classifier, regressor = KINDS[kind]
    if name := classifier if has_classes else regressor if family == "gaussian" else None:
        return getattr(surefit, name)()
    remedies = ["--family multinomial for classes"] * bool(classifier)
    remedies += ["--family gaussian for numbers"] * bool(regressor)
    raise SurefitError(
        f"--model {kind} has no {family} family for this response. Use {' or '.join(remedies)}, "
        "or another --model."
    )


def describe(model: Any) -> str:
    lines = [headline(model)]
    for attribute, label in _FIGURES.items():
        if isinstance(value := getattr(model, attribute, None), int | float):
            lines.append(f"{label}: {value:.6g}")
        elif callable(value):
            lines.append(f"{label}: {value!r}")
    if hasattr(model, "n_support_"):
        lines.append(f"Support vectors: {model.n_support_.sum():,}")
    if errors := getattr(model, "cv_errors_", None):
        lines.append(f"Held-out squared error: {min(errors.values()):.6g}")
    return "\n".join(lines)
