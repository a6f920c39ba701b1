"""Analysis of deviance: by term, and between nested models."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.linalg

from surefit._base.responses import exposure_is_offset
from surefit._engines.glm.fitting import Request, Standing, fit_linear
from surefit._engines.losses.single import SquaredLoss
from surefit._formula.terms import Term, terms_of
from surefit._linear.inference.estimates import Estimates, reason_for_no_errors
from surefit._linear.inference.hypotheses import Test, wald_of_zeros
from surefit._linear.study import Study
from surefit._runtime import progress
from surefit._runtime.blas import blas_for_order
from surefit._runtime.messages import require_choice, warn
from surefit._types import Floats, Mask
from surefit.errors import ConvergenceWarning, SurefitError

_TITLES = {"lr": "LR test", "f": "F test", "wald": "Wald test"}
_MOST_MIXED = 2_000  # columns of one hypothesis that aliased columns may stand in for
_NOISE = 1e-7  # of a normalised column's part in another

# From a set of terms, to what is lost by dropping them and their degrees of freedom.
Cost = Callable[[frozenset[Term]], tuple[float, int]]


def reason_against_likelihood(estimates: Estimates) -> str:
    """Why falls in deviance would not have their usual distribution, if they would not."""
    fit, covariance = estimates.fit, estimates.covariance
    if fit.response.family == "quantile":
        return "a quantile fit has no likelihood"
    if covariance is not None and covariance.type != "classical":
        return f"this model has {covariance.type} errors, which do not trust its likelihood"
    return ""


def _choose_test(estimates: Estimates, test: str | None, remedy: str) -> str:
    require_choice("test", test, (None, *_TITLES))
    estimates.require_one_target("Analyses of deviance")
    fit = estimates.fit
    if fit.kind in ("penalised", "minimum_norm") or not fit.certificate.converged:
        raise SurefitError(f"There is no analysis of deviance: {reason_for_no_errors(fit)}")
    reason = reason_against_likelihood(estimates)
    reason = reason or "Firth's penalty differs between models" * (fit.method == "firth")
    test = test or ("wald" if reason else "lr" if fit.response.fixed_dispersion else "f")
    if reason and test != "wald":
        raise SurefitError(f"Deviances cannot be compared, as {reason}. {remedy}")
    if test == "f" and fit.response.fixed_dispersion:
        raise SurefitError("An F test needs an estimated dispersion. Use test='lr'.")
    return test


def _test(estimates: Estimates, test: str, fall: float, df: int) -> Test:
    if test == "wald":
        return Test.of(fall, df, estimates.df)
    with np.errstate(divide="ignore", invalid="ignore"):
        scaled = fall / estimates.dispersions[0]
    return Test.of(scaled, df, estimates.df_residual if test == "f" else math.inf)


def _columns(terms: frozenset[Term], width: int) -> Mask:
    chosen = np.zeros(width, bool)
    for term in terms:
        chosen[term.columns] = True
    return chosen


def _by_refitting(estimates: Estimates) -> Cost:
    study = estimates.revisit(in_chunks=True)
    whole, request = study.fit, dataclasses.replace(study.request, start=None)

    def cost(dropped: frozenset[Term]) -> tuple[float, int]:
        kept = ~_columns(dropped, study.design.n_columns)
        deviance, rank = whole.null_deviance[0], 0
        if kept.any():
            progress.report("without {}", ", ".join(sorted(term.label for term in dropped)))
            fit = study.solve(study.design.select(kept), whole.loss, request) if dropped else whole
            deviance, rank = fit.totals[0], fit.rank
            if not fit.converged:
                warn("A smaller model did not converge, so it has no test.", ConvergenceWarning)
                deviance = math.nan
        return deviance - whole.totals[0], (whole.rank - rank) * estimates.n_equations

    return cost


def _by_wald(estimates: Estimates) -> Cost:
    estimates.require_errors("Wald tests")
    fit, revisit = estimates.fit, functools.cache(estimates.revisit)
    aliased = fit.standing[-1] == Standing.ALIASED

    def cost(dropped: frozenset[Term]) -> tuple[float, int]:
        columns = _columns(dropped, estimates.fit.coef.shape[1])
        positions = np.flatnonzero(np.tile(columns, estimates.n_equations))
        tested, spare = columns & ~aliased, aliased & ~columns
        if fit.probes is None or not (spare.any() and fit.probes[0, tested].any()):
            return wald_of_zeros(estimates, positions)
        if np.count_nonzero(tested) > _MOST_MIXED:
            return math.nan, int(np.count_nonzero(tested)) * estimates.n_equations
        blocks = [_irreplaceable(revisit(), tested, spare)] * estimates.n_equations
        return wald_of_zeros(estimates, positions, scipy.linalg.block_diag(*blocks))

    return cost


def _irreplaceable(study: Study, tested: Mask, spare: Mask) -> Floats:
    """The combinations of the `tested` coefficients that are lost with their columns.

    The `spare` aliased columns would take over the others, as districts do a region's.
    """
    design, kept = study.design, study.fit.standing[0] != Standing.ALIASED
    order = int(min(np.count_nonzero(tested), np.count_nonzero(spare)))
    mixtures = np.random.default_rng(0).normal(size=(order, design.n_columns)) * spare
    loss = SquaredLoss(design.matvec(mixtures), None, None, [0.0] * order, [1.0] * order)
    units = design.normalise().factor[tested]
    parts = fit_linear(design.select(kept), loss, Request()).coef[:, tested[kept]] / units
    with blas_for_order(len(units)):
        _, sizes, directions = np.linalg.svd(parts)
    return np.asarray(directions[np.count_nonzero(sizes > _NOISE) :] / units)


def by_term(estimates: Estimates, kind: str, test: str | None) -> Any:
    require_choice("kind", kind, ("marginal", "sequential"))
    test = _choose_test(estimates, test, "Use test='wald'.")
    cost = functools.cache((_by_wald if test == "wald" else _by_refitting)(estimates))
    terms, rows = terms_of(estimates.fit.encoder), []
    for k, term in enumerate(terms):
        containing = [other for other in terms if term.variables < other.variables]
        absent = frozenset(terms[k + 1 :] if kind == "sequential" else containing)
        (more, more_df), (less, less_df) = cost(absent | {term}), cost(absent)
        found = _test(estimates, test, more - less, more_df - less_df)
        fall = max(more - less, 0.0) if found.df else 0.0
        rows.append((found.df, fall, found.statistic, found.p_value))
    columns = pd.Index(["df", "deviance", "statistic", "p_value"], name=_TITLES[test])
    table = pd.DataFrame(rows, pd.Index([term.label for term in terms], name="term"), columns)
    return table.drop(columns="deviance") if test == "wald" else table


def between(models: dict[str, Estimates], test: str | None) -> Any:
    """Each model against the next smaller one, with the dispersion of the largest."""
    if len(models) < 2:
        raise SurefitError("Give two models or more. For one model's terms, use model.anova().")
    remedy = "Use the larger model's summary().wald_test() on the extra terms."
    if test == "wald":
        raise SurefitError(f"Models are compared by deviance. {remedy}")
    ordered = sorted(models.items(), key=lambda item: item[1].fit.statistics.rank)
    largest = ordered[-1][1]
    test = test or ("lr" if largest.fit.response.fixed_dispersion else "f")
    for estimates in models.values():
        _choose_test(estimates, test, remedy)
    _require_nested(ordered)
    rows: list[tuple[float, ...]] = [(math.nan,) * 4]
    for (_, small), (_, large) in itertools.pairwise(ordered):
        fall, df = _misfit(small) - _misfit(large), small.df_residual - large.df_residual
        found = _test(largest, test, fall, df)
        rows.append((df, fall, found.statistic, found.p_value))
    columns = pd.Index(["df", "deviance", "statistic", "p_value"], name=_TITLES[test])
    table = pd.DataFrame(rows, pd.Index([name for name, _ in ordered], name="model"), columns)
    table.insert(0, "df_residual", [each.df_residual for _, each in ordered])
    table.insert(1, "residual_deviance", [each.fit.statistics.deviance[0] for _, each in ordered])
    return table


def _estimates_theta(estimates: Estimates) -> bool:
    return estimates.fit.response.fixed_dispersion and estimates.fit.statistics.n_nuisance > 0


def _misfit(estimates: Estimates) -> float:
    """Deviances at different thetas are not comparable, but likelihoods are."""
    statistics = estimates.fit.statistics
    if _estimates_theta(estimates) and statistics.log_likelihood is not None:
        return -2 * float(statistics.log_likelihood[0])
    return float(statistics.deviance[0])


def _distribution(estimates: Estimates) -> tuple[Any, ...]:
    fit, response = estimates.fit, estimates.fit.response
    parameter = None if _estimates_theta(estimates) else response.parameter
    return response.family, response.link, parameter, fit.rho, fit.statistics.n


def _require_nested(ordered: Sequence[tuple[str, Estimates]]) -> None:
    studies = [estimates.revisit() for _, estimates in ordered]
    pairs = zip(itertools.pairwise(ordered), itertools.pairwise(studies), strict=True)
    for ((name, first), (other, second)), (small, large) in pairs:
        both = f"Models {name!r} and {other!r}"
        if not np.array_equal(_outcomes(small), _outcomes(large)):
            raise SurefitError(
                f"{both} differ in their rows, response or weights, so their deviances cannot be "
                "compared. If rows were dropped for nulls, drop the same ones for both."
            )
        if _distribution(first) != _distribution(second):
            raise SurefitError(
                f"{both} differ in family, link, power, theta or rho, so neither is a special case "
                "of the other. Give them the same ones, or compare their AIC."
            )
        if (first.fit.method or second.fit.method) and not _correlated_alike(large, small):
            raise SurefitError(
                f"{both} assume different correlations between rows, so their deviances cannot be "
                "compared. Give them the same sigma, groups and time, or compare their AIC."
            )
        if not (_exposed_alike(first, large, small) and _spans(large, small)):
            raise SurefitError(
                f"{both} are not nested: the first has a term, offset or exposure that the second "
                "cannot reproduce. Compare their AIC."
            )


def _outcomes(study: Study) -> Floats:
    weight = study.training.sample.weight
    return np.vstack([study.problem.y, np.ones(study.design.n_rows) if weight is None else weight])


def _correlated_alike(large: Study, small: Study) -> bool:
    """Whether the larger model's solver gives the smaller one its own deviance."""
    found = large.solve(small.design, small.problem.loss, small.request).totals[0]
    return math.isclose(found, small.fit.totals[0], rel_tol=1e-8)


def _exposed_alike(estimates: Estimates, large: Study, small: Study) -> bool:
    """An exposure that is no offset multiplies the whole mean, so no column can stand in for it."""
    first, second = (study.training.sample.exposure for study in (large, small))
    ratio = np.divide(1 if first is None else first, 1 if second is None else second)
    is_constant = bool(np.ptp(ratio) <= 1e-12 * ratio.max())
    return is_constant or exposure_is_offset(estimates.fit.response.link_function)


def _offset(study: Study) -> Floats:
    loss = study.problem.loss
    if isinstance(loss, SquaredLoss):
        return np.asarray(study.problem.y[0] - loss.values[0])
    return np.zeros(study.design.n_rows) if loss.offset is None else loss.offset


def _spans(large: Study, small: Study) -> bool:
    """Whether a random predictor of the smaller model is one that the larger could give."""
    mixture = np.random.default_rng(0).uniform(1, 2, (1, small.design.n_columns))
    shift = _offset(small) - _offset(large)
    target = small.design.matvec(mixture) + shift / (np.abs(shift).max() or 1)
    fit = fit_linear(large.design, SquaredLoss(target, None, None, [0.0], [1.0]), Request())
    return bool(fit.totals[0] <= 1e-18 * np.sum(target * target))
