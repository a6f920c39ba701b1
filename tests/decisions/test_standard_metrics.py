"""scikit-learn's metrics under their own names."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.metrics as peer
from sklearn.model_selection import cross_val_score
from support import close, mixed_frame

import surefit as sf
from surefit import metrics
from surefit.errors import DataError

FRAME = mixed_frame(200)
LABELS = FRAME.binary, (FRAME.x > FRAME.x.median()).astype(int)
CHANCES = FRAME.binary, FRAME.x.rank() / 201
AMOUNTS = FRAME.normal, FRAME.x
CASES = [
    ("accuracy_score", (FRAME.label, FRAME.g), {}),
    ("balanced_accuracy_score", LABELS, {}),
    ("confusion_matrix", LABELS, {}),
    ("precision_score", LABELS, {"pos_label": 0}),
    ("recall_score", LABELS, {}),
    ("f1_score", LABELS, {"average": "macro"}),
    ("fbeta_score", LABELS, {"beta": 2}),
    ("matthews_corrcoef", LABELS, {}),
    ("log_loss", CHANCES, {}),
    ("brier_score_loss", CHANCES, {}),
    ("r2_score", AMOUNTS, {}),
    ("mean_squared_error", AMOUNTS, {}),
    ("root_mean_squared_error", AMOUNTS, {}),
    ("mean_absolute_error", AMOUNTS, {}),
    ("median_absolute_error", AMOUNTS, {}),
    ("mean_absolute_percentage_error", AMOUNTS, {}),
    ("mean_pinball_loss", AMOUNTS, {"alpha": 0.9}),
]


@pytest.mark.parametrize(("name", "vectors", "options"), CASES)
def test_values_and_checks(name, vectors, options):
    ours, theirs, (y, predicted) = getattr(metrics, name), getattr(peer, name), vectors
    close(ours(*map(pl.from_pandas, vectors), **options), theirs(*vectors, **options))
    options |= {"sample_weight": FRAME.w - 1}
    close(pickle.loads(pickle.dumps(ours))(*vectors, **options), theirs(*vectors, **options))
    with pytest.raises(DataError, match="index"):
        ours(y, predicted[::-1], **options)
    for gaps in ((y.mask(FRAME.w > 1), predicted), (y, predicted.mask(FRAME.w > 1))):
        with pytest.raises(DataError, match="NaN"):
            ours(*gaps, **options)


@pytest.mark.parametrize(
    ("name", "y", "predicted"),
    [
        ("precision_score", [0, 1], [0, 0]),
        ("recall_score", [0, 0], [0, 1]),
        ("f1_score", [0, 0], [0, 0]),
        ("matthews_corrcoef", [0, 1], [1, 1]),
        ("balanced_accuracy_score", [0, 0], [0, 1]),
        ("r2_score", [3, 3], [1, 2]),
        ("mean_absolute_percentage_error", [0, 1], [1, 1]),
    ],
)
def test_undefined_cases_are_refused(name, y, predicted):
    with pytest.raises(DataError, match=f"{name} is undefined"):
        getattr(metrics, name)(y, predicted)


def test_scikit_learn_s_conventions_hold():
    assert metrics.precision_score([0, 1], [0, 0], zero_division=1) == 1
    close(metrics.log_loss(["b", "a"], pd.DataFrame([[0.2, 0.8], [0.8, 0.2]])), -np.log(0.8))
    assert metrics.accuracy_score(y_true=[0, 1], y_pred=np.array([0, 0], object)) == 0.5
    given = sf.LogisticRegression(), FRAME[["x"]], FRAME.binary
    ours = cross_val_score(*given, scoring=peer.make_scorer(metrics.f1_score))
    close(ours, cross_val_score(*given, scoring="f1"))
