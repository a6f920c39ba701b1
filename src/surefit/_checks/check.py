"""`surefit.check`."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.pipeline import Pipeline

from surefit._base.chunked.opening import whole
from surefit._base.estimator import Estimator
from surefit._base.roles import Arguments
from surefit._base.splits import Split
from surefit._checks.context import Context
from surefit._checks.drift import drift
from surefit._checks.finding import SEVERITIES, Finding
from surefit._checks.findings import Findings
from surefit._checks.held_out import adopt_folds
from surefit._checks.nesting import inner_of, innermost, seen_from_outside
from surefit._checks.registry import run_checks
from surefit._data.sources import open_table
from surefit._decisions.evaluation import has_been_fitted
from surefit._decisions.models import is_automatic
from surefit._decisions.rows import indexable, read_rows
from surefit._linear.base import LinearEstimator
from surefit._runtime.blas import single_threaded_blas
from surefit._runtime.messages import counted
from surefit._runtime.seeds import seed_of
from surefit.errors import SurefitError

# The checks of each kind of estimator, by the package that defines it. They see the bare estimator.
_GROUPS: dict[str, tuple[str, ...]] = {
    "surefit._linear": ("linear", "penalised"),
    "surefit._trees": ("trees",),
    "surefit._neighbors": ("distances",),
    "surefit._kernel_models": ("distances",),
    "surefit._generative": ("generative",),
    "surefit._unsupervised": ("unsupervised", "distances"),
}
_SYMPTOMS = ("miscalibration", "no_skill")


def check(
    model: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    exposure: Any = None,
    offset: Any = None,
    groups: Any = None,
    time: str | None = None,
    random_state: Any = 0,
) -> Findings:
    """Test a model's assumptions, and name the remedy for each that fails.

    A finding needs both statistical evidence and a size that matters.

    Parameters
    ----------
    model : estimator
        Ours or another library's, bare or in wrappers and pipelines. If it is not fitted, a copy is
        fitted to these rows.
    X, y, sample_weight, exposure, offset
        As for `fit`: the training rows, or later ones.
    groups, time : str, optional
        Columns that keep rows together, and in order. By default, the model's own.
    random_state : int, default=0
        Of the folds, and of the sample that stands for a large table.

    Returns
    -------
    sequence of Finding
        What is wrong, in order of harm. Its `passed` and `skipped` list the other checks.

    Examples
    --------
    >>> import surefit as sf
    >>> doctors = sf.load_example("british_doctors")
    >>> model = sf.GLM("poisson", formula="deaths ~ C(age) + smoke + person_years")
    >>> sf.check(model, doctors)[0].remedy
    "Pass exposure='person_years', formula='deaths ~ C(age) + smoke'."
    """
    if isinstance(model, type) or not hasattr(model, "__sklearn_tags__"):
        raise SurefitError(f"check needs a model, such as GLM('poisson'), but got {model!r:.60}.")
    given = whole(Arguments(X, y, sample_weight, exposure, offset), "check")
    given = Arguments(*map(indexable, given))
    if not has_been_fitted(model):
        model = _fit(model, given, groups, time)
    if is_automatic(model):  # the assumptions of an automatic choice are its model's
        own, given = model._as_checked(given)
        found = _check(Context(own, given, groups, time, seed_of(random_state)))
        advice: Findings = model._advice(found)
        return advice
    return _check(Context(model, given, groups, time, seed_of(random_state)))


def check_fitted(
    model: Any, given: Arguments, seed: int, fits: Sequence[tuple[Split, Any]]
) -> Findings:
    """As `check`, for a caller that has fitted copies of the model to splits of the rows."""
    context = Context(model, given, seed=seed)
    adopt_folds(context, fits)
    return _check(context)


def _check(context: Context) -> Findings:
    model, given = context.model, context.given
    _require_usable(context)
    subject = f"{type(model).__name__} on {counted(context.n_rows, 'row')}"
    is_linear = isinstance(innermost(model), LinearEstimator)  # others' refits may want the threads
    with single_threaded_blas() if is_linear else nullcontext():
        findings = _check_estimator(subject, context)
        general = run_checks(subject, ["supervised"] * context.is_supervised, context)
    if is_linear and is_regressor(model) and not context.is_training:
        # Residuals are tested beyond what the model's own columns explain, which hides a new level.
        shifts = drift(model, *given[:3], exposure=given[3], offset=given[4])
        findings += shifts._only(["calibration_drift"])
    return findings + _traced(general, findings)


def _traced(general: Findings, own: Findings) -> Findings:
    """Poor predictions are put down to a broken assumption, if there is one, and come after it."""
    cause = next((f for f in own if f.breaks == "predictions" and f.severity != "low"), None)

    def traced(finding: Finding) -> Finding:
        if cause is None or finding.code not in _SYMPTOMS:
            return finding
        severity = max(finding.severity, cause.severity, key=SEVERITIES.index)
        message = f"{finding.message} It may follow from {cause.code}: mend that first."
        return replace(finding, severity=severity, message=message)

    return Findings(general.subject, map(traced, general), general.passed, general.skipped)


def _require_usable(context: Context) -> None:
    """Rows that the model cannot read are an error, and not a reason to skip every check."""
    if context.is_supervised and _n_responses(context.model, context.given) > 1:
        raise SurefitError("check takes a model of one response. Fit and check one for each.")
    own = innermost(context.model, through_pipelines=False)
    if context.inputs is not None:
        table = context.whole_table
        if own.missing == "error":
            own._require_finite(table)
    elif len(names := getattr(context.model, "feature_names_in_", ())):
        source = open_table(context.given.X)
        for name in names if source.named else ():
            source.position(str(name))


def _n_responses(model: Any, given: Arguments) -> int:
    own = innermost(model)
    if isinstance(own, Estimator) and own._target_names():
        return len(own._target_names())
    return int(np.shape(given.y)[1]) if getattr(given.y, "ndim", 1) == 2 else 1


def _fit(model: Any, given: Arguments, groups: Any, time: str | None) -> Any:
    if is_classifier(model) or is_regressor(model):
        return read_rows([model], given, groups, time).fit(model)
    weights = {} if given.sample_weight is None else {"sample_weight": given.sample_weight}
    return clone(model).fit(given.X, **weights)


def _check_estimator(subject: str, context: Context) -> Findings:
    """The checks of the innermost estimator's own assumptions, on the columns that reach it."""
    model = context.model
    if (inner := inner_of(model)) is None:
        packages = (kind.__module__.rpartition(".")[0] for kind in type(model).__mro__)
        return run_checks(
            subject, next((_GROUPS[p] for p in packages if p in _GROUPS), ()), context
        )
    given, groups, time = context.given, context.groups, context.time
    if isinstance(model, Pipeline) and len(model) > 1:
        given, groups, time = _transformed(context), None, None
    inside = Context(inner[1], given, groups, time, context.seed)
    inside.holders = (*context.holders, model)
    found = _check_estimator(subject, inside)
    outside = (seen_from_outside(finding, inner[0]) for finding in found)
    return Findings(subject, outside, found.passed, found.skipped)


def _transformed(context: Context) -> Arguments:
    """What a pipeline's last step receives."""
    model, given = context.model, context.given
    if context.is_supervised:
        rows = context.all_rows
        labels = rows.y if rows.classes is None else rows.classes[rows.y]
        given = rows.given._replace(X=rows.features(model), y=labels)
    X = model[:-1].transform(given.X)
    is_bare = isinstance(X, np.ndarray) or scipy.sparse.issparse(X)
    parts = (part if part is None or not is_bare else np.asarray(part) for part in given[1:])
    return Arguments(indexable(X), *parts)
