"""What a first fit and prediction cost on a machine, each with an empty cache of compiled code."""

import argparse
import os
import subprocess
import sys
from tempfile import TemporaryDirectory

MODELS = (
    "LinearRegression", "LogisticRegression", "Lasso/cv", "GradientBoostingClassifier",
    "RandomForestClassifier", "SVC", "KNeighborsClassifier", "GaussianNB", "KMeans",
    "GaussianMixture", "PCA",
)  # fmt: skip
_CHILD = """
import sys, time
from benchmarks.sweep.inputs import make_table
from benchmarks.sweep.pairs import PAIRS

pair = PAIRS[sys.argv[1]]
table, model = make_table("pandas", 2000, pair.response, 0), pair.ours()
start = time.process_time()
model.fit(table.X, table.y)
getattr(model, (*pair.verbs, "predict")[0])(table.X)
print(time.process_time() - start)
"""


def cpu_seconds(name: str, cache: str) -> float:
    environment = os.environ | {"SUREFIT_CACHE_DIR": cache}
    return float(subprocess.check_output([sys.executable, "-c", _CHILD, name], env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.first_run", description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="as the sweep names them")
    for name in parser.parse_args().models:
        with TemporaryDirectory() as cache:
            first, later = cpu_seconds(name, cache), cpu_seconds(name, cache)
        print(f"{name:30}{first:6.1f} s, then {later:.2f} s", flush=True)


main()
