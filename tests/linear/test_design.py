"""A design's sums equal those of the matrix that it stands for."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from support import close

from surefit._data.numbers import Numbers
from surefit._design.design import Design, Factor
from surefit._design.sweep import sweep
from surefit._linalg.cholesky import factorise

LAYOUTS = [
    np.ascontiguousarray,
    np.asfortranarray,
    lambda a: np.repeat(a, 2, axis=0)[::2],
    lambda a: a[::-1].copy()[::-1],
    lambda a: a[:, ::-1].copy()[:, ::-1],
]


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(
    n=st.sampled_from([1, 7, 8, 255, 257, 1000, 30_001]),
    width=st.sampled_from([0, 1, 2, 7, 8, 9, 16, 41, 127]),
    dtype=st.sampled_from(["f8", "f4", "i8", "i4", "i2", "i1", "u1", "f2", ">f8"]),
    layout=st.sampled_from(LAYOUTS),
    n_sparse=st.sampled_from([0, 1, 11]),
    sizes=st.lists(st.integers(1, 40), max_size=3),
)
def test_sums_match_the_expanded_matrix(n, width, dtype, layout, n_sparse, sizes):
    rng = np.random.default_rng(n + width)
    dense = layout(rng.uniform(5, 100, (n, width)).astype(dtype))
    sparse = scipy.sparse.random_array((n, n_sparse), density=0.3, format="csr", rng=rng)
    factors = [Factor(rng.integers(0, size, n, dtype=np.int8), size) for size in sizes]
    matrix = np.c_[dense, np.ones(n), sparse.toarray(), *(np.eye(k)[codes] for codes, k in factors)]
    cells = np.r_[width, rng.permutation(np.delete(np.arange(matrix.shape[1]), width))[1:]]
    design = Design(Numbers(n, [dense]), cells, sparse if n_sparse else None, factors)
    matrix, weight = matrix[:, cells], rng.uniform(size=n)
    close(design.given_columns(slice(None)), matrix)
    close(design.dense.scan().found[:2], [dense.min(axis=0), dense.max(axis=0)])

    centre, factor = design.normalise()
    matrix = (matrix - centre) * factor
    coef, vectors = rng.normal(size=(2, len(cells))), rng.normal(size=(3, n))
    assert np.abs(matrix).max() <= 1
    close(design.matvec(coef), coef @ matrix.T, 1e-10, 1e-12)
    close(design.rmatvec(vectors), vectors @ matrix, 1e-9, 1e-10)
    close(design.gram(weight), matrix.T * weight @ matrix, 1e-9, 1e-10)
    close(design.normal_equations(vectors, weight)[0], vectors * weight @ matrix, 1e-9, 1e-10)
    close(design.moments(weight), np.average([matrix, matrix**2], 1, weight), 1e-9, 1e-12)

    recipe = rng.normal(size=(1, len(cells)))
    matrix[:, -1] = matrix @ recipe[0]
    derived = design.with_derived(np.array([len(cells) - 1]), recipe)
    close(derived.gram(weight), matrix.T * weight @ matrix, 1e-9, 1e-9)
    assert len(sweep.signatures) == 1


@pytest.mark.parametrize("origin", [0, 1e-3, -7.3, 1e6, -1.7e12])
def test_normalising_is_exact(origin):
    x = origin + np.random.default_rng(0).gamma(2, 3, (500, 1)) * np.sign(origin or 1)
    design = Design.of_matrix(x, intercept=True)
    centre, factor = design.normalise()
    assert (design.matvec(np.array([[0.0, 1]]))[0] / factor[1] + centre[1] == x[:, 0]).all()


@pytest.mark.parametrize("order", [5, 300])
def test_cholesky_passes_over_dependent_columns_in_order(order):
    X = np.random.default_rng(0).normal(size=(2 * order, order)) * np.geomspace(1e-6, 1e6, order)
    X[:, 2], X[:, -1] = 0, 1e6 * X[:, 0] - X[:, -2] / 1e3
    root = factorise(X.T @ X, 1e-10)
    assert np.flatnonzero(~root.kept).tolist() == [2, order - 1]
    whitened = (X @ root.root.T)[:, root.kept]
    close(whitened.T @ whitened, np.eye(order - 2), 0, atol=1e-11)
