"""The automatic choice against three peers: python -m benchmarks.auto [TABLE ...]

The peers are default LightGBM, default CatBoost, and a ridge model tuned by cross-validation. All
get the same folds. The gap is in squared error or log loss, as a share of the best peer's, with its
95% limits over the held-out rows. `--cache FOLDER` keeps the peers' losses between runs.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import surefit as sf
from benchmarks.tables import SHARED

MOST_ROWS = 125_000
TEXT = {"sms_spam"}  # the peers are told; surefit is not


def read(entry):
    X = pd.read_parquet(SHARED / entry["file"]).drop(columns=entry["drop"])
    X = X.dropna(subset=entry["target"])
    X = X.sample(MOST_ROWS, random_state=0) if len(X) > MOST_ROWS else X
    y = X.pop(entry["target"]).to_numpy()
    return X, y.astype(float) if entry["task"] == "regression" else pd.factorize(y, sort=True)[0]


def _folds(X, y):
    splitter = (KFold if y.dtype.kind == "f" else StratifiedKFold)(5, shuffle=True, random_state=1)
    count = 1 if len(X) > 15_000 else 2 if len(X) > 2500 or X.shape[1] > 1000 else 5
    count = 5 if y.dtype.kind != "f" and y.max() == 1 and np.bincount(y).min() < 500 else count
    return list(splitter.split(X, y))[:count]


def _row_losses(model, X, y, after_fit=lambda model: None):
    losses = []
    for training, new in _folds(X, y):
        after_fit(model.fit(X.iloc[training], y[training]))
        if y.dtype.kind == "f":
            losses.append((y[new] - model.predict(X.iloc[new])) ** 2)
        else:
            chances = model.predict_proba(X.iloc[new])[np.arange(len(new)), y[new]]
            losses.append(-np.log(chances.clip(1e-15)))
    return np.concatenate(losses)


def _peers(X, y, is_text):
    strings, is_regression = list(X.select_dtypes(exclude="number")), y.dtype.kind == "f"
    filled = X.fillna(dict.fromkeys(strings, "NA")).astype(dict.fromkeys(strings, object))
    levels = OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=120)
    scaled = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    parts = [("words", TfidfVectorizer(), strings[0])] if is_text else [("f", levels, strings)]
    columns = ColumnTransformer(parts, remainder=scaled, sparse_threshold=float(is_text))
    linear = (
        RidgeCV(np.logspace(-3, 5, 17))
        if is_regression
        else LogisticRegressionCV(Cs=np.logspace(-3, 3, 7), cv=3, scoring="neg_log_loss")
    )
    light = (LGBMRegressor if is_regression else LGBMClassifier)(verbose=-1, n_jobs=1)
    cat = (CatBoostRegressor if is_regression else CatBoostClassifier)(
        verbose=0,
        allow_writing_files=False,
        thread_count=1,
        **{"text_features" if is_text else "cat_features": strings},
    )
    coded = X.astype(dict.fromkeys(strings, "category"))
    return {
        "linear": (make_pipeline(columns, linear), filled),
        "LightGBM": (make_pipeline(columns, light), filled) if is_text else (light, coded),
        "CatBoost": (cat, filled),
    }


def _peer_losses(name, X, y, cache):
    path = cache and cache / f"{name}.npz"
    if path and path.exists():
        return dict(np.load(path))
    found = {peer: _row_losses(*job, y) for peer, job in _peers(X, y, name in TEXT).items()}
    if path:
        np.savez(path, **found)
    return found


def _line(name, X, y, peers):
    best, fits = min(peers, key=lambda peer: peers[peer].mean()), []
    model = sf.AutoRegressor() if y.dtype.kind == "f" else sf.AutoClassifier()
    start = time.perf_counter()
    ours = _row_losses(model, X, y, lambda model: fits.append(model.choice_))
    seconds = (time.perf_counter() - start) / len(fits)
    gaps = 100 * (ours - peers[best]) / peers[best].mean()
    gap, reach = gaps.mean(), 1.96 * gaps.std(ddof=1) / len(gaps) ** 0.5
    return (
        f"{name:20}{best:10}{peers[best].mean():11.4g}{ours.mean():11.4g}{gap:+8.1f}% "
        f"({gap - reach:+.1f} to {gap + reach:+.1f}) {seconds:5.1f} s  {', '.join(sorted({*fits}))}"
    )


def main():
    warnings.simplefilter("ignore")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*")
    parser.add_argument("--cache", type=Path)
    parser.add_argument("--peers-only", action="store_true")
    options = parser.parse_args()
    index = json.loads((SHARED / "index.json").read_text())
    entries = {entry["file"].removesuffix(".parquet"): entry for entry in index}
    print(f"{'':20}{'best peer':10}{'its loss':>11}{'ours':>11}{'gap':>9}")
    for name in options.tables or entries:
        X, y = read(entries[name])
        peers = _peer_losses(name, X, y, options.cache)
        print(name if options.peers_only else _line(name, X, y, peers), flush=True)


if __name__ == "__main__":
    main()
