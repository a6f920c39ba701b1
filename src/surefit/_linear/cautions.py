"""What a linear fit must tell its user. The same sentences serve as warnings and in summaries."""

from collections.abc import Iterator

import numpy as np

from surefit._engines.glm.fitting import MOST_COEFFICIENTS, Standing
from surefit._engines.glm.tweedie import POWERS
from surefit._formula.encoder import Encoder, Product
from surefit._linear.results import LinearFit
from surefit._runtime.messages import counted, listed
from surefit.errors import (
    AliasWarning,
    BoundaryWarning,
    ConvergenceWarning,
    DataError,
    SeparationWarning,
)

_UNIT_ROOT = 1 - 1e-5
_NO_NOISE = 1e-12  # as a share of the response's variance

Caution = tuple[str, type[Warning]]


def columns_with(fit: LinearFit, standing: Standing) -> list[str]:
    marked = (fit.standing == standing).any(axis=0)
    return [name for name, mark in zip(fit.encoder.column_names(), marked, strict=True) if mark]


def _widest_term(encoder: Encoder) -> tuple[str, int]:
    products = [term for term in encoder.terms if isinstance(term, Product)]
    widths = {encoder.term_label(term): encoder.term_width(term) for term in products}
    return max(widths.items(), key=lambda item: item[1], default=("", 0))


def cautions(fit: LinearFit) -> Iterator[Caution]:
    if np.count_nonzero(fit.standing):
        if aliased := columns_with(fit, Standing.ALIASED):
            message = (
                f"{counted(len(aliased), 'column')} aliased (constant, or a linear combination of "
                f"earlier columns) and not estimated: {listed(aliased)}. Predictions use a "
                "coefficient of 0. Remove the redundancy to silence this."
            )
            yield message, AliasWarning
        if separated := columns_with(fit, Standing.SEPARATED):
            remedy = f"pass {'firth=True or ' * fit.response.fixed_dispersion}alpha > 0"
            if fit.kind == "penalised":
                remedy = "give them a penalty: alpha and penalty_factor above 0, relax below 1"
            message = (
                "Separation: some responses are predicted perfectly, so there is no finite "
                f"estimate, and no test, for {listed(separated)}. Fitted values and any other "
                f"coefficients are their limits. Merge rare levels, or {remedy}."
            )
            if "Intercept" in separated and _widest_term(fit.encoder)[1] > 1:
                message += " If a reference level is the rare one, choose another: C(g, ref=...)."
            yield message, SeparationWarning
    if fit.kind == "minimum_norm":
        label, width = _widest_term(fit.encoder)
        if width >= 0.9 * fit.inputs.n_rows:
            message = f"{label!r} has about as many levels as there are rows. Is it an identifier?"
            yield message, AliasWarning
    if fit.kind == "boundary":
        message = (
            f"The optimum is on the boundary: some fitted means are at the end of the "
            f"{fit.response.family} family's range, so standard errors do not apply. The family's "
            "default link cannot reach it."
        )
        yield message, BoundaryWarning
    if fit.posterior is not None:
        spread = fit.statistics.null_deviance[0] / fit.statistics.n
        if fit.posterior.noise_variance < _NO_NOISE * spread:
            message = (
                "The noise variance is zero: every row can be fitted exactly, so intervals may be "
                "far too narrow. Remove duplicated rows, or give noise_variance=."
            )
            yield message, BoundaryWarning
    if fit.statistics.n_nuisance + fit.response.fixed_dispersion > 1:
        yield from _about_parameter(fit)
    if not fit.certificate.converged and fit.descent is None:
        message = (
            f"The fit did not converge in {counted(fit.certificate.iterations, 'step')} ("
            f"{fit.measure} {fit.certificate.decrement:.1e}), so it is not at the optimum. "
            "Raise max_iter if it was reached; otherwise merge rare levels, pass alpha > 0, or use "
            "the family's default link."
        )
        yield message, ConvergenceWarning


def _about_parameter(fit: LinearFit) -> Iterator[Caution]:
    """An estimated theta, power or rho."""
    if fit.response.parameter == float("inf"):
        message = (
            "The counts are not overdispersed: theta is infinite, and the fit is Poisson's. "
            "Use family='poisson'."
        )
        yield message, BoundaryWarning
    if fit.response.family == "tweedie" and fit.response.parameter in POWERS:
        message = (
            f"The likeliest power is at the end of the range searched, {POWERS[0]} to {POWERS[1]}. "
            f"Use family={'quasipoisson' if fit.response.parameter < 1.5 else 'gamma'!r}, or give "
            "a power."
        )
        yield message, BoundaryWarning
    if fit.rho is not None and abs(fit.rho) > _UNIT_ROOT:
        message = (
            f"The likeliest correlation is {fit.rho:.0f}: the errors wander like a random walk, "
            "and have no level to return to. Model the differences between rows instead."
        )
        yield message, BoundaryWarning


def too_large(encoder: Encoder, n_rows: int, n_columns: int) -> DataError:
    label, width = _widest_term(encoder)
    culprit = f"{label!r} alone has {width:,}: drop it if it is an identifier, or pass"
    return DataError(
        f"An unpenalised fit of {n_columns:,} columns to {n_rows:,} rows is past the limit of "
        f"{MOST_COEFFICIENTS:,} coefficients. {culprit if 2 * width > n_columns else 'Pass'} "
        "alpha > 0, which has no such limit."
    )
