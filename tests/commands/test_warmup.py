import subprocess
import sys
from pathlib import Path

from typer.testing import CliRunner

from surefit._cli.app import app

AFTER_WARMING = """
import sys
from surefit._cli.app import app
from surefit._runtime.kernel_cache import KernelCache
import surefit as sf
import test_every_estimator as each

sys.path.append("..")
from benchmarks.sweep.inputs import KINDS, make_table

app(["warmup"], standalone_mode=False)
load, late = KernelCache.load_overload, []
KernelCache.load_overload = lambda cache, *rest: late.append(cache._name) or load(cache, *rest)
for name in each.NAMES:
    each.expected_of(name)
for kind in KINDS:  # some kernels serve only tables of some thousands of rows
    table = make_table(kind, 20_000, "class", 0)
    for model in (sf.LinearRegression(), sf.LogisticRegression(), sf.LinearSVC()):
        model.fit(table.X, table.y).predict(table.X)
assert not late, late
"""


def test_no_estimator_needs_a_kernel_that_was_not_warmed():
    command = [sys.executable, "-c", AFTER_WARMING]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-1000:]


def test_a_folder_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SUREFIT_CACHE_DIR", str(tmp_path / "file" / "cache"))
    result = CliRunner().invoke(app, ["warmup"])
    assert result.exit_code == 1
    assert "SUREFIT_CACHE_DIR" in result.stderr
