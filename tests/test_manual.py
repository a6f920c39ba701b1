"""The manual's shell and Python blocks run, on tables of the names that they use.

Its `pycon` blocks are doctests.
"""

import os
import re
import shlex
import subprocess
import tomllib
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from chunking import local_cluster
from typer.testing import CliRunner

from surefit._cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = [
    (page.name, language, text)
    for page in PAGES
    for language, text in re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.S | re.M)
]


def each(wanted):
    found = [pytest.param(text, id=page) for page, language, text in BLOCKS if language == wanted]
    return pytest.mark.parametrize("text", found)


def policies(seed, n=400):
    rng = np.random.default_rng(seed)
    book = pd.DataFrame({"age": rng.uniform(18, 80, n), "area": rng.choice(["rural", "town"], n)})
    book["years"] = rng.uniform(0.2, 1, n)
    return book.assign(claims=rng.poisson(book.years * np.where(book.area == "town", 1.5, 0.6)))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("policies", "new"):
        (tmp_path / name).mkdir()
    for seed, name in enumerate(["policies", "next_month", "new", "new/1", "new/2"]):
        policies(seed).to_csv(f"{name}.csv", index=False)
    for part in (5, 6):
        policies(part).to_parquet(f"policies/{part}.parquet")
    return tmp_path


def test_every_block_is_of_a_kind_that_runs():
    assert {language for _, language, _ in BLOCKS} == {"pycon", "python", "sh"}
    assert all(text.startswith(">>> ") for _, language, text in BLOCKS if language == "pycon")


@each("python")
def test_python_blocks(text, folder):
    if "import torch" in text:
        pytest.importorskip("torch")
    exec(text, {})


@each("sh")
def test_shell_blocks(text, folder, monkeypatch):
    with local_cluster(processes=False) if "$SCHEDULER" in text else nullcontext() as cluster:
        if cluster is not None:
            monkeypatch.setenv("SCHEDULER", cluster.scheduler_address)
        for line in text.splitlines():
            program, *arguments = shlex.split(os.path.expandvars(line), comments=True)
            {"surefit": surefit, "make": make, "pip": pip}[program](arguments)


def surefit(arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    for flag in {"--out", "--report"} & set(arguments):
        assert Path(arguments[arguments.index(flag) + 1]).stat().st_size


def make(arguments):
    """These would install, and run these very tests, so only their own commands are run."""
    command = ["make", "--dry-run", "--no-print-directory", *arguments]
    recipe = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    Path("build").mkdir(exist_ok=True)
    for line in re.findall(r"bin/surefit (.*)", recipe.replace("\\\n", " ")):
        surefit([str(ROOT / word) if word.startswith("src/") else word for word in line.split()])


def pip(arguments):
    """Installing needs an index, so this checks only that the extras exist."""
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert arguments in (["install", "."], *(["install", f".[{extra}]"] for extra in extras))
