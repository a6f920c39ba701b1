"""The compiled passes that serve prediction, on every layout of rows."""

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from support import close

from surefit._data.numbers import Numbers
from surefit._engines.matrices.densities import log_densities
from surefit._engines.matrices.matrix import Matrix
from surefit._engines.matrices.projection import Projector
from surefit._engines.matrices.softmax import winners
from surefit._engines.matrices.spectrum import Spectrum

LAYOUTS = {
    "rows": Matrix.of,
    "singles": lambda X: Matrix.of(X.astype(np.float32)),
    "columns": lambda X: Matrix(Numbers(len(X), list(X.T.copy()))),
    "reversed": lambda X: Matrix.of(X[::-1].copy()[::-1]),
    "sparse": lambda X: Matrix.of(scipy.sparse.csr_array(X)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_projection_is_the_matrix_product_and_shows_nulls(layout):
    rng = np.random.default_rng(0)
    for n_rows, width, count in (1, 1, 1), (7, 9, 3), (9, 8, 8), (531, 17, 11), (40, 700, 60):
        X = rng.poisson(1.0, (n_rows, width)) * 1.0
        axes, centre, shift = (rng.normal(size=s) for s in ((count, width), width, count))
        axes[:, -1] = 0
        projector, expected = Projector(axes, centre, shift), (X - centre) @ axes.T + shift
        close(projector(LAYOUTS[layout](X)), expected, 0, 1e-11)
        X[-1, -1] = np.inf
        is_finite = np.isfinite(projector(LAYOUTS[layout](X))[:, 0])
        assert is_finite.tolist() == [True] * (n_rows - 1) + [False]


def test_the_first_greatest_wins_unless_it_is_not_finite():
    logs = [[1, 3, 3], [-np.inf, -np.inf, 0], [-np.inf] * 3, [0, np.nan, 1], [0, np.inf, 1]]
    assert winners(np.array(logs)).tolist() == [1, 2, -1, -1, -1]


@pytest.mark.parametrize(("width", "count"), [(5, 5), (9, 2), (120, 3)])
def test_densities_of_spectra(width, count):
    rng = np.random.default_rng(0)
    axes, scale = np.linalg.qr(rng.normal(size=(width, count)))[0].T, rng.uniform(0.5, 2, width)
    variances = np.geomspace(9, 1, count)
    covariance = (axes.T * (variances - 0.3) @ axes + 0.3 * np.eye(width)) * np.outer(scale, scale)
    X, mean = rng.normal(size=(30, width)), rng.normal(size=width)
    find = log_densities([Spectrum(scale, axes, variances, 0.3)], mean[None], np.ones(1))
    close(find(Matrix.of(X))[:, 0], scipy.stats.multivariate_normal(mean, covariance).logpdf(X) + 1)
