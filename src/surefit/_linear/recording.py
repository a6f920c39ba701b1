"""From the solver's fit to the record that a model keeps."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from surefit._base.inputs import Training
from surefit._base.responses import Problem
from surefit._chunks.lazy import later
from surefit._engines.glm.fitting import Fit
from surefit._engines.losses.single import FamilyLoss
from surefit._linear.results import Certificate, Covariance, LinearFit, Response, Statistics
from surefit._linear.study import Study
from surefit._types import Array, Floats
from surefit.families import LINKS, Family
from surefit.families._builtin import is_builtin


def record_fit(study: Study, covariance: Covariance | None, is_survey: bool) -> LinearFit:
    """`is_survey`: the weights are sampling weights, under which there is no likelihood."""
    fit, family = study.fit, study.problem.family
    coef, standing = fit.coef, fit.standing
    if isinstance(fit.loss, FamilyLoss):
        family = fit.loss.family
    elif family is None and len(coef) < len(study.problem.classes):
        coef, standing = _with_reference_class(fit)
    statistics = _statistics(study, family)
    if is_survey:
        statistics.log_likelihood, statistics.theta_error = None, math.nan
    return LinearFit(
        study.training.inputs,
        study.encoder,
        record_response(study.training, study.problem, family),
        coef,
        standing,
        fit.probes,
        fit.kind,
        statistics,
        covariance,
        Certificate(fit.converged, fit.decrement, fit.iterations),
        "firth" if study.request.firth else "",
        is_weighted=study.training.sample.weight is not None,
    )


def record_response(training: Training, problem: Problem, family: Family | None) -> Response:
    link = LINKS["logit"] if family is None else family.link
    responses = training.inputs.roles.responses
    return Response(
        "multinomial" if family is None else family.name,
        link.name if LINKS.get(link.name) is link else link,
        0.0 if family is None else family.parameter,
        family is None or family.fixed_dispersion,
        training.response_names or (responses[0][0] if responses else "y",),
        training.response_names is not None,
        problem.classes,
        problem.class_dtype,
    )


def _statistics(study: Study, family: Family | None) -> Statistics:
    problem, fit, n = study.problem, study.fit, study.n
    n_targets, weight = len(problem.y), study.training.sample.weight
    deviance, pearson, log_likelihood = fit.totals[:n_targets], fit.totals[-n_targets:], None
    if family is None:
        pearson, log_likelihood = np.full(1, np.nan), -0.5 * deviance
    elif study.likelihood is not None:
        log_likelihood = study.likelihood(family, deviance)
    elif (likelihood := family.log_likelihood) is not None:
        log_likelihood = np.empty(n_targets)
        for k, value in enumerate(deviance.tolist()):
            log_likelihood[k] = likelihood(problem.y[k], weight, value, n, family.parameter)
    n_nuisance = study.request.estimate_parameter + (
        not (family is None or family.fixed_dispersion)
    )
    return Statistics(
        n,
        fit.rank,
        deviance,
        fit.null_deviance,
        pearson,
        log_likelihood,
        n_nuisance,
        fit.parameter_error,
    )


def expect_likelihood(
    problem: Problem, training: Training, repeats: Floats | None
) -> Callable[[Family, Floats], Floats | None] | None:
    """For rows in chunks, a function from the fitted family and deviances to log-likelihoods.

    At a dispersion of one they add over rows, so a pass of the fit can find them.
    """
    if training.streamed is None or (first := problem.family) is None:
        return None

    def at_unit_dispersion(family: Family) -> Callable[[], Any]:
        return later(_unit_likelihoods, family, problem.y, training.weight, repeats)

    expected = at_unit_dispersion(first) if first.log_likelihood and is_builtin(first) else None

    def finish(family: Family, deviances: Floats) -> Floats | None:
        if expected is None or (likelihood := family.log_likelihood) is None:
            return None
        is_same = family.parameter == first.parameter
        weight, n, unit, *sums = (expected if is_same else at_unit_dispersion(family))()
        # The rest depends on the rows only through their weight, so one row can stand for them.
        one, all_ = np.ones(1), np.array([weight])
        at = partial(likelihood, one, all_)
        changes = [at(d, n, family.parameter) - at(unit, n, family.parameter) for d in deviances]
        return np.add(sums, changes)  # type: ignore[no-any-return]

    return finish


def _unit_likelihoods(
    family: Family, y: Floats, weight: Floats | None, repeats: Floats | None
) -> Floats:
    """The weight, the observations, a deviance that gives a dispersion of one, and each sum."""
    assert family.log_likelihood is not None
    total = y.shape[1] if weight is None else weight.sum()
    n = y.shape[1] if repeats is None else total
    unit = 0.0 if family.fixed_dispersion else n if family.name == "gaussian" else total
    sums = [family.log_likelihood(own, weight, unit, n, family.parameter) for own in y]
    return np.array([total, n, unit, *sums])


def _with_reference_class(fit: Fit) -> tuple[Floats, Array]:
    coef = np.vstack([np.zeros(fit.coef.shape[1]), fit.coef])
    standing = np.vstack([np.zeros(fit.coef.shape[1], np.int8), fit.standing])
    return coef - coef.mean(axis=0) if fit.kind == "penalised" else coef, standing
