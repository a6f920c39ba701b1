"""On a small table a command's time is that of its imports."""

import subprocess
import sys

import pytest
from support import mixed_frame

SLOW = {"scipy.stats", "scipy.optimize", "sklearn.metrics", "sklearn.pipeline", "matplotlib"}
RUN = """
import sys
from surefit._cli.app import app
app(sys.argv[1:], standalone_mode=False)
print(*sys.modules)
"""


def python(*arguments, folder=None):
    done = subprocess.run(
        [sys.executable, "-c", *arguments], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("model", ["glm", "boosting", "auto"])
def test_commands_leave_out_the_slowest_imports(model, tmp_path):
    mixed_frame(200, 0)[["x", "z", "g"]].to_csv(tmp_path / "t.csv", index=False)
    fitting, predicting = (
        set(python(RUN, *line.split(), folder=tmp_path).split())
        for line in (f"fit t.csv --target x --model {model} --out m", "predict m t.csv")
    )
    assert "sklearn.base" in predicting and not predicting & SLOW
    assert model == "auto" or not fitting & SLOW


def test_scipys_statistics_still_come_when_they_are_wanted():
    code = """
import sys
from surefit._cli import startup
startup.import_base_classes()
import sklearn.utils.fixes
print(sklearn.utils.fixes.scipy.stats.rankdata([5, 2]), type(sys.modules["scipy.stats"]).__name__)
"""
    assert python(code).split() == ["[2.", "1.]", "module"]
