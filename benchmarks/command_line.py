"""The command line against a script, as whole processes: python -m benchmarks.command_line

The script is what a user would write: pandas reads the table, scikit-learn or LightGBM fits it, and
joblib saves the model. Each side predicts the rows that it was fitted to.
"""

import argparse
import compileall
import itertools
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import surefit
from benchmarks.sweep.inputs import make_table

_READ = """
import sys, joblib, pandas as pd
data, model_path, out = sys.argv[1:]
X = pd.read_parquet(data) if data.endswith(".parquet") else pd.read_csv(data)
y = X.pop("y")
text = list(X.select_dtypes(exclude="number"))
"""
_AS_CATEGORIES = 'X = X.astype(dict.fromkeys(text, "category"))\n'
_LINEAR = """
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
coder = make_column_transformer((OneHotEncoder(drop="first"), text), remainder="passthrough")
joblib.dump(make_pipeline(coder, LinearRegression()).fit(X, y), model_path)
"""
_BOOSTING = """
from lightgbm import LGBMRegressor
joblib.dump(LGBMRegressor(verbose=-1).fit(X, y), model_path)
"""
_PREDICT = """
found = pd.DataFrame({"prediction": joblib.load(model_path).predict(X)})
found.to_parquet(out) if out.endswith(".parquet") else found.to_csv(out, index=False)
"""
# For each model: our flags, and the scripts that fit and predict. Both sides grow the same trees.
_MODELS = {
    "glm": ([], _READ + _LINEAR, _READ + _PREDICT),
    "boosting": (
        ["--n-estimators", "100", "--learning-rate", "0.1", "--max-leaves", "31"],
        _READ + _AS_CATEGORIES + _BOOSTING,
        _READ + _AS_CATEGORIES + _PREDICT,
    ),
}


def _write_table(path: Path, rows: int, seed: int) -> None:
    import pyarrow.csv
    import pyarrow.parquet

    table = make_table("mixed", rows, "amount", seed)
    frame = pyarrow.table(table.X.assign(y=table.y).round(5))
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(frame, path)
    else:
        pyarrow.csv.write_csv(frame, path)


def _seconds(*arguments: object) -> float:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start


def _race(model: str, data: Path, repeats: int) -> str:
    flags, *scripts = _MODELS[model]
    ours, theirs, out = (data.with_name(name) for name in ("ours", "theirs", f"out{data.suffix}"))
    commands = {
        "fit": ["fit", data, "--target", "y", "--model", model, *flags, "--out", ours],
        "predict": ["predict", ours, data, "--out", out],
    }
    cells = []
    for (verb, command), script in zip(commands.items(), scripts, strict=True):
        sides = ["-m", "surefit", *command], ["-c", script, data, theirs, out]
        runs = [[_seconds(*side) for side in sides] for _ in range(repeats)]
        own, peer = map(min, zip(*runs, strict=True))
        cells.append(f"{verb} {own:.2f} s against {peer:.2f} s, {peer / own:.2f}x")
    return "; ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[200, 20_000, 2_000_000])
    parser.add_argument("--formats", nargs="+", default=["csv", "parquet"])
    parser.add_argument("--models", nargs="+", choices=_MODELS, default=list(_MODELS))
    parser.add_argument("--repeats", type=int, default=3, help="the quickest run counts")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    compileall.compile_dir(surefit.__path__[0], quiet=1)  # as pip has done for the peers
    for rows, suffix in itertools.product(options.rows, options.formats):
        with TemporaryDirectory() as folder:
            _write_table(data := Path(folder, f"table.{suffix}"), rows, options.seed)
            for model in options.models:
                print(f"{model}, {rows:,} rows of {suffix}:", _race(model, data, options.repeats))


if __name__ == "__main__":
    main()
