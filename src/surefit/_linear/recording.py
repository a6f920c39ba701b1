"""From the solver's fit to the record that a model keeps."""

import math

import numpy as np

from surefit._base.estimator import Training
from surefit._base.responses import Problem
from surefit._engines.fitting import Fit, Request
from surefit._engines.losses import FamilyLoss, SquaredLoss
from surefit._formula.encoder import Encoder
from surefit._linear.results import Certificate, Covariance, LinearFit, Response, Statistics
from surefit.families import LINKS, Family


def record_fit(
    training: Training,
    problem: Problem,
    encoder: Encoder,
    request: Request,
    fit: Fit,
    is_survey: bool,
) -> LinearFit:
    """`is_survey`: the weights are sampling weights, under which there is no likelihood."""
    family = problem.family
    if isinstance(fit.loss, SquaredLoss):
        _restore_target_units(fit, fit.loss, bool(request.sandwich))
    elif isinstance(fit.loss, FamilyLoss):
        family = fit.loss.family
    else:
        _add_reference_class(fit)
    statistics = _statistics(training, problem, family, request, fit)
    if is_survey:
        statistics.log_likelihood, statistics.theta_error = None, math.nan
    covariance = None
    if fit.covariance is not None:
        covariance = Covariance(request.sandwich or "classical", fit.covariance)
    return LinearFit(
        training.inputs,
        encoder,
        _response(training, problem, family),
        fit.coef,
        fit.standing,
        fit.probes,
        fit.kind,
        statistics,
        covariance,
        Certificate(fit.converged, fit.decrement, fit.iterations),
    )


def _response(training: Training, problem: Problem, family: Family | None) -> Response:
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


def _statistics(
    training: Training, problem: Problem, family: Family | None, request: Request, fit: Fit
) -> Statistics:
    n = float(training.inputs.n_rows if request.repeats is None else request.repeats.sum())
    n_targets, weight = len(problem.y), training.sample.weight
    deviance, pearson, log_likelihood = fit.totals[:n_targets], fit.totals[-n_targets:], None
    if family is None:
        pearson, log_likelihood = np.full(1, np.nan), -0.5 * deviance
    elif (likelihood := family.log_likelihood) is not None:
        log_likelihood = np.empty(n_targets)
        for k, value in enumerate(deviance.tolist()):
            log_likelihood[k] = likelihood(problem.y[k], weight, value, n, family.parameter)
    n_nuisance = int(request.estimate_theta or not (family is None or family.fixed_dispersion))
    return Statistics(
        n,
        fit.rank,
        deviance,
        fit.null_deviance,
        pearson,
        log_likelihood,
        n_nuisance,
        fit.theta_error,
    )


def _restore_target_units(fit: Fit, loss: SquaredLoss, sandwich: bool) -> None:
    fit.null_deviance = fit.null_deviance.copy()
    for k, factor in enumerate(loss.factor):
        coef = fit.coef[k]
        coef /= factor
        coef[0] += loss.centre[k]
        fit.totals[k] /= factor * factor
        fit.null_deviance[k] /= factor * factor
        if sandwich and fit.covariance is not None:
            fit.covariance[k] /= factor * factor


def _add_reference_class(fit: Fit) -> None:
    fit.coef = np.vstack([np.zeros(fit.coef.shape[1]), fit.coef])
    fit.standing = np.vstack([np.zeros(fit.coef.shape[1], np.int8), fit.standing])
    if fit.kind == "penalised":
        fit.coef -= fit.coef.mean(axis=0)
