"""What a printed summary says."""

import math
from typing import TYPE_CHECKING

import numpy as np

from surefit._engines.descent.state import Quadratic
from surefit._engines.glm.fitting import Standing
from surefit._linear.cautions import cautions
from surefit._linear.inference.estimates import reason_for_no_errors
from surefit._linear.printing.tables import Report, number, p_value
from surefit._linear.results import Covariance, LinearFit
from surefit._runtime.messages import counted

if TYPE_CHECKING:
    from surefit._linear.printing.summary import Summary

_FEW_CLUSTERS = 30
_MOST_TESTED = 500  # a Wald test of more coefficients would slow the printing


def describe_errors(covariance: Covariance) -> str:
    if covariance.type == "cluster":
        pairs = zip(covariance.cluster, covariance.n_groups, strict=True)
        return "clustered by " + " and ".join(f"{n or 'a vector'} ({size:,})" for n, size in pairs)
    if covariance.type == "newey_west":
        return f"Newey-West ({counted(covariance.lags, 'lag')})"
    return covariance.type


def describe_family(fit: LinearFit) -> str:
    response = fit.response
    if response.family == "quantile":
        return f"quantile {response.parameter:g}"
    power = f" (power {response.parameter:.4g})" * (
        response.family == "tweedie" and response.parameter > 0
    )
    method = {"": "", "firth": ", Firth's penalty", "gls": ", given covariance", "ar1": ", AR(1)"}
    return (
        f"{response.family}{power} family, {response.link_function.name} link{method[fit.method]}"
    )


def _title(summary: "Summary") -> str:
    response = summary._fit.response
    title = f"{summary._model} of {', '.join(response.names)}"
    if len(response.classes) == 2:
        title += f" ({response.classes[1]!r} against {response.classes[0]!r})"
    elif summary._estimates.outputs.start:
        title += f" (against {response.classes[0]!r})"
    return f"{title}: {describe_family(summary._fit)}"


def _with_error(value: float, error: float) -> str:
    return number(value) + f" (error {number(error)})" * (error > 0)


def _measures(summary: "Summary") -> list[tuple[str, str]]:
    fit, is_quantile = summary._fit, summary._fit.response.family == "quantile"
    dropped = f" ({counted(summary.n_dropped, 'row')} dropped for nulls)" * bool(summary.n_dropped)
    if fit.descent is not None:
        is_newton = isinstance(fit.descent, Quadratic)
        basis = "as the pass estimates it" if is_newton else "of each row before it was learned"
        method = "Newton's method, chunk by chunk" if is_newton else "stochastic gradient descent"
        return [
            ("Observations", f"{summary.n:,}{dropped}"),
            ("Deviance", f"{number(summary.deviance, 7)}, {basis}"),
            ("Solver", f"one pass of {method}"),
        ]
    df = "" if fit.kind == "penalised" else f" on {summary.df_residual:,} df"
    loss, null = ("Check loss", "Null loss") if is_quantile else ("Deviance", "Null deviance")
    measures = [
        ("Observations", f"{summary.n:,}{dropped}"),
        (loss, f"{number(summary.deviance, 7)}{df}"),
        (null, f"{number(summary.null_deviance, 7)} on {summary.df_null:,} df"),
        ("Pseudo R²" if is_quantile else "R²", number(summary.r_squared)),
    ]
    if fit.posterior is not None:
        measures.append(("Noise variance", number(fit.posterior.noise_variance)))
        measures.append(("Prior variance", number(fit.posterior.prior_variance)))
    elif not is_quantile:
        is_fixed = fit.response.fixed_dispersion
        measures.append(("Dispersion", "1 (fixed)" if is_fixed else number(summary.dispersion)))
    if summary.theta is not None:
        measures.append(("Theta", _with_error(summary.theta, summary.theta_std_error)))
    if summary.power_std_error > 0:
        measures.append(("Power", _with_error(fit.response.parameter, summary.power_std_error)))
    if (tuning := fit.tuning) is not None:
        how = f", by {tuning.method.upper()}" * bool(tuning.method)
        measures.append(("Alpha", f"{number(tuning.alpha)}{how} (l1_ratio {tuning.l1_ratio:g})"))
    if fit.rho is not None:
        measures.append(("Rho", number(fit.rho)))
    measures += _overall_test(summary)
    if fit.statistics.log_likelihood is not None:
        measures.append(("Log-likelihood", number(summary.log_likelihood, 7)))
        if fit.kind != "penalised":
            measures += [("AIC", number(summary.aic, 7)), ("BIC", number(summary.bic, 7))]
    state = "converged" if fit.certificate.converged else "NOT converged"
    steps, measure = counted(fit.certificate.iterations, "step"), fit.measure
    return [*measures, ("Solver", f"{state} in {steps}, {measure} {fit.certificate.decrement:.0e}")]


def _overall_test(summary: "Summary") -> list[tuple[str, str]]:
    covariance = summary._estimates.covariance
    if covariance is None or np.ndim(summary.deviance) or summary.df_residual <= 0:
        return []
    if covariance.type != "classical" and summary.rank > _MOST_TESTED:
        return []
    statistic, df, df_residual, p = summary.overall_test
    if not math.isfinite(statistic):
        return []
    name, dfs = (
        ("Chi-squared", f"{df:,}")
        if math.isinf(df_residual)
        else ("F", f"{df:,} and {df_residual:,}")
    )
    return [(name, f"{number(statistic)} on {dfs} df, p {p_value(p)}")]


def _notes(summary: "Summary") -> list[str]:
    fit, covariance = summary._fit, summary._estimates.covariance
    if covariance is None:
        notes = [f"No standard errors: {reason_for_no_errors(fit)}"]
    else:
        ratio = f" Intervals are for the {summary.ratio_name}." * (summary.ratio_name is not None)
        notes = [f"Errors are {describe_errors(covariance)}.{ratio}"]
        if covariance.type == "cluster" and min(covariance.n_groups) < _FEW_CLUSTERS:
            notes.append(f"With fewer than {_FEW_CLUSTERS} clusters, errors tend to be too small.")
        for term, count in (covariance.lone_levels or {}).items():
            notes.append(
                f"In {term!r}, {counted(count, 'level')} had only one "
                f"{'cluster' if covariance.type == 'cluster' else 'row'}. Errors and tests that "
                "involve such a level are too small to use. Other terms' errors hold."
            )
        if len(covariance.n_groups) == 2 and (summary._estimates.variances() < 0).any():
            notes.append("Two-way clustering made some variances negative: those have no error.")
    return notes + [message for message, _ in cautions(fit)]


def summary_report(summary: "Summary") -> Report:
    table, estimates = summary.coefficients, summary._estimates
    columns, bounds = {"estimate": table["estimate"]}, table
    if summary.cov is not None:
        letter = "z" if math.isinf(estimates.df) else "t"
        columns |= {
            "std error": table["std_error"],
            letter: table["statistic"],
            "p": table["p_value"],
        }
    if (posterior := summary._fit.posterior) is not None:
        columns["posterior sd"] = np.sqrt(posterior.coefficient_variances())
    if summary.ratio_name is not None:
        bounds = summary.ratios
        columns[summary.ratio_name] = bounds["ratio"]
    if summary.cov is not None:
        columns |= {f"{100 * summary.level:g}% lower": bounds["lower"], "upper": bounds["upper"]}
    cells = [map(p_value if name == "p" else number, v.tolist()) for name, v in columns.items()]
    depth, rows = table.index.nlevels, []
    for label, code, *numbers in zip(table.index, estimates.standing, *cells, strict=True):
        remark = [Standing(code).name.lower(), *[""] * (len(numbers) - 1)] if code else numbers
        rows.append([*map(str, label if depth > 1 else [label]), *remark])
    header = [*table.index.names, *columns]
    return Report(_title(summary), [[header], rows], depth, _measures(summary), _notes(summary))
