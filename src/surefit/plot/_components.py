"""Pictures of components and clusters."""

from typing import Any

import numpy as np

from surefit._engines.matrices.projection import Projector
from surefit._runtime.messages import require_count, require_number, suggestion
from surefit._types import Floats
from surefit.errors import SurefitError
from surefit.plot._axes import label_axes, new_axes

_MOST_POINTS = 5_000


def _require(model: Any, attribute: str, needed: str) -> None:
    model._require_fitted()
    if not hasattr(model, attribute):
        raise SurefitError(f"This plot needs {needed}, not {type(model).__name__}.")


def _thinned(n_rows: int) -> slice:
    return slice(None, None, -(-n_rows // _MOST_POINTS))


def scree(model: Any, *, ax: Any = None) -> Any:
    """Each component's share of the variance, and their running total."""
    _require(model, "explained_variance_ratio_", "a PCA")
    ax, shares = new_axes(ax), model.explained_variance_ratio_
    places = np.arange(1, len(shares) + 1)
    ax.bar(places, shares, color="C0", label="Each")
    ax.plot(places, shares.cumsum(), ".-", color="C1", label="Together")
    ax.set_ylim(0, 1.03)
    ax.locator_params(axis="x", integer=True)
    ax.yaxis.set_major_formatter("{x:.0%}")
    ax.legend(loc="center right")
    label_axes(ax, "Component", "Share of the variance")
    return ax


def biplot(
    model: Any, X: Any, *, components: tuple[int, int] = (0, 1), n_arrows: int = 10, ax: Any = None
) -> Any:
    """The rows' scores on two components, with arrows for the columns that load on them most."""
    _require(model, "noise_variance_", "a PCA")
    require_count("n_arrows", n_arrows, 1)
    for position in (pair := list(components)):
        require_count("components", position, 0, model.n_components_ - 1)
    ax, scores = new_axes(ax), model.transform(X)[:, pair]
    ax.scatter(*scores[_thinned(len(scores))].T, s=8, color="0.6", alpha=0.6, linewidths=0)
    arrows = model.components_[pair].T * np.sqrt(model.explained_variance_[pair])
    arrows *= 0.7 * np.nanmax(np.abs(scores)) / (np.abs(arrows).max() or 1.0)
    names = model.column_names_
    longest = np.argsort(-np.hypot(*arrows.T), kind="stable")[:n_arrows]
    # Neighbouring arrows take turns to have their names below and above.
    for turn, column in enumerate(longest[np.arctan2(*arrows[longest].T[::-1]).argsort()]):
        x, y = arrows[column]
        ax.annotate("", (x, y), (0, 0), arrowprops={"arrowstyle": "->", "color": "C3"})
        side = {"ha": "left" if x > 0 else "right", "va": "bottom" if turn % 2 else "top"}
        ax.text(x, y, names[column], color="C3", size="small", parse_math=False, **side)
        ax.update_datalim([(x + np.sign(x) * 0.7 * np.abs(arrows).max(), 1.1 * y)])
    ax.autoscale_view()
    shares = model.explained_variance_ratio_
    label_axes(ax, *(f"Component {k + 1} ({shares[k]:.0%} of the variance)" for k in pair))
    return ax


def _plane(model: Any, columns: Any) -> list[int]:
    names = model.column_names_.tolist()
    if len(chosen := names[:2] if columns is None else list(columns)) != 2:
        raise SurefitError("This plot needs two columns.")
    for name in chosen:
        if name not in names:
            raise SurefitError(f"The model has no column {name!r}. {suggestion(name, names)}")
    return [names.index(name) for name in chosen]


def _ellipse(centre: Floats, covariance: Floats, level: float) -> Floats:
    """(x or y, point): the outline that holds this share of a Gaussian."""
    scale, angles = np.sqrt(covariance.diagonal()).clip(1e-300), np.linspace(0, 2 * np.pi, 121)
    variances, axes = np.linalg.eigh(covariance / scale / scale[:, None])
    radii = np.sqrt(-2 * np.log1p(-level) * variances.clip(0))
    outline = (axes * radii) @ [np.cos(angles), np.sin(angles)]
    return np.asarray(centre[:, None] + scale[:, None] * outline)


def clusters(
    model: Any, X: Any, *, columns: Any = None, level: float = 0.95, ax: Any = None
) -> Any:
    """The rows in two `columns`, by default the first, with an ellipse round each cluster.

    An ellipse holds `level` of a mixture's component; for k-means, of a Gaussian like its rows.
    """
    is_mixture = hasattr(model, "covariances_")
    _require(model, "covariances_" if is_mixture else "cluster_centers_", "KMeans or a mixture")
    require_number("level", level, 0, 1, "()")
    pair, labels = _plane(model, columns), model.predict(X)
    points = model._for_each_row(X, lambda m: Projector(np.eye(m.width)[pair])(m))
    ax, centres = new_axes(ax), (model.means_ if is_mixture else model.cluster_centers_)[:, pair]
    for k in np.unique(labels[labels >= 0]):
        shown, colour = _thinned(len(labels)), f"C{k}"
        ax.scatter(*points[shown][labels[shown] == k].T, s=9, color=colour, alpha=0.5, linewidths=0)
        if is_mixture:
            own = model._fitted.mixture.covariances[k]
            covariance = np.diag(own[pair]) if own.ndim == 1 else own[np.ix_(pair, pair)]
        else:
            covariance = np.cov(points[labels == k].T, bias=True)
        ax.plot(*_ellipse(centres[k], covariance, level), color=colour)
        ax.annotate(str(k), centres[k], ha="center", va="center", weight="bold")
    label_axes(ax, *model.column_names_[pair])
    return ax


def bic(model: Any, *, ax: Any = None) -> Any:
    """The BIC of each number of components that `n_components="bic"` tried."""
    _require(model, "bics_", "GaussianMixture or ProbabilisticPCA")
    if not (bics := model.bics_):
        raise SurefitError('This plot needs a fit with n_components="bic".')
    ax, best = new_axes(ax), model.n_components_
    ax.plot(list(bics), list(bics.values()), "o-")
    ax.plot(best, bics[best], "o", color="C3", markersize=12, fillstyle="none")
    ax.locator_params(axis="x", integer=True)
    label_axes(ax, "Components", "BIC (lower is better)")
    return ax
