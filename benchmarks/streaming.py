"""Fits to rows that stay in Parquet files, or on a Dask cluster that this starts on loopback.

python -m benchmarks.streaming FOLDER [files] [models] [csv] [dask]
"""

import json
import resource
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

_FILE_ROWS = 2_500_000
_NUMBERS = [f"x{k}" for k in range(8)]
_TERMS = " + ".join([*_NUMBERS, "region", "brand"])
_DASK_COLUMNS = 20


def _policies(seed: int) -> pa.Table:
    """Eight numbers, factors of 20 and 12 levels, an exposure, counts and amounts."""
    random, n = np.random.default_rng(seed), _FILE_ROWS
    X = random.standard_normal((8, n), np.float32)
    region, brand, years = (
        random.integers(20, size=n),
        random.integers(12, size=n),
        random.random(n),
    )
    eta = np.linspace(-0.3, 0.3, 8) @ X + 0.03 * region - 0.05 * brand - 1
    years = years.round(2) + 0.1
    return pa.table(
        dict(zip(_NUMBERS, X, strict=True))
        | {
            "region": pa.array([f"region {k}" for k in range(20)]).take(region),
            "brand": pa.array([f"brand {k}" for k in range(12)]).take(brand),
            "years": years,
            "claims": random.poisson(years * np.exp(eta)),
            "cost": (eta + random.standard_normal(n)).astype(np.float32),
            "agent": random.integers(5000, size=n),
        }
    )


def _paths(folder: Path, n_rows: int, suffix: str) -> list[Path]:
    paths = [folder / f"part-{k}.{suffix}" for k in range(n_rows // _FILE_ROWS)]
    folder.mkdir(parents=True, exist_ok=True)
    for seed, path in enumerate(paths):
        if not path.exists():
            write = pyarrow.csv.write_csv if suffix == "csv" else pyarrow.parquet.write_table
            write(_policies(seed), path)
    return paths


def _model(name: str):
    import surefit as sf

    counts = {"formula": f"claims ~ {_TERMS}", "exposure": "years"}
    numbers = "~ " + " + ".join(_NUMBERS)
    return {
        "poisson": sf.GLM("poisson", **counts),
        "poisson, clustered": sf.GLM("poisson", **counts, cluster="agent"),
        "poisson, a spline": sf.GLM(
            "poisson", **counts | {"formula": f"claims ~ s(x0) + {_TERMS[5:]}"}
        ),
        "logistic": sf.LogisticRegression(formula=f"I(claims > 0) ~ {_TERMS}"),
        "least squares": sf.LinearRegression(formula=f"cost ~ {_TERMS}"),
        "ridge": sf.Ridge(formula=f"cost ~ {_TERMS}"),
        "elastic net": sf.ElasticNet(formula=f"cost ~ {_TERMS}"),
        "naive Bayes": sf.GaussianNB(formula=f"brand {numbers}"),
        "linear discriminants": sf.LinearDiscriminantAnalysis(formula=f"brand {numbers}"),
        "PCA": sf.PCA(3, formula=numbers),
        "k-means": sf.KMeans(8, formula=f"{numbers} + claims + cost", tol=1e-3),
        "mixture": sf.GaussianMixture(3, formula="~ x0 + x7 + cost"),
        "boosting": sf.GradientBoostingRegressor("poisson", **counts, n_estimators=10),
    }[name]


def _fit_here(name: str, *paths: str) -> None:
    """The process's peak memory is the whole of it: Python, the libraries and compiled code."""
    from surefit._chunks.files import FilePlace

    passes, fold = [], FilePlace.fold
    FilePlace.fold = lambda *arguments: passes.append(1) or fold(*arguments)
    if paths[0].endswith("parquet"):  # compile
        _model(name).fit([pyarrow.parquet.ParquetFile(paths[0]).read_row_group(0)[:150_000]])
    start = time.perf_counter()
    _model(name).fit(list(paths))
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps([len(passes), seconds, peak / 1e3]))


def _fit(name: str, folder: Path, n_rows: int, suffix: str = "parquet") -> None:
    command = [sys.executable, "-m", "benchmarks.streaming", "--child", name]
    done = subprocess.run(
        [*command, *map(str, _paths(folder, n_rows, suffix))], stdout=subprocess.PIPE, check=True
    )
    passes, seconds, peak = json.loads(done.stdout)
    print(
        f"{name:22}{suffix:8}{n_rows:12,} rows{passes:4} passes{seconds:7.1f} s{peak:7,.0f} MB",
        flush=True,
    )


def _race_on_dask(n_rows: int, solvers: list[str]) -> None:
    import dask.array as da
    from dask_glm.estimators import PoissonRegression
    from distributed import Client, LocalCluster, wait

    import surefit as sf

    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        random, width = da.random.default_rng(0), _DASK_COLUMNS
        X = random.standard_normal((n_rows, width), chunks=(500_000, -1))
        X = (X + 0.5 * X[:, :1]).persist()  # columns are correlated, as real ones are
        mean = da.exp(X @ np.linspace(-0.2, 0.2, width) - 0.5)
        y = mean.map_blocks(lambda own: np.random.default_rng(0).poisson(own) * 1.0).persist()
        wait([X, y])
        models = {"surefit": sf.GLM("poisson")}
        for solver in solvers:
            models[f"dask-glm {solver}"] = PoissonRegression(solver=solver, lamduh=0.0)
        for name, model in models.items():
            if name == "surefit":  # compile
                model.fit(X, y)
            times = []
            while len(times) < 3 and sum(times) < 8:
                start = time.perf_counter()
                model.fit(X, y)
                times.append(time.perf_counter() - start)
            eta = X @ model.coef_ + model.intercept_
            loss = (da.exp(eta) - y * eta).mean().compute()
            print(
                f"{name:18}{n_rows:12,} rows{min(times):8.2f} s   mean loss {loss:.12f}", flush=True
            )


def main() -> None:
    warnings.simplefilter("ignore")
    if sys.argv[1] == "--child":
        return _fit_here(*sys.argv[2:])
    folder, wanted = Path(sys.argv[1]), sys.argv[2:] or ["files", "models", "csv", "dask"]
    for n_rows in (5_000_000, 10_000_000, 25_000_000, 50_000_000) if "files" in wanted else ():
        _fit("poisson", folder, n_rows)
    others = [
        "poisson, clustered", "poisson, a spline", "logistic", "least squares", "ridge",
        "elastic net", "naive Bayes", "linear discriminants", "PCA", "k-means", "mixture",
        "boosting",
    ]  # fmt: skip
    for name in others:
        if name in wanted or "models" in wanted:
            _fit(name, folder, 10_000_000)
    if "csv" in wanted:
        _fit("poisson", folder, 5_000_000, "csv")
    if "dask" in wanted:
        _race_on_dask(4_000_000, ["lbfgs", "newton", "admm"])
    return None


if __name__ == "__main__":
    main()
