"""Kernel models and neighbours are scikit-learn estimators."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import surefit as sf


def random_failures(estimator):
    is_random = isinstance(estimator, sf.Nystroem) or getattr(estimator, "approximation", None)
    reason = "landmarks drawn from weighted rows are not those drawn from repeated rows"
    kinds = ("dense", "sparse") if is_random else ()
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in kinds}


@pytest.mark.filterwarnings("ignore::surefit.errors.SurefitWarning")
@parametrize_with_checks(
    [
        sf.SVC(),
        sf.SVC(kernel="linear"),
        sf.SVC(probability=True),
        sf.SVC(approximation="nystroem", n_components=30),
        sf.LinearSVC(),
        sf.LinearSVC(loss="hinge"),
        sf.KernelRidge(),
        sf.KernelRidge(0.001),
        sf.KernelRidge(approximation="nystroem", n_components=100),
        sf.GaussianProcessRegressor(),
        sf.RandomFourierFeatures(),
        sf.Nystroem(),
        sf.NearestNeighbors(),
        sf.KNeighborsClassifier(),
        sf.KNeighborsClassifier("cv"),
        sf.KNeighborsRegressor(),
        sf.KNeighborsRegressor("cv", weights="distance"),
        sf.LocallyWeightedRegression(),
    ],
    expected_failed_checks=random_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)
