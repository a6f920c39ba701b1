"""Generative and unsupervised models."""

from typing import Any

import pandas as pd

import surefit
from surefit._cli.kinds.common import headline
from surefit._runtime.messages import printable
from surefit._types import Array
from surefit.errors import SurefitError

CLASSIFIERS = {
    "multinomial-nb": "MultinomialNB",
    "bernoulli-nb": "BernoulliNB",
    "gaussian-nb": "GaussianNB",
    "lda": "LinearDiscriminantAnalysis",
    "qda": "QuadraticDiscriminantAnalysis",
}
UNSUPERVISED = {
    "kmeans": "KMeans",
    "mixture": "GaussianMixture",
    "bayesian-mixture": "BayesianGaussianMixture",
    "pca": "PCA",
    "ppca": "ProbabilisticPCA",
    "ica": "ICA",
}
KINDS = CLASSIFIERS | UNSUPERVISED

_FIGURES = {
    "alpha_": "Alpha",
    "shrinkage_": "Shrinkage",
    "n_components_": "Components",
    "inertia_": "Inertia",
    "lower_bound_": "Objective, per row",
    "noise_variance_": "Noise variance",
}
_SHARES = {"explained_variance_ratio_": "variance", "weights_": "share", "cluster_sizes_": "rows"}
_SHOWN = 12


def is_unsupervised(model: Any) -> bool:
    return type(model).__name__ in UNSUPERVISED.values()


def choose(kind: str, family: str | None) -> Any:
    if family is not None and (kind in UNSUPERVISED or family not in ("binomial", "multinomial")):
        raise SurefitError(f"--model {kind} has no {family} family. Leave --family out.")
    return getattr(surefit, KINDS[kind])()


def describe(model: Any) -> str:
    lines = [headline(model)]
    lines += [
        f"{label}: {getattr(model, a):.6g}" for a, label in _FIGURES.items() if hasattr(model, a)
    ]
    table = _table(model).map(lambda value: printable(value) if isinstance(value, str) else value)
    return "\n".join([*lines, "", table.to_string(float_format="{:.4g}".format, max_cols=_SHOWN)])


def _table(model: Any) -> pd.DataFrame:
    """A row for each column of the data, and a column for each class, cluster or component."""
    if hasattr(model, "top_terms"):
        return model.top_terms(5)
    source = next(
        a for a in ("cluster_centers_", "means_", "theta_", "components_") if hasattr(model, a)
    )
    values, names = getattr(model, source), [*map(printable, model.column_names_[: 2 * _SHOWN])]
    rows = [values[:, k] for k in range(len(names))]
    if hasattr(model, "classes_"):
        return pd.DataFrame(rows, names, [printable(str(label)) for label in model.classes_])
    shares = {f"({label})": getattr(model, a) for a, label in _SHARES.items() if hasattr(model, a)}
    return pd.DataFrame([*shares.values(), *rows], [*shares, *names])


def outputs(model: Any, table: Any) -> dict[str, Array]:
    """An unsupervised model's clusters or scores."""
    if not hasattr(model, "predict"):
        return {f"component_{k}": scores for k, scores in enumerate(model.transform(table).T)}
    labels = model.predict(table)
    if (dropped := labels < 0).any():
        labels = labels.astype(object)
        labels[dropped] = None
    found = {"cluster": labels}
    if hasattr(model, "predict_proba"):
        found |= {f"probability_{k}": p for k, p in enumerate(model.predict_proba(table).T)}
        found["log_density"] = model.score_samples(table)
    return found
