"""`surefit.drift`."""

from typing import Any

from surefit._base.chunked.opening import whole
from surefit._base.roles import Arguments
from surefit._checks.findings import Findings
from surefit._checks.registry import run_checks
from surefit._checks.shifts._context import DriftContext
from surefit._decisions.evaluation import has_been_fitted
from surefit._decisions.rows import indexable
from surefit._runtime.messages import counted
from surefit._runtime.seeds import seed_of
from surefit.errors import SurefitError


def drift(
    model: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    exposure: Any = None,
    offset: Any = None,
    random_state: Any = 0,
) -> Findings:
    """Compare new rows with the profile of its training rows that a model keeps.

    Parameters
    ----------
    model : fitted estimator
        Bare, loaded from a file, or in wrappers and pipelines. Another library's keeps no profile,
        so only its calibration is tested.
    X : table
    y, sample_weight, exposure, offset : optional
        As for `score`. They serve only to test calibration, which is also tested if `X` holds the
        response's column.
    random_state : int, default=0
        Of the sample that stands for a large table.

    Returns
    -------
    sequence of Finding
        What has changed, in order of harm. Its `passed` and `skipped` list the other checks.

    Examples
    --------
    >>> import surefit as sf
    >>> engel = sf.load_example("engel")
    >>> model = sf.LinearRegression(formula="foodexp ~ income").fit(engel[engel.income < 1200])
    >>> sf.drift(model, engel[["income"]]).codes
    ('extrapolation', 'covariate_shift')
    """
    if isinstance(model, type) or not hasattr(model, "__sklearn_tags__"):
        raise SurefitError(f"drift needs a fitted model, but got {model!r:.60}.")
    if not has_been_fitted(model):
        raise SurefitError(
            f"This {type(model).__name__} has no training rows to drift from. Fit it."
        )
    given = whole(Arguments(X, y, sample_weight, exposure, offset), "drift")
    given = Arguments(*map(indexable, given))
    context = DriftContext(model, given, seed_of(random_state))
    subject = f"Drift of {type(model).__name__} on {counted(context.n_new, 'row')}"
    found = run_checks(subject, ["shifts"], context)
    return found + Findings(subject, (), (), context.untested())
