"""Bases learned from rows in chunks: the same knots and polynomials as in memory."""

from typing import Any

import numpy as np
import scipy.linalg

from surefit._chunks.lazy import add_up, on_sample
from surefit._formula.bases import NaturalSpline, OrthogonalPolynomials, learn_spline
from surefit._types import Floats, Integers

_MOST_EDGES = 4096


def exact_polynomials(rough: OrthogonalPolynomials, x: Any, weight: Any) -> OrthogonalPolynomials:
    """In one pass. The sample's polynomials are a sound basis, in which to multiply by x."""
    origin = rough.centres[0]

    def products(x: Floats, weight: Floats | None) -> Floats:
        basis = np.vstack([np.ones(len(x)) / rough.norms[0], rough.expand(x)])
        weighted = basis if weight is None else basis * weight
        return np.stack([weighted @ basis.T, (weighted * (x - origin)) @ basis.T])

    gram, shifted = add_up(products, x, weight)
    root = scipy.linalg.solve_triangular(np.linalg.cholesky(gram), np.eye(len(gram)), lower=True)
    recurrence = root @ shifted @ root.T
    norms = [np.sqrt(gram[0, 0]) * rough.norms[0], *recurrence.diagonal(1)]
    return OrthogonalPolynomials(origin + recurrence.diagonal()[:-1], np.array(norms))


def _cells(x: Floats, edges: Floats) -> Integers:
    """Odd cells are the edges themselves, and even ones the gaps around them."""
    below = np.searchsorted(edges, x)
    return np.asarray(2 * below + (edges[np.minimum(below, len(edges) - 1)] == x))


def exact_spline(label: str, x: Any, weight: Any, options: dict[str, Any]) -> NaturalSpline:
    """One pass weighs narrow cells of values, and one reads those few that hold a knot."""
    distinct = np.unique(on_sample(x))
    edges = distinct[np.linspace(0, len(distinct) - 1, min(len(distinct), _MOST_EDGES)).astype(int)]
    n_cells = 2 * len(edges) + 1
    masses = add_up(lambda x, weight: np.bincount(_cells(x, edges), weight, n_cells), x, weight)
    # A value for each cell, which stands in for its rows.
    values = np.append(np.column_stack([np.nextafter(edges, -np.inf), edges]), edges[-1])
    values[-1] = np.nextafter(values[-1], np.inf)
    found, opened = np.empty((2, 0)), np.zeros(n_cells, bool)
    while True:
        closed = (masses > 0) & ~opened
        stand_ins = np.hstack([found, [values[closed], masses[closed]]])
        spline = learn_spline(label, *stand_ins, **options)
        wanted = np.zeros(n_cells, bool)
        learned = spline.knots[[0, -1]] if "knots" in options else spline.knots
        wanted[_cells(learned, edges)] = True
        wanted &= closed & (np.arange(n_cells) % 2 == 0)
        if not wanted.any():
            return spline
        gaps = np.flatnonzero(wanted) // 2
        found = np.hstack([found, *add_up(_in_gaps, x, weight, edges, gaps)])
        opened |= wanted


def _in_gaps(x: Floats, weight: Floats | None, edges: Floats, gaps: Integers) -> list[Floats]:
    """Each distinct value that lies below one of these edges and above the last, and its weight."""
    ends, inside = np.concatenate([[-np.inf], edges, [np.inf]]), np.zeros(len(x), bool)
    for gap in gaps:
        inside |= (x > ends[gap]) & (x < ends[gap + 1])
    distinct, codes = np.unique(x[inside], return_inverse=True)
    masses = np.bincount(codes, None if weight is None else weight[inside], len(distinct))
    return [np.array([distinct, masses])]
