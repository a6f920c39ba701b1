"""Workbooks, standard input, dates, titles and kept columns on the command line."""

import csv
import datetime
import hashlib
import io
import subprocess
import sys
import unicodedata
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from support import mixed_frame
from typer.testing import CliRunner

from surefit._cli import large
from surefit._cli.app import app

FRAME = mixed_frame(60)[["x", "g", "normal"]].round(3)
FRAME = FRAME.assign(
    id=[f"{k:03}" for k in range(60)],
    day=[datetime.date(2021, 1, 3) + datetime.timedelta(11 * k) for k in range(60)],
    flag=FRAME.index % 3 == 0,
    g=FRAME.g.replace("elm", "Île de France"),
    x=FRAME.x.mask(FRAME.index == 4),
)
FIT = ["--target", "normal", "--model", "glm", "--missing", "impute", "--drop", "id"]


@pytest.fixture(autouse=True)
def clean(tmp_path, monkeypatch):
    """What fitting the plain file prints. It leaves that file, and its model."""
    monkeypatch.chdir(tmp_path)
    return run("fit", saved(FRAME, "clean.csv"), *FIT, "--out", "model").stdout


def run(*arguments, status=0, stdin=None):
    result = CliRunner().invoke(app, arguments, stdin, catch_exceptions=False)
    assert result.exit_code == status and "bug" not in result.stderr, result.stderr
    return result


def refusal(*arguments):
    return run(*arguments, status=1).stderr


def saved(frame, name="data.csv", above=""):
    Path(name).write_text(above + frame.to_csv(index=False), "utf-8")
    return name


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append([None if pd.isna(cell) else cell for cell in row])
    book.save("book.xlsx")
    return "book.xlsx"


def rows_of(frame):
    return [list(frame.columns), *frame.astype(object).to_numpy().tolist()]


@pytest.mark.parametrize("flags", [[], ["--decimal", ","], ["--encoding", "cp1252"]])
def test_a_workbook_gives_the_plain_files_results(clean, flags):
    name = workbook(data=rows_of(FRAME))
    assert run("fit", name, *FIT, *flags).stdout == clean
    own, plain = (
        run("predict", "model", *data, "--keep", "id") for data in ([name, *flags], ["clean.csv"])
    )
    assert own.stdout == plain.stdout


def test_sheets(clean):
    name = workbook(notes=[["Read me"]], data=[["Costs in 2021"], [], *rows_of(FRAME)])
    assert "no sheet 'Data'. Did you mean 'data'?" in refusal("fit", name, *FIT, "--sheet", "Data")
    assert "--sheet" in refusal("fit", name, *FIT)
    assert "--skip-rows 2" in refusal("fit", name, *FIT, "--sheet", "data")
    assert run("fit", name, *FIT, "--sheet", "data", "--skip-rows", "2").stdout == clean
    assert "not 'more'" in run("fit", workbook(data=rows_of(FRAME), more=[[1]]), *FIT).stderr
    assert "only to a workbook" in refusal("fit", "clean.csv", *FIT, "--sheet", "data")


@pytest.mark.parametrize("cell", ["#DIV/0!", "12 kg"])
def test_a_stray_cell_of_a_workbook_is_named(cell):
    name = workbook(
        data=rows_of(FRAME.assign(x=FRAME.x.astype(object).mask(FRAME.index == 6, cell)))
    )
    for command in (["fit", name, *FIT], ["predict", "model", name]):
        assert f"Column 'x', data row 7, holds {cell!r}" in refusal(*command)


def test_files_that_are_no_workbooks():
    assert "end its name with .csv" in refusal("fit", saved(FRAME, "text.xlsx"), *FIT)
    assert "is empty" in refusal("fit", workbook(), *FIT)


def test_standard_input(clean):
    text = Path("clean.csv").read_bytes()
    assert run("fit", "-", *FIT, "--report", "r.html", stdin=text).stdout == clean
    assert hashlib.sha256(text).hexdigest() in Path("r.html").read_text("utf-8")
    for command in ("predict", "evaluate", "check"):
        assert (
            run(command, "model", "-", stdin=text).stdout
            == run(command, "model", "clean.csv").stdout
        )
    assert "Standard input is empty" in refusal("fit", "-", *FIT)


@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y"])
def test_dates_with_one_reading_are_read(clean, spelling):
    name = saved(FRAME.assign(day=[day.strftime(spelling) for day in FRAME.day]))
    assert run("fit", name, *FIT).stdout == clean
    assert run("predict", "model", name).stdout == run("predict", "model", "clean.csv").stdout


@pytest.mark.parametrize(
    ("days", "advice"),
    [
        (["01/02/2021", "03/04/2021"], "--date-format %d/%m/%Y or --date-format %m/%d/%Y"),
        (["13/02/2021", "02/13/2021"], "--date-format"),
        (["13/02/21", "14/02/21"], "--date-format"),
        (["44962", "44963"], "day number"),
    ],
)
def test_dates_in_doubt_are_refused(days, advice):
    assert advice in refusal("predict", "model", saved(FRAME[:2].assign(day=days)))


def test_day_numbers_fit_as_the_dates_do_and_never_mix_with_them():
    serial = saved(FRAME.assign(day=[day.toordinal() - 693_594 for day in FRAME.day]))
    run("fit", serial, *FIT, "--out", "of numbers")
    found, expected = (
        pd.read_csv(io.StringIO(run("predict", *own).stdout))
        for own in (["of numbers", serial], ["model", "clean.csv"])
    )
    pd.testing.assert_frame_equal(found, expected, rtol=1e-9)
    assert "'day'" in refusal("predict", "of numbers", "clean.csv")


@pytest.mark.parametrize(
    ("above", "count"),
    [("Costs, 2021\n\n", 2), ("Costs,,,,,\n", 1), ("sep=,\n", 1), ("a: 1\nb: 2\n\n", 3)],
)
def test_the_error_counts_the_lines_above_the_header(clean, above, count):
    assert f"--skip-rows {count}." in refusal("fit", saved(FRAME, above=above), *FIT)
    assert run("fit", "data.csv", *FIT, "--skip-rows", str(count)).stdout == clean


def test_labels_that_look_the_same_are_one_level(clean):
    labels, (later,) = FRAME.g.copy(), (FRAME.g == "Île de France").to_numpy().nonzero()
    labels[later[1:3]] = unicodedata.normalize("NFD", "Île de France"), "Île\xa0de France"
    assert run("fit", saved(FRAME.assign(g=labels)), *FIT).stdout == clean
    assert run("predict", "model", "data.csv").stdout == run("predict", "model", "clean.csv").stdout


def test_a_row_of_totals_is_never_scored():
    name = saved(pd.concat([FRAME, pd.DataFrame({"id": ["Total"], "normal": [99.0]})]))
    assert "'Total'" in refusal("evaluate", "model", name)
    assert "'Total'" in refusal("check", "model", name)
    FRAME.assign(id=[*FRAME.id[:-1], "Total"]).to_csv(name, index=False)
    assert "'Total'" in run("predict", "model", name).stderr


@pytest.mark.parametrize("is_large", [False, True])
def test_kept_columns_come_first_as_they_were_written(monkeypatch, is_large):
    monkeypatch.setattr(large, "LEAST_BYTES", 0 if is_large else 2**40)
    keep = ["--keep", "id", "--keep", "g"]
    found = pd.read_csv(io.StringIO(run("predict", "model", "clean.csv", *keep).stdout), dtype=str)
    assert list(found) == ["id", "g", "prediction"]
    assert found[["id", "g"]].equals(FRAME[["id", "g"]])
    assert "Did you mean 'id'?" in refusal("predict", "model", "clean.csv", "--keep", "ID")
    name = saved(FRAME.assign(prediction=1))
    assert "also the name" in refusal("predict", "model", name, "--keep", "prediction")


@pytest.mark.parametrize("kind", ["csv", "str", "category"])
def test_kept_text_is_inert_in_a_spreadsheet(kind):
    notes = ["=1+1", "@SUM(A1)", "+A1", "-2+3", "-2.5", "plain"]
    frame, name = FRAME[:6].assign(**{"=note": notes}), "data.parquet"
    if kind == "csv":
        name = saved(frame)
    else:
        frame.astype({"=note": kind}).to_parquet(name)
    written = csv.reader(io.StringIO(run("predict", "model", name, "--keep", "=note").stdout))
    assert [row[0] for row in written] == [
        "'=note",
        *(f"'{note}" for note in notes[:4]),
        *notes[4:],
    ]
    run("predict", "model", name, "--keep", "=note", "--out", "out.parquet")
    assert pd.read_parquet("out.parquet")["=note"].tolist() == notes


def test_the_report_overwrites_nothing_that_it_should_not():
    before, fit = Path("clean.csv").read_bytes(), ["fit", "clean.csv", *FIT]
    Path("link.html").symlink_to("clean.csv")
    for name in ("clean.csv", "link.html"):
        assert f"--report {name} would overwrite an input" in refusal(*fit, "--report", name)
    assert "same file" in refusal(*fit, "--report", "both", "--out", "./both")
    assert "is HTML" in refusal(*fit, "--report", "report.pdf")
    assert "with a response" in refusal("fit", "clean.csv", "--model", "pca", "--report", "r.html")
    with Path("clean.csv").open("rb") as file:
        command = [sys.executable, "-m", "surefit", "predict", "model", "-", "--out", "clean.csv"]
        done = subprocess.run(command, stdin=file, capture_output=True, text=True)
    assert "would overwrite an input" in done.stderr
    assert Path("clean.csv").read_bytes() == before


def test_a_report_of_several_files_words_its_remedies_as_flags():
    counts = mixed_frame(900).assign(count=lambda own: own["count"] * 7)
    names = [saved(counts[k::2], f"part{k}.csv") for k in (0, 1)]
    flags = [
        "--model",
        "glm",
        "--family",
        "poisson",
        "--formula",
        "count ~ x",
        "--report",
        "r.html",
    ]
    run("fit", "part*.csv", *flags)
    page = Path("r.html").read_text("utf-8")
    assert "900 rows" in page and "--family quasipoisson" in page
    assert hashlib.sha256(b"".join(Path(name).read_bytes() for name in names)).hexdigest() in page


def test_a_blank_row_is_not_scored():
    rows = rows_of(FRAME)
    name = workbook(data=[*rows[:9], [], *rows[9:]])
    for command in ("evaluate", "check"):
        assert run(command, "model", name).stdout == run(command, "model", "clean.csv").stdout
