"""k-means and Gaussian mixtures, against closed forms, invariances and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special
import scipy.stats
from sklearn import cluster, mixture
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import close, quietly

import surefit as sf
from surefit.errors import ConvergenceWarning, DataError, SurefitWarning

SHAPES = ["full", "tied", "diag", "spherical"]


def blobs(n=600, width=5, count=3, spread=3.0, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.arange(n) % count
    noise = rng.normal(size=(n, width)) @ (np.eye(width) + rng.normal(size=(width, width)) / width)
    return spread * rng.normal(size=(count, width))[labels] + noise, labels


def random_starts(estimator):
    reason = "a draw among weighted rows is not one among repeated rows"
    kinds = ("dense", "sparse")
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in kinds}


@pytest.mark.filterwarnings("ignore::surefit.errors.SurefitWarning")
@parametrize_with_checks(
    [sf.KMeans(2), sf.GaussianMixture(2), sf.GaussianMixture("bic"), sf.BayesianGaussianMixture(2)],
    expected_failed_checks=random_starts,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    ("n", "width", "count", "options"),
    [(500, 3, 4, {}), (3000, 9, 40, {"tol": 0}), (30_000, 17, 70, {"tol": 0, "max_iter": 12})],
)
def test_k_means_matches_scikit_learn(n, width, count, options, form):
    X, weight = blobs(n, width, 5, 1.0)[0], np.random.default_rng(0).uniform(0.5, 2, n)
    ours = sf.KMeans(count, init=X[:count], **options).fit(form(X), sample_weight=weight)
    peer = cluster.KMeans(count, init=X[:count], **options).fit(X, sample_weight=weight)
    close(ours.cluster_centers_, peer.cluster_centers_, atol=1e-10)
    close(
        [ours.inertia_, ours.n_iter_, ours.score(form(X))],
        [peer.inertia_, peer.n_iter_, peer.score(X)],
    )
    assert np.array_equal(ours.labels_, peer.labels_)
    assert np.array_equal(ours.predict(form(X)), peer.labels_)
    close(ours.transform(form(X[:50])), peer.transform(X[:50]), 1e-8)


@pytest.mark.parametrize(("unit", "origin"), [(1e-30, 0), (1e120, 0), (1, 1.7e12), (1e-3, 1e6)])
def test_k_means_in_any_unit(unit, origin):
    X = blobs()[0]
    plain, moved = sf.KMeans(3).fit(X), sf.KMeans(3).fit(X * unit + origin)
    assert np.array_equal(plain.labels_, moved.labels_)
    close(moved.inertia_, plain.inertia_ * unit**2, 1e-4)


def test_rows_get_their_nearest_centres_where_float32_cannot_tell():
    X = blobs(4000, 4, 2, 1e7)[0]
    X[0] = 1e15
    model = sf.KMeans(9, tol=0).fit(X)
    distances = np.square(X[:, None] - model.cluster_centers_).sum(axis=2)
    assert np.array_equal(model.labels_, distances.argmin(axis=1))
    close(model.cluster_centers_, pd.DataFrame(X).groupby(model.labels_).mean(), 1e-14)
    assert sf.KMeans(9).fit(X).inertia_ < 1.02 * model.inertia_  # the outlier does not end it early


def test_lloyd_never_gets_worse():
    X = blobs(spread=0.5)[0]
    inertias = [sf.KMeans(8, init=X[:8], max_iter=k, tol=0).fit(X).inertia_ for k in range(1, 15)]
    assert (np.diff(inertias) <= 0).all()


def test_restarts_differ_and_the_best_is_kept():
    X = blobs(720, 2, 6, 8.0)[0]
    model = sf.KMeans(6, init="random", n_init=50).fit(X)
    close(model.inertia_, model.inertias_.min())
    assert 0.05 < np.mean(model.inertias_ < 1.001 * model.inertia_) < 0.7
    assert model.inertias_.max() > 1.3 * model.inertia_
    close(sf.KMeans(6).fit(X).inertia_, model.inertia_, 1e-3)


@pytest.mark.parametrize("model", [sf.KMeans(4), sf.GaussianMixture(4)], ids=repr)
def test_a_small_far_cluster_survives_sampling(model):
    X, labels = blobs(100_000, 3, 3, 9.0)
    X[:12] += 2000 - X[:12].round()
    labels[:12] = 3
    found = model.fit_predict(X)
    assert np.sum(found == found[0]) == 12
    assert adjusted_rand_score(found, labels) > 0.95


def test_an_empty_cluster_takes_the_farthest_row():
    X = np.array([[0.0], [1], [2], [10], [30]])
    model = sf.KMeans(3, init=[[1], [500], [600]]).fit(X)
    close(np.sort(model.cluster_centers_[:, 0]), [1, 10, 30])


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("unit", [1, 0.1])
def test_more_clusters_than_distinct_points(unit, form):
    """Hard case 25."""
    few = np.repeat([[0.0, 0], [1, 1], [5, 2]], 20, axis=0) * unit
    with pytest.warns(SurefitWarning, match="only 3 distinct points"):
        model = sf.KMeans(5).fit(form(few))
    assert model.inertia_ == 0
    assert np.array_equal(model.cluster_centers_[model.labels_], few)
    assert np.isfinite(model.cluster_centers_).all()


@pytest.mark.parametrize("n", [5000, 150_000])
def test_threads_change_no_bit(n):
    """Hard case 24."""
    X = np.random.default_rng(25).normal(size=(n, 5))
    with quietly():
        one, two = (sf.KMeans(8, n_jobs=jobs, max_iter=30).fit(X) for jobs in (1, 2))
    assert np.array_equal(one.cluster_centers_, two.cluster_centers_)
    assert one.inertia_ == two.inertia_
    one, two = (sf.GaussianMixture(3, n_jobs=jobs).fit(X) for jobs in (1, 2))
    assert np.array_equal(one.covariances_, two.covariances_)


def test_mini_batches_reach_the_clusters_means():
    X, labels = blobs(3000, spread=9)
    model = sf.KMeans(3)
    for batch in np.array_split(X, 30):
        model.partial_fit(batch)
    close(model.cluster_centers_[model.predict(X[:3])], pd.DataFrame(X).groupby(labels).mean())


def test_k_means_on_a_frame():
    penguins = sf.load_example("penguins")
    model = sf.KMeans(
        3, formula="~ bill_length_mm + flipper_length_mm", standardize=True, missing="drop"
    )
    assert np.array_equal(model.fit(penguins).labels_ < 0, penguins.bill_length_mm.isna())
    assert adjusted_rand_score(model.labels_, penguins.species) > 0.8
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        sf.KMeans(8, max_iter=1).fit(blobs()[0])
    with pytest.raises(DataError, match="n_clusters=8 needs as many rows"):
        sf.KMeans().fit(np.eye(3))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("width", [1, 6])
@pytest.mark.parametrize("shape", SHAPES)
def test_mixtures_match_scikit_learn(shape, width):
    X, eye = blobs(width=width, spread=1.5)[0], np.eye(width)
    precisions = {
        "full": [eye] * 3,
        "tied": eye,
        "diag": np.ones((3, width)),
        "spherical": [1.0] * 3,
    }
    options = {
        "covariance_type": shape, "means_init": X[:3], "weights_init": [0.2, 0.3, 0.5],
        "precisions_init": np.array(precisions[shape]), "reg_covar": 1e-6,
    }  # fmt: skip
    ours, peer = (
        sf.GaussianMixture(3, **options).fit(X),
        mixture.GaussianMixture(3, **options).fit(X),
    )
    for name in ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"):
        close(getattr(ours, name), getattr(peer, name), 1e-8, 1e-11)
    close(ours.lower_bounds_, peer.lower_bounds_)
    for name in ("predict_proba", "score_samples", "bic", "aic"):
        close(getattr(ours, name)(X), getattr(peer, name)(X), 1e-8)


@pytest.mark.parametrize("kind", [sf.GaussianMixture, sf.BayesianGaussianMixture])
@pytest.mark.parametrize("shape", SHAPES)
def test_em_never_gets_worse_and_units_do_not_matter(shape, kind):
    X = blobs(spread=1.0)[0]
    plain = kind(4, covariance_type=shape, tol=0, max_iter=40, reg_covar=0).fit(X)
    assert np.diff(plain.lower_bounds_).min() > -1e-12
    units = 1e-7 if shape == "spherical" else np.array([1e-7, 1, 1e7, 1e-4, 1])
    plain, moved = (kind(3, covariance_type=shape).fit(Z) for Z in (X, (X + 1e5) * units))
    close(moved.predict_proba((X + 1e5) * units), plain.predict_proba(X), atol=1e-7)


@pytest.mark.parametrize("shape", ["diag", "full"])
def test_a_mixture_in_float32(shape):
    """Hard case 5."""
    rng = np.random.default_rng(5)
    X = np.r_[rng.normal(3000, 1, (300, 2)), rng.normal(3020, 2, (300, 2))].astype(np.float32)
    model = sf.GaussianMixture(2, covariance_type=shape).fit(X)
    found = model.covariances_[model.means_[:, 0].argsort()]
    variances = found if shape == "diag" else found.diagonal(axis1=1, axis2=2)
    close(variances, [[0.934484, 0.972266], [3.668569, 4.005337]], 1e-3)


def test_far_clusters_and_far_starts_keep_their_variances():
    X, labels = blobs(spread=1e8)
    expected = [np.cov(X[labels == k].T, bias=True) for k in range(3)]
    model = sf.GaussianMixture(3).fit(X)
    close(model.covariances_[model.predict(X[:3])], expected, atol=1e-4)
    model = sf.GaussianMixture(
        3, means_init=X[:3] + 1e6, precisions_init=[np.eye(5)] * 3, max_iter=1, tol=0
    )
    close(model.fit(X).covariances_, expected, atol=1e-4)


def test_responsibilities_of_a_far_row():
    logs = np.array([-4286.8, -5838.3, -12129.9])
    means = np.sqrt(-2 * logs - np.log(2 * np.pi))
    model = sf.GaussianMixture(3, means_init=means[:, None], reg_covar=0)
    model.fit((means[:, None] + [-1, 1, -1, 1]).reshape(-1, 1))
    assert model.predict_proba([[0.0]]).tolist() == [[1, 0, 0]]
    close(model.score_samples([[0.0]]), logs[0] - np.log(3))


def test_weights_repeat_rows():
    X, weight = blobs()[0], np.random.default_rng(0).integers(0, 4, 600)
    model = sf.GaussianMixture(3, means_init=X[:3], reg_covar=1e-6)
    expected = model.fit(X.repeat(weight, axis=0)).covariances_
    close(model.fit(X, sample_weight=weight).covariances_, expected)


def test_bic_finds_the_components_and_a_collapse_is_reported():
    X = blobs(count=4)[0]
    model = sf.GaussianMixture("bic").fit(X)
    assert model.n_components_ == 4
    close(model.bics_[4], model.bic(X))
    with pytest.warns(SurefitWarning, match="too few rows"):
        sf.GaussianMixture(5).fit(np.r_[X, [[1e3] * 5]])


@pytest.mark.parametrize("shape", SHAPES)
def test_samples_follow_the_model(shape):
    model = sf.GaussianMixture(3, covariance_type=shape).fit(blobs()[0])
    again = sf.GaussianMixture(3, covariance_type=shape, means_init=model.means_)
    again.fit(model.sample(60_000)[0])
    for name in ("weights_", "means_", "covariances_"):
        close(getattr(again, name), getattr(model, name), atol=0.07)


@pytest.mark.parametrize("prior", ["dirichlet_process", "dirichlet_distribution"])
def test_variational_em_matches_scikit_learn_and_empties_spare_components(prior):
    X = blobs(spread=9)[0]
    options = {"weight_concentration_prior_type": prior, "reg_covar": 0, "tol": 1e-12}
    ours = sf.BayesianGaussianMixture(3, **options).fit(X)
    peer = mixture.BayesianGaussianMixture(n_components=3, random_state=0, **options).fit(X)
    own, theirs = ours.predict(X[:3]), peer.predict(X[:3])
    close(ours.means_[own], peer.means_[theirs], 1e-8)
    close(ours.covariances_[own], peer.covariances_[theirs], 1e-8)
    close(ours.weights_, peer.weights_, 1e-8)
    spare = sf.BayesianGaussianMixture(8, weight_concentration_prior_type=prior).fit(X)
    assert np.sum(spare.weights_ > 0.03) == 3


@pytest.mark.parametrize("shape", ["full", "tied"])
def test_one_components_bound_is_the_evidence(shape):
    X = blobs(40, 3)[0]
    options = {"weight_concentration_prior_type": "dirichlet_distribution", "reg_covar": 0}
    model = sf.BayesianGaussianMixture(covariance_type=shape, **options).fit(X)
    sizes = np.linalg.slogdet(np.cov(X.T))[1] + np.array([0, 3 * np.log(40)])
    gammas = scipy.special.multigammaln(43 / 2, 3) - scipy.special.multigammaln(3 / 2, 3)
    evidence = gammas - 60 * np.log(np.pi) + sizes @ [3 / 2, -43 / 2] - 1.5 * np.log(41)
    close(40 * model.lower_bound_, evidence)


@pytest.mark.parametrize("count", [1, 2, 9])
@pytest.mark.parametrize("gap", [0, 1e9])
def test_predict_finds_the_nearest_centre_where_products_lose_it(count, gap):
    X = blobs(3000)[0] + gap * (np.arange(3000) % 2)[:, None]
    model = sf.KMeans(count).fit(X)
    squares = np.square(X[:, None] - model.cluster_centers_).sum(axis=2)
    assert (model.predict(X) == squares.argmin(axis=1)).all()
    assert model.predict(X[:0]).shape == model.predict(scipy.sparse.csr_array(X[:0])).shape == (0,)


@pytest.mark.parametrize(("count", "width"), [(5, 3), (33, 17), (130, 12), (7, 300)])
@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, scipy.sparse.csr_array])
def test_new_rows_are_measured_as_a_direct_sum_would(count, width, form):
    X, new = np.random.default_rng(count).normal(size=(2, 701, width))
    model = sf.KMeans(count, n_init=1).fit(form(X))
    distances = np.sqrt(np.square(new[:, None] - model.cluster_centers_).sum(axis=2))
    np.testing.assert_allclose(model.transform(form(new)), distances, rtol=1e-12)
    assert (model.predict(form(new)) == distances.argmin(axis=1)).all()


def test_a_batch_keeps_a_label_for_each_row():
    X = blobs()[0]
    weight = np.arange(len(X)) % 4
    model = sf.KMeans(3).fit(X).partial_fit(X, sample_weight=weight)
    assert model.labels_.tolist() == np.where(weight > 0, model.predict(X), -1).tolist()


def test_starting_centres_in_a_frame_are_matched_by_name():
    X = pd.DataFrame(blobs()[0], columns=list("abcde"))
    start, turned = X[:3].to_numpy(), X[:3][list("edcba")]
    for make in (
        lambda own: sf.KMeans(3, init=own, max_iter=1, tol=0),
        lambda own: sf.GaussianMixture(3, means_init=own, max_iter=1, tol=0),
    ):
        assert make(turned).fit(X).score(X) == make(start).fit(X).score(X)


@pytest.mark.parametrize(
    "model", [sf.GaussianMixture("bic"), sf.BayesianGaussianMixture(3), sf.ProbabilisticPCA()]
)
def test_equal_weights_that_sum_to_one_change_no_density(model):
    X = blobs()[0]
    shares = np.full(len(X), 1 / len(X))
    plain = model.fit(X).score_samples(X)
    assert model.fit(X, sample_weight=shares).score_samples(X) == pytest.approx(plain, rel=1e-8)
    if hasattr(model, "bic"):
        assert model.bic(X, shares) == pytest.approx(model.bic(X), rel=1e-12)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_predict_refuses_what_is_not_finite(count, bad, form):
    X = blobs()[0]
    model = sf.KMeans(count).fit(X)
    X[7, 2] = bad
    with pytest.raises(DataError, match="x2"):
        model.predict(form(X))


def test_a_choice_by_bic_among_levels_is_flagged():
    X = pd.DataFrame(blobs(width=2)[0], columns=["a", "b"]).assign(zone=["n", "s"] * 300)
    with pytest.warns(SurefitWarning, match="each level of 'zone'"):
        sf.GaussianMixture("bic").fit(X)


@pytest.mark.parametrize("start", ["k-means++", "given"])
def test_a_far_column_among_many_levels_changes_no_cluster(start):
    rng = np.random.default_rng(0)
    truth = np.arange(900) % 3
    near = pd.DataFrame({"time": 10 * truth + rng.normal(size=900)})
    near["zone"] = rng.integers(0, 100, 900).astype(str)
    far = near.assign(time=near["time"] + 1.7e9)
    rows = pd.get_dummies(far, dtype=float).to_numpy()
    model = sf.KMeans(3, init=rows[:3] if start == "given" else start).fit(far)
    assert adjusted_rand_score(truth, model.labels_) == 1
    assert (model.predict(far) == model.labels_).all()
    assert model.inertia_ == pytest.approx(sf.KMeans(3).fit(near).inertia_, rel=1e-6)
    distances = np.linalg.norm(rows[:, None] - model.cluster_centers_, axis=2)
    assert model.transform(far) == pytest.approx(distances, rel=1e-9)
    assert model.partial_fit(far).inertia_ == pytest.approx(np.square(distances.min(axis=1)).sum())


def test_a_far_column_among_many_levels_changes_no_mixture():
    rng = np.random.default_rng(0)
    near = pd.DataFrame({"time": 4 * (np.arange(900) % 3) + rng.normal(size=900)})
    near["zone"] = rng.integers(0, 100, 900).astype(str)
    far = near.assign(time=near["time"] + 1.7e9)
    model = sf.GaussianMixture(3, covariance_type="spherical")
    expected = model.fit(near).score_samples(near)
    assert model.fit(far).score_samples(far) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("count", [3, 128, 129])
def test_labels_are_saved(count, tmp_path):
    X = np.random.default_rng(0).normal(size=(300, 2))
    model = sf.KMeans(count, n_init=1).fit(X, sample_weight=np.arange(300) % 5)
    for _ in range(2):
        model.save(tmp_path / "model")
        np.testing.assert_array_equal(
            sf.load(tmp_path / "model").labels_, model.labels_, strict=True
        )
        model.partial_fit(X[:50])


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("settings", [{}, {"tol": 0.3}, {"init": "random"}])
def test_restarts_on_a_small_table_are_the_single_fits_in_turn(form, settings):
    X = form(np.random.default_rng(0).poisson(1.0, (150, 6)) + 0.0)
    random = np.random.default_rng(1)
    singles = [sf.KMeans(n_init=1, random_state=random, **settings).fit(X) for _ in range(10)]
    model = sf.KMeans(random_state=1, **settings).fit(X)
    close(model.inertias_, [single.inertia_ for single in singles])
    assert np.array_equal(model.labels_, singles[model.inertias_.argmin()].labels_)
