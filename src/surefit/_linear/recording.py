"""From the solver's fit to the record that a model keeps."""

import math

import numpy as np

from surefit._base.estimator import Training
from surefit._base.responses import Problem
from surefit._engines.fitting import Fit
from surefit._engines.losses import FamilyLoss
from surefit._linear.results import Certificate, Covariance, LinearFit, Response, Statistics
from surefit._linear.study import Study
from surefit._types import Array, Floats
from surefit.families import LINKS, Family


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
        _response(study.training, study.problem, family),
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


def _statistics(study: Study, family: Family | None) -> Statistics:
    problem, fit, n = study.problem, study.fit, study.n
    n_targets, weight = len(problem.y), study.training.sample.weight
    deviance, pearson, log_likelihood = fit.totals[:n_targets], fit.totals[-n_targets:], None
    if family is None:
        pearson, log_likelihood = np.full(1, np.nan), -0.5 * deviance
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


def _with_reference_class(fit: Fit) -> tuple[Floats, Array]:
    coef = np.vstack([np.zeros(fit.coef.shape[1]), fit.coef])
    standing = np.vstack([np.zeros(fit.coef.shape[1], np.int8), fit.standing])
    return coef - coef.mean(axis=0) if fit.kind == "penalised" else coef, standing
