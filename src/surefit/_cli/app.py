"""The `surefit` command. Heavy imports wait until a command runs, so that `--help` is quick."""

import gc
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import surefit
from surefit._cli import startup
from surefit._cli.messages import in_plain_words
from surefit._cli.outputs import Keep, Outputs, ReportPath, command_of

app = typer.Typer(
    help="Fit statistical models to tables, and predict with them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class Model(StrEnum):
    AUTO = "auto"
    GLM = "glm"
    BOOSTING = "boosting"
    FOREST = "forest"
    TREE = "tree"
    SVM = "svm"
    LINEAR_SVM = "linear-svm"
    KERNEL_RIDGE = "kernel-ridge"
    GP = "gp"
    KNN = "knn"
    LOCAL = "local"
    MULTINOMIAL_NB = "multinomial-nb"
    BERNOULLI_NB = "bernoulli-nb"
    GAUSSIAN_NB = "gaussian-nb"
    LDA = "lda"
    QDA = "qda"
    KMEANS = "kmeans"
    MIXTURE = "mixture"
    BAYESIAN_MIXTURE = "bayesian-mixture"
    PCA = "pca"
    PPCA = "ppca"
    ICA = "ica"


class Severity(StrEnum):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"


DataPath = Annotated[
    Path, typer.Argument(help="A CSV, Parquet or xlsx file, a glob, a folder, or -.")
]
SavedModel = Annotated[Path, typer.Argument(help="A file saved by `surefit fit` or `save`.")]
ScoredTarget = Annotated[
    str | None, typer.Option(help="The response column. [default: the model's]")
]
Encoding = Annotated[str, typer.Option(help="Of a CSV file.")]
SkipRows = Annotated[int, typer.Option(min=0, help="Lines above the header.")]
Sheet = Annotated[str | None, typer.Option(help="Of a workbook. [default: the first]")]
Decimal = Annotated[str | None, typer.Option(help="The decimal mark, . or , where in doubt.")]
DateFormat = Annotated[str | None, typer.Option(help="For dates that are not ISO, as in %d/%m/%Y.")]

_OF_THE_COMMAND = {
    "context", "data", "model", "target", "family", "categorical", "drop", "out", "report",
    "scheduler", "encoding", "skip_rows", "decimal", "date_format", "sheet",
}  # fmt: skip


def _number_or_word(text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def _count_or_other(text: str | None) -> float | str | None:
    return int(text) if text and text.isdecimal() else _number_or_word(text)


def _parameters(arguments: dict[str, Any]) -> dict[str, Any]:
    """Of the arguments of `fit`, those that were given for the estimator and its wrappers."""
    readers = dict.fromkeys(("alpha", "ccp_alpha", "power", "shrinkage"), _number_or_word)
    readers |= dict.fromkeys(("n_components", "n_neighbors"), _count_or_other)
    return {
        "C" if name == "cost" else name: readers[name](value) if name in readers else value
        for name, value in arguments.items()
        if name not in _OF_THE_COMMAND and value is not None and value is not False
    }


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"surefit {surefit.__version__}")
        raise typer.Exit


@contextmanager
def _running() -> Iterator[None]:
    with in_plain_words():
        startup.import_base_classes()
        yield


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    pass


@app.command()
def fit(
    context: typer.Context,
    data: DataPath,
    target: Annotated[str | None, typer.Option(help="The response column.")] = None,
    model: Annotated[
        Model | None, typer.Option(help="The kind of model. [default: auto, which compares some]")
    ] = None,
    explainable: Annotated[
        bool | None, typer.Option("--explainable", help="For auto: insist on a readable model.")
    ] = None,
    time_budget: Annotated[float | None, typer.Option(help="For auto, in seconds.")] = None,
    as_is: Annotated[
        list[str] | None, typer.Option(help="For auto: a column to use unguessed. Repeatable.")
    ] = None,
    formula: Annotated[
        str | None, typer.Option(help="As in 'y ~ s(age) + area'. [default: all other columns]")
    ] = None,
    family: Annotated[
        str | None,
        typer.Option(
            help="gaussian, binomial, multinomial, poisson, quasipoisson, negative_binomial, "
            "gamma, inverse_gaussian or tweedie; for boosting also absolute, quantile or huber. "
            "[default: guessed from the response]"
        ),
    ] = None,
    link: Annotated[str | None, typer.Option(help="[default: the family's]")] = None,
    power: Annotated[
        str | None, typer.Option(help="Tweedie's, or for a GLM, profile. [default: 1.5]")
    ] = None,
    theta: Annotated[
        float | None, typer.Option(help="Negative binomial's. [default: estimated]")
    ] = None,
    exposure: Annotated[str | None, typer.Option(help="A column that multiplies the mean.")] = None,
    offset: Annotated[
        str | None, typer.Option(help="A column added to the linear predictor.")
    ] = None,
    weights: Annotated[str | None, typer.Option(help="A column of row weights.")] = None,
    weight_type: Annotated[
        str | None, typer.Option(help="precision (the default), frequency or sampling.")
    ] = None,
    class_weight: Annotated[
        str | None, typer.Option(help="balanced: predict rare classes as readily as common ones.")
    ] = None,
    groups: Annotated[str | None, typer.Option(help="A column whose rows stay together.")] = None,
    time: Annotated[str | None, typer.Option(help="A column that orders the rows.")] = None,
    alpha: Annotated[
        str | None, typer.Option(help="The penalty: a number, or cv, aic or bic. [default: 0]")
    ] = None,
    l1_ratio: Annotated[
        float | None, typer.Option(help="Its L1 share: 0 is ridge, and 1 the lasso. [default: 0]")
    ] = None,
    cov: Annotated[
        str | None,
        typer.Option(help="Standard errors: classical, HC0 to HC3, cluster or newey_west."),
    ] = None,
    cluster: Annotated[
        list[str] | None, typer.Option(help="A column to cluster errors by. Up to two.")
    ] = None,
    lags: Annotated[int | None, typer.Option(help="For Newey-West errors.")] = None,
    firth: Annotated[
        bool | None, typer.Option("--firth", help="Firth's penalty, the remedy for separation.")
    ] = None,
    missing: Annotated[
        str | None,
        typer.Option(help="Null numbers: error, drop or impute; for trees, route, drop or error."),
    ] = None,
    unseen: Annotated[
        str | None,
        typer.Option(help="New levels at prediction: mean or error; for trees, missing or error."),
    ] = None,
    n_estimators: Annotated[int | None, typer.Option(help="Trees, or rounds of boosting.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="Of boosting.")] = None,
    balance: Annotated[
        bool | None,
        typer.Option("--balance", help="With --n-estimators: make boosting's totals right."),
    ] = None,
    quantile: Annotated[
        float | None, typer.Option(help="Model this quantile, not the mean.")
    ] = None,
    max_depth: Annotated[int | None, typer.Option(help="Of each tree.")] = None,
    max_leaves: Annotated[int | None, typer.Option(help="Of each tree.")] = None,
    min_samples_leaf: Annotated[int | None, typer.Option(help="The fewest rows in a leaf.")] = None,
    max_features: Annotated[
        float | None, typer.Option(help="The share of columns that trees choose among.")
    ] = None,
    ccp_alpha: Annotated[
        str | None, typer.Option(help="The price of a leaf in pruning, or for one tree, cv.")
    ] = None,
    random_state: Annotated[
        int | None, typer.Option(help="Of trees and folds. [default: 0]")
    ] = None,
    cost: Annotated[float | None, typer.Option("--C", help="Of an SVM. [default: 1]")] = None,
    probability: Annotated[
        bool | None, typer.Option("--probability", help="Give an SVM probabilities.")
    ] = None,
    kernel: Annotated[
        str | None, typer.Option(help="rbf (the default), linear, poly, laplacian or matern.")
    ] = None,
    gamma: Annotated[
        float | None, typer.Option(help="The kernel's. [default: by the data]")
    ] = None,
    approximation: Annotated[
        str | None, typer.Option(help="Of the kernel, for large tables: nystroem or fourier.")
    ] = None,
    n_components: Annotated[
        str | None,
        typer.Option(help="A count; also bic for mixture and ppca, or a variance share for pca."),
    ] = None,
    n_clusters: Annotated[int | None, typer.Option(help="For kmeans. [default: 8]")] = None,
    covariance_type: Annotated[
        str | None, typer.Option(help="Of a mixture: full (the default), tied, diag or spherical.")
    ] = None,
    shrinkage: Annotated[str | None, typer.Option(help="For lda and qda: 0 to 1, or auto.")] = None,
    standardize: Annotated[
        bool | None, typer.Option("--standardize", help="Scale each column, as for kmeans or pca.")
    ] = None,
    text: Annotated[
        list[str] | None, typer.Option(help="A column of text to split into words. Repeatable.")
    ] = None,
    n_neighbors: Annotated[str | None, typer.Option(help="A number, or cv. [default: 5]")] = None,
    metric: Annotated[
        str | None, typer.Option(help="For knn: euclidean (the default), manhattan or cosine.")
    ] = None,
    bandwidth: Annotated[float | None, typer.Option(help="For local. [default: tuned]")] = None,
    categorical: Annotated[
        list[str] | None, typer.Option(help="A column of codes to read as text. Repeatable.")
    ] = None,
    drop: Annotated[
        list[str] | None, typer.Option(help="A column to leave out. Repeatable.")
    ] = None,
    calibrate: Annotated[
        bool, typer.Option("--calibrate", help="Calibrate a classifier's probabilities.")
    ] = False,
    level: Annotated[
        float | None, typer.Option(help="Add conformal intervals or sets at this level, as in 0.9.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Where to save the model.")] = None,
    report: ReportPath = None,
    max_iter: Annotated[int | None, typer.Option(help="Newton steps. [default: 100]")] = None,
    n_jobs: Annotated[int | None, typer.Option(help="Threads. [default: all cores]")] = None,
    scheduler: Annotated[
        str | None, typer.Option(help="A Dask scheduler's address. Its workers read DATA.")
    ] = None,
    encoding: Encoding = "utf-8",
    skip_rows: SkipRows = 0,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    sheet: Sheet = None,
) -> None:
    """Fit a model to DATA, print its summary, and save it."""
    parameters = _parameters(locals())
    with _running():
        from surefit._cli import fitting, large
        from surefit._cli.data import Data
        from surefit._files.reading import Reading

        reading = Reading(data, encoding, skip_rows, decimal, date_format, sheet)
        kind = model and str(model)
        order = fitting.Order(kind, target, family, categorical or [], drop or [], parameters)
        outputs = Outputs(out, report, command_of(context), context.params)
        with large.cluster_at(scheduler) as client:
            fitting.fit(Data(reading, client), order, outputs)


@app.command()
def predict(
    model: SavedModel,
    data: DataPath,
    out: Annotated[
        Path | None, typer.Option(help="A CSV or Parquet file. [default: standard output]")
    ] = None,
    rate: Annotated[bool, typer.Option("--rate", help="Predict for one unit of exposure.")] = False,
    keep: Keep = None,
    encoding: Encoding = "utf-8",
    skip_rows: SkipRows = 0,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    sheet: Sheet = None,
) -> None:
    """Write one prediction for each row of DATA."""
    with _running():
        from surefit._cli import predicting
        from surefit._files.reading import Reading

        reading = Reading(data, encoding, skip_rows, decimal, date_format, sheet)
        predicting.predict(model, reading, out, rate, keep or [])


@app.command()
def evaluate(
    model: SavedModel,
    data: DataPath,
    target: ScoredTarget = None,
    level: Annotated[float, typer.Option(help="Of the confidence limits.")] = 0.95,
    encoding: Encoding = "utf-8",
    skip_rows: SkipRows = 0,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    sheet: Sheet = None,
) -> None:
    """Score a model on DATA that it has not seen, with limits and a no-skill baseline."""
    with _running():
        from surefit._cli import evaluating
        from surefit._files.reading import Reading

        reading = Reading(data, encoding, skip_rows, decimal, date_format, sheet)
        evaluating.evaluate(model, reading, target, level)


@app.command()
def check(
    model: SavedModel,
    data: DataPath,
    target: ScoredTarget = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
    fail_on: Annotated[
        Severity | None, typer.Option(help="Exit with 3 if a finding is at least this severe.")
    ] = None,
    encoding: Encoding = "utf-8",
    skip_rows: SkipRows = 0,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    sheet: Sheet = None,
) -> None:
    """Test DATA for drift, and the model's assumptions too if DATA has the response."""
    reached: set[str] = set()
    with _running():
        from surefit._cli import checking
        from surefit._files.reading import Reading

        reading = Reading(data, encoding, skip_rows, decimal, date_format, sheet)
        reached = checking.check(model, reading, target, as_json, fit.__annotations__)
    if fail_on in reached:
        raise typer.Exit(3)


@app.command()
def warmup() -> None:
    """Compile ahead, for images and servers. It takes a few minutes, once."""
    with _running():
        from surefit._cli.warmup import warm_up

        for line in warm_up():
            print(line, flush=True)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a level may not exist in the locale's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    # The imports make many objects and no garbage: collecting them costs a tenth of a short run.
    gc.set_threshold(200_000)
    try:
        app(prog_name="surefit")
    finally:
        gc.freeze()
