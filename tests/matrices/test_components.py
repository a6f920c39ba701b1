"""PCA, probabilistic PCA and ICA, against SVDs, closed forms and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.sparse
import scipy.stats
from sklearn import decomposition
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import close

import surefit as sf
from surefit.errors import DataError, SurefitWarning


def factors(n=600, width=10, count=3, noise=0.4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, count)) @ rng.normal(size=(count, width))
    return X + noise * rng.normal(size=(n, width)) + rng.normal(size=width)


def with_spectrum(values, n, width):
    """Centred rows with exactly these singular values."""
    rng = np.random.default_rng(0)
    left = np.linalg.qr(np.c_[np.ones(n), rng.normal(size=(n, len(values)))])[0][:, 1:]
    return left * values @ np.linalg.qr(rng.normal(size=(width, len(values))))[0].T


@pytest.mark.filterwarnings("ignore::surefit.errors.SurefitWarning")
@parametrize_with_checks(
    [sf.PCA(), sf.PCA(2, whiten=True), sf.ProbabilisticPCA(), sf.ProbabilisticPCA(1), sf.ICA()],
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, scipy.sparse.csr_array])
@pytest.mark.parametrize("shape", [(300, 8), (5000, 30), (40, 300)])
@pytest.mark.parametrize("options", [{"n_components": 4, "whiten": True}, {"n_components": 0.9}])
def test_pca_matches_scikit_learn(options, shape, form):
    X = factors(*shape)
    ours, peer = (
        sf.PCA(**options).fit(form(X)),
        decomposition.PCA(svd_solver="full", **options).fit(X),
    )
    for name in ("components_", "explained_variance_ratio_", "singular_values_", "noise_variance_"):
        close(getattr(ours, name), getattr(peer, name), 1e-8, 1e-9)
    close(scores := ours.transform(form(X)), peer.transform(X), atol=1e-8)
    close(ours.inverse_transform(scores), peer.inverse_transform(scores), atol=1e-8)
    if not ours.whiten:
        close(ours.score_samples(form(X)), peer.score_samples(X), 1e-8)


@pytest.mark.parametrize("copies", [1, 50])
def test_pca_far_from_the_origin(copies):
    """Hard case 3."""
    rng = np.random.default_rng(3)
    X = (rng.normal(size=(1000, 3)) * [3, 1, 0.3] + [2e4, -5e4, 1e5]).astype(np.float32)
    found = sf.PCA().fit(np.tile(X, (copies, 1))).singular_values_ ** 2 / (999 * copies)
    close(found, [9.09798252, 0.99635286, 0.09220572], 1e-7)


@pytest.mark.parametrize("solver", ["auto", "randomized"])
@pytest.mark.parametrize("shape", [(200, 30), (4000, 30), (30, 400)])
def test_small_components_keep_their_digits(shape, solver):
    values = np.logspace(0, -10, 11)
    model = sf.PCA(11, svd_solver=solver).fit(with_spectrum(values, *shape))
    close(model.singular_values_, values, 1e-9, 2e-15)


def test_columns_in_wildly_different_units():
    X = factors(5000, 6) * np.logspace(-6, 6, 6)
    model = sf.PCA(whiten=True).fit(X)
    close(np.cov(model.transform(X).T), np.eye(6), atol=1e-8)
    expected = np.linalg.eigvalsh(np.corrcoef(X.T))[::-1]
    close(sf.PCA(standardize=True).fit(X).explained_variance_, expected)


@pytest.mark.parametrize("shape", [(600, 10), (12, 40)])
def test_kept_variance_and_error_add_up(shape):
    X = factors(*shape)
    for count in range(1, min(shape) + 1):
        model = sf.PCA(count).fit(X)
        error = np.square(X - model.inverse_transform(model.transform(X))).sum() / (len(X) - 1)
        close(model.explained_variance_.sum() + error, X.var(axis=0, ddof=1).sum())
        close(model.components_ @ model.components_.T, np.eye(count), atol=1e-10)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_large_inputs_are_iterated_to_the_svds_answer(is_sparse):
    X = factors(900, 700, 5)
    X *= abs(X) > 3 * is_sparse
    weight = np.random.default_rng(0).integers(1, 3, 900)
    repeated = X.repeat(weight, axis=0)
    _, values, axes = scipy.linalg.svd(repeated - repeated.mean(axis=0), full_matrices=False)
    model = sf.PCA(4).fit(scipy.sparse.csr_array(X) if is_sparse else X, sample_weight=weight)
    assert 0 < model.residual_ < 1e-8
    close(model.singular_values_, values[:4])
    close(abs(model.components_), abs(axes[:4]), atol=1e-8)
    close(model.explained_variance_ratio_, values[:4] ** 2 / (values @ values))


def test_a_huge_sparse_matrix_stays_sparse():
    X = scipy.sparse.random_array((100_000, 50_000), density=2e-5, rng=0, format="csr")
    model = sf.PCA(2).fit(X)
    close(model.transform(X).var(axis=0, ddof=1), model.explained_variance_)


@pytest.mark.parametrize("model", [sf.PCA(3), sf.ProbabilisticPCA(2), sf.ICA(3)], ids=repr)
def test_threads_change_no_bit(model):
    X = factors(40_000, 12) ** 3
    one, two = (clone(model).set_params(n_jobs=jobs).fit_transform(X) for jobs in (1, 2))
    assert np.array_equal(one, two)


def test_probabilistic_pca_in_closed_form():
    X = factors()
    model = sf.ProbabilisticPCA().fit(X)
    assert model.n_components_ == 3
    close(model.noise_variance_, np.linalg.eigvalsh(np.cov(X.T, bias=True))[:7].mean())
    close(model.noise_variance_, 0.16, 0.05)
    gaussian = scipy.stats.multivariate_normal(model.mean_, model.get_covariance())
    close(model.score_samples(X), gaussian.logpdf(X))
    close(model.bics_[3], model.bic(X))


def test_probabilistic_pca_with_gaps():
    X, rng = factors(), np.random.default_rng(1)
    gappy = np.where(rng.random(X.shape) < 0.25, np.nan, X)
    gappy[0] = np.nan
    model = sf.ProbabilisticPCA(tol=1e-12).fit(gappy)
    assert model.n_components_ == 3
    assert np.diff(model.log_likelihoods_).min() > -1e-12
    close(model.noise_variance_, 0.16, 0.08)
    covariance, filled, gradient = model.get_covariance(), model.impute(gappy), np.zeros((10, 10))
    for row, found in zip(gappy[1:], filled[1:], strict=True):
        known = ~np.isnan(row)
        precision = np.linalg.inv(covariance[np.ix_(known, known)])
        solved = precision @ (row - model.mean_)[known]
        close(found, model.mean_ + covariance[:, known] @ solved, atol=1e-10)
        gradient[np.ix_(known, known)] += (np.outer(solved, solved) - precision) / 600
    close(model.loadings_ @ gradient, 0, atol=1e-5)  # the likelihood is stationary
    close(gradient.trace(), 0, atol=1e-4)
    close(filled[0], model.mean_)
    with pytest.raises(DataError, match="Every value of 'x10'"):
        model.fit(np.c_[gappy, np.full(600, np.nan)])


def correlations(found, sources):
    return abs(np.corrcoef(found.T, sources.T)[: found.shape[1], found.shape[1] :]).max(axis=0)


def test_ica_parts_a_square_wave_from_a_sine():
    t = np.linspace(0, 8, 2000)
    sources = np.c_[np.sign(np.sin(3 * t * np.pi)), np.sin(7 * t) * (1 + 0.5 * np.sin(1.3 * t))]
    X = sources @ np.array([[1, 0.7], [0.4, 1]]).T
    assert correlations(sf.ICA().fit_transform(X), sources).min() > 0.99
    assert correlations(sf.PCA().fit_transform(X), sources).mean() < 0.9


def mixed_sources(n=5000):
    rng = np.random.default_rng(0)
    sources = np.c_[rng.laplace(size=(n, 3)), rng.uniform(size=(n, 3))]
    return sources @ rng.normal(size=(6, 6)), sources


def test_ica_reaches_fastica_s_optimum_in_any_unit():
    X, sources = mixed_sources()
    model = sf.ICA(tol=1e-12).fit(X)
    found = model.transform(X)
    peer = decomposition.FastICA(tol=0, max_iter=60, random_state=0)
    with pytest.warns(UserWarning, match="did not converge"):
        expected = peer.fit_transform(X)
    close(found, expected @ (expected.T @ found / len(X)).round(), atol=1e-8)
    assert correlations(found, sources).min() > 0.995
    assert np.array_equal(model.is_super_gaussian_, scipy.stats.kurtosis(found) > 0)
    close(model.inverse_transform(found), X, atol=1e-10)
    close(model.fit_transform((X + 1e3) * np.logspace(-8, 8, 6)), found, atol=1e-8)


def test_ica_weights_repeat_rows():
    X, weight = mixed_sources()[0], np.random.default_rng(0).integers(0, 3, 5000)
    expected = sf.ICA(tol=1e-11).fit(X.repeat(weight, axis=0)).components_
    close(sf.ICA(tol=1e-11).fit(X, sample_weight=weight).components_, expected, atol=1e-8)


def test_ica_converges_on_dependent_sources_and_reports_gaussian_ones():
    rng = np.random.default_rng(0)
    X = np.sinh(factors(3000, 12, 6) / 2)
    assert sf.ICA().fit(X).gradient_ <= 1e-6
    with pytest.warns(SurefitWarning, match="cannot be told from Gaussian"):
        sf.ICA().fit(np.c_[rng.normal(size=(3000, 3)), rng.laplace(size=3000)])
    with pytest.raises(DataError, match="rank 6"):
        sf.ICA(7).fit(np.tile(mixed_sources()[0], 2))
