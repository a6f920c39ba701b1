"""Errors and warnings, as the command line words them."""

import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from surefit._runtime.messages import printable
from surefit.errors import SurefitError

# The library's messages speak Python; here they name flags, and count data rows from 1.
_FLAGS = "missing|unseen|family|link|alpha|power|theta|weights|weight_type|cov|max_iter|n_jobs"
_FLAGS += "|n_estimators|learning_rate|max_depth|max_leaves|min_samples_leaf|max_features|quantile"
_FLAGS += "|level|ccp_alpha|random_state|groups|time|cluster|lags|l1_ratio"
_FLAGS += "|kernel|gamma|approximation|n_components|n_neighbors|metric|bandwidth|C"
_FLAGS += "|n_clusters|covariance_type|shrinkage|time_budget"
_REWORDINGS = (
    (r"\b(text|as_is)=(?=[ ,.])", lambda m: f"--{m[1].replace('_', '-')}"),
    (r"pass exposure= \(use exposure=1 for a rate\)", "pass --rate"),
    (r", or pass offset= \(use offset=0 for none\)", ""),
    (r"pass offset= \(use offset=0 for none\)", "fit it with offset= naming a column"),
    (r"\b(power|theta|cluster|lags)= applies", r"--\1 applies"),
    (r"firth=True or alpha > 0", "--firth or --alpha above 0"),
    (r"\b(firth|balance)=True", r"--\1"),
    (r", or balance=False to leave them", ""),
    (r"more rows, cv=5, or", "more rows, or"),
    (r"use LogisticRegression", "use --family binomial or --family multinomial"),
    (r"\b(pass|Pass) alpha > 0", r"\1 --alpha above 0"),
    (r"use \w+Classifier", "use --family binomial or --family multinomial"),
    (r"Raise (max|n)_(iter|estimators)", r"Raise --\1-\2"),
    (r"\bmax_leaf_nodes=", "max_leaves="),
    (
        rf"""(?<!['\w])({_FLAGS})=["']?([\w.+-]*\w)["']?""",
        lambda m: f"--{m[1].replace('_', '-')} {m[2]}",
    ),
    (r"\bfirst at row (\d+)", lambda m: f"first at data row {int(m[1]) + 1}"),
)


def _say(kind: str, message: object) -> None:
    text = " ".join(str(message).split("\n"))
    for pattern, replacement in _REWORDINGS:
        text = re.sub(pattern, replacement, text)
    print(f"{kind}: {printable(text)}", file=sys.stderr)


@contextmanager
def in_plain_words() -> Iterator[None]:
    """Turn any failure into one line and a non-zero exit, and warnings into one line each."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            yield
            sys.stdout.flush()
        except BrokenPipeError:  # the reader, such as head, has seen enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except Exception as error:
            if isinstance(error.__cause__, KeyboardInterrupt):  # Ctrl-C inside an import
                raise typer.Exit(130) from None
            _say("error", _describe(error))
            raise typer.Exit(1) from None
    for message in dict.fromkeys(str(w.message) for w in caught):
        _say("warning", message)


def _describe(error: Exception) -> str:
    if isinstance(error, SurefitError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if isinstance(error, MemoryError):
        return "There is not enough memory. Use fewer rows, columns or levels."
    return f"surefit failed unexpectedly, which is a bug: {type(error).__name__}: {error}"
