"""A mixture's component has shrunk onto a few rows, or onto tied values."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from surefit._checks.context import Context
from surefit._checks.finding import Finding, graded, spelled
from surefit._checks.origins import distinct
from surefit._checks.points import Cloud, cloud
from surefit._checks.remedies import formula_without
from surefit._engines.matrices.matrix import Matrix
from surefit._runtime.messages import counted, listed
from surefit._types import Floats, Integers, Mask
from surefit._unsupervised.mixture_base import MixtureModel
from surefit.plot._axes import label_axes

_FLAT = 1e-4  # a variance, as a share of the whole mixture's in that direction


class _Collapse(NamedTuple):
    component: int
    n_rows: float
    columns: Integers  # in which it is flat
    flatness: float
    is_small: bool  # it has too few rows for a covariance
    is_member: Mask


def applies(context: Context) -> bool:
    return isinstance(context.model, MixtureModel)


def _flat_directions(covariance: Floats, whole: Floats) -> tuple[Floats, float]:
    """As columns, the axes if any are flat; and the least share of the whole variance."""
    ratios = covariance.diagonal() / whole.diagonal()
    if ratios.min() < _FLAT:
        return np.eye(len(ratios))[:, ratios < _FLAT], float(ratios.min())
    ratios, directions = scipy.linalg.eigh(covariance, whole)
    return directions[:, ratios < _FLAT], float(ratios[0])


def _collapses(model: Any, own: Cloud, labels: Integers) -> Iterator[_Collapse]:
    fit = model._fitted
    shares, means, covariances = fit.mixture.shares, fit.mixture.means, fit.mixture.covariances
    if covariances.ndim == 2:
        covariances = covariances[:, :, None] * np.eye(fit.width)
    gaps = means - shares @ means
    whole = np.tensordot(shares, covariances, 1) + (gaps.T * shares) @ gaps
    scale, needed = np.sqrt(whole.diagonal()), {"full": fit.width, "tied": 0}.get(fit.shape, 1)
    whole, covariances = whole / np.outer(scale, scale), covariances / np.outer(scale, scale)
    for k in np.flatnonzero(shares * fit.inputs.n_rows >= 0.5).tolist():
        directions, flatness = _flat_directions(covariances[k], whole + 1e-9 * np.eye(fit.width))
        # A component may be narrow because its rows are. Then they, not the floor, set its width.
        along = (own.dense[labels == k] - means[k]) / scale @ directions
        widths = np.einsum("ja,jk,ka->a", directions, covariances[k], directions)
        is_floor = ~(np.square(along).mean(axis=0) > 0.5 * widths)
        if is_floor.any():
            loads, n_rows = np.abs(directions[:, is_floor]), shares[k] * fit.inputs.n_rows
            columns = np.flatnonzero((loads > 0.3 * loads.max(axis=0)).any(axis=1))
            yield _Collapse(k, n_rows, columns, flatness, n_rows < needed + 0.5, labels == k)


def _n_values(own: Cloud) -> Integers:
    return np.asarray(np.count_nonzero(np.diff(np.sort(own.dense, axis=0), axis=0), axis=0) + 1)


def _remedy(model: Any, own: Cloud, found: list[_Collapse]) -> tuple[str, dict[str, Any]]:
    fit, flat = model._fitted, [j for c in found if not c.is_small for j in c.columns]
    is_coarse = _n_values(own) <= max(len(fit.mixture.shares), 3)
    if is_coarse[flat].any():  # were only those left out, components would settle on the next
        imputation = fit.inputs.schema.imputation
        is_made = np.isin(
            model.column_names_, [*imputation.indicators.values()] if imputation else []
        )
        names = distinct(own.origins[j] for j in np.flatnonzero(is_coarse & ~is_made))
        arguments = {"missing": "drop"} if is_made.any() else {}
        arguments |= {"formula": formula_without(model, names)} if names else {}
        if len(names) < len(fit.inputs.schema.names):
            return "Leave out indicators and columns of few values, with", arguments
    elif fit.shape != "tied":
        return "Let the components share a covariance, with", {"covariance_type": "tied"}
    floor = 0.01 * own.dense[:, found[0].columns].var(axis=0).max()
    return "Raise the floor, with", {"reg_covar": float(f"{floor:.1g}")}


def _draw(own: Cloud, names: Any, j: int, is_member: Mask, ax: Any) -> None:
    other = int((_n_values(own) * (np.arange(len(names)) != j)).argmax())
    height = own.dense[:, other] if other != j else np.arange(len(is_member))
    ax.scatter(own.dense[~is_member, j], height[~is_member], 6, "0.7", lw=0)
    ax.scatter(own.dense[is_member, j], height[is_member], 14, "C3", lw=0, label="this component")
    ax.legend()
    label_axes(ax, names[j], names[other] if other != j else "row")


def collapses(context: Context) -> list[_Collapse]:
    """The largest first. Ask for them through `context.shared`."""
    own = context.shared(cloud)
    labels = context.model._joint(Matrix.of(own.dense)).argmax(axis=1)
    return sorted(_collapses(context.model, own, labels), key=lambda found: -found.n_rows)


def run(context: Context) -> Iterator[Finding]:
    model, own = context.model, context.shared(cloud)
    if not (found := context.shared(collapses)):
        return
    worst, (words, arguments) = found[0], _remedy(model, own, found)
    names = distinct(own.origins[j] for c in found if not c.is_small for j in c.columns)
    rows, share = counted(round(worst.n_rows), "row"), worst.n_rows / model._fitted.inputs.n_rows
    cause = f"holds only {rows}, too few for a covariance"
    if not worst.is_small:
        flat = distinct(own.origins[j] for j in worst.columns)
        cause = f"holds {rows} that do not vary in {listed(flat, 4)}"
    yield Finding(
        "collapsed_component",
        graded(share, 0.0, 0.1),
        names,
        worst.flatness,
        f"Component {worst.component} {cause}. Its width is only the floor, reg_covar, so the "
        "floor decides its density, the likelihood and the BIC."
        + f" {counted(len(found) - 1, 'other component')} collapsed too."
        * (len(found) > 1),
        f"{words} {spelled(arguments)}.",
        breaks="predictions",
        draw=partial(_draw, own, model.column_names_, worst.columns[0], worst.is_member),
        arguments=arguments,
    )
