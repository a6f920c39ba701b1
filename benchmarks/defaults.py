"""Boosting with no arguments against default CatBoost: python -m benchmarks.defaults [TABLE ...]

Both run on one thread, on the first of five folds, or more of them for smaller tables.
"""

import json
import sys
import time
import warnings

import numpy as np
from catboost import CatBoostClassifier, CatBoostRegressor
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import KFold, StratifiedKFold

import surefit as sf
from benchmarks.boosting import real_table
from benchmarks.tables import SHARED


def _folds(X, y, is_regression):
    splitter = (KFold if is_regression else StratifiedKFold)(5, shuffle=True, random_state=1)
    n_rows, width = X.shape
    is_slow = n_rows > 40_000 or width > 1000 or (not is_regression and y.max() > 20)
    count = 1 if is_slow else 2 if n_rows > 9000 else 3 if n_rows > 2500 or width > 50 else 5
    return list(splitter.split(X, y))[:count]


def _loss_and_seconds(model, X, y, is_regression):
    seconds, actual, predicted = [], [], []
    for training, new in _folds(X, y, is_regression):
        start = time.process_time()
        model.fit(X.iloc[training], y[training])
        seconds.append(time.process_time() - start)
        actual.append(y[new])
        predicted.append((model.predict if is_regression else model.predict_proba)(X.iloc[new]))
    loss = root_mean_squared_error if is_regression else log_loss
    return np.array([loss(np.concatenate(actual), np.concatenate(predicted)), np.mean(seconds)])


def _ratios(name):
    X, y, family = real_table(name)
    is_regression, text = family == "gaussian", list(X.select_dtypes(exclude="number"))
    ours = (sf.GradientBoostingRegressor if is_regression else sf.GradientBoostingClassifier)(
        n_jobs=1
    )
    ours.fit(X.iloc[:: len(y) // 80], y[:: len(y) // 80])  # compiles
    peer = (CatBoostRegressor if is_regression else CatBoostClassifier)(
        verbose=0, allow_writing_files=False, cat_features=text, thread_count=1
    )
    filled = X.fillna(dict.fromkeys(text, "NA")).astype(dict.fromkeys(text, object))
    found = _loss_and_seconds(ours, X, y, is_regression)
    return found / _loss_and_seconds(peer, filled, y, is_regression)


def main():
    warnings.simplefilter("ignore")
    index = json.loads((SHARED / "index.json").read_text())
    names = [entry["file"].removesuffix(".parquet") for entry in index]
    print(f"{'over CatBoost':24}{'loss':>8}{'time':>8}")
    found = []
    for name in sys.argv[1:] or [name for name in names if name != "sms_spam"]:
        found.append(_ratios(name))
        print("{:24}{:8.3f}{:8.3f}".format(name, *found[-1]), flush=True)
    print("{:24}{:8.3f}{:8.3f}".format("geometric mean", *np.exp(np.log(found).mean(0))))


main()
