"""A fit together with the rows behind it. It lives for one request: a model never keeps it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from surefit._base.inputs import Training
from surefit._base.responses import Problem
from surefit._base.roles import Arguments
from surefit._design.design import Design
from surefit._engines.glm.fitting import Fit, Request
from surefit._engines.losses.single import Loss
from surefit._formula.encoder import Encoder
from surefit._linear.results import LinearFit
from surefit.errors import DataError, SurefitError

Solver = Callable[[Design, Loss, Request], Fit]


@dataclass(slots=True)
class Study:
    training: Training
    problem: Problem
    encoder: Encoder
    design: Design
    request: Request
    solve: Solver  # fits the same kind of model to other columns or rows
    fit: Fit
    time: str | None  # the column that orders the rows
    # For rows in chunks: from the family and each target's deviance, to their log-likelihoods.
    likelihood: Callable[[Any, Any], Any] | None = None

    @property
    def n(self) -> float:
        """Observations: rows, or the sum of frequency weights."""
        repeats = self.request.repeats
        return float(self.design.n_rows if repeats is None else repeats.sum())


def training_arguments(fit: LinearFit, kept: Arguments | None, data: Any) -> Arguments:
    """The arguments of `fit` again: from the user's `data`, or else as the model `kept` them."""
    if fit.descent is not None:
        raise SurefitError("This needs an exact fit, which partial_fit does not give. Use fit.")
    given = kept
    if isinstance(data, dict) and "X" in data and set(data) <= set(Arguments._fields):
        given = Arguments(**data)
    elif data is not None:
        given = Arguments(*data) if isinstance(data, tuple) else Arguments(data)
    if given is None:
        raise SurefitError(
            "This needs the training data, which a saved or pickled model does not keep. Pass it "
            "as data=. Errors that are chosen with cov= before fitting are saved with the model."
        )
    responses = fit.inputs.roles.responses
    if given.y is None and len(responses) == 1 and responses[0][1]:
        given = given._replace(y=responses[0][0])
    if given.y is None and not responses:
        raise SurefitError("This model was given y apart from X. Pass both, as data=(X, y).")
    return given


def require_same_data(fit: LinearFit, training: Training) -> None:
    if not fit.inputs.describes_same_data(training.inputs):
        raise DataError(
            "The training data has changed since the fit, so results computed from it would "
            "not belong to these coefficients. Fit again, or pass the original as data=."
        )


def require_same_model(fit: LinearFit, study: Study) -> None:
    deviance, null = fit.statistics.deviance, fit.statistics.null_deviance
    found = study.fit.totals[: len(deviance)]
    if (
        study.encoder.column_names() != fit.encoder.column_names()
        or study.fit.kind != fit.kind
        or (abs(found - deviance) > 1e-7 * deviance + 1e-12 * null).any()
    ):
        raise SurefitError("The model's parameters have changed since the fit. Fit again.")
