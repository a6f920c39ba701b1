"""Several linear models at once: tests between them, and one table of them all."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from surefit._engines.glm.fitting import Standing
from surefit._linear.inference.anova import between
from surefit._linear.inference.hypotheses import Names
from surefit._linear.model import LinearModel
from surefit._linear.printing.summary import Summary
from surefit._linear.printing.summary_report import describe_errors, describe_family
from surefit._linear.printing.tables import Printable, Report, number
from surefit._runtime.messages import require_choice, require_count
from surefit._runtime.threads import Jobs
from surefit.errors import SurefitError

_STARS = (0.05, 0.01, 0.001)
_NOT_COLLAPSIBLE = {
    "logit": "Odds ratios",
    "probit": "Probit coefficients",
    "cloglog": "Hazard ratios",
}


def _summaries(models: Sequence[Any], data: Any = None) -> dict[str, Summary]:
    """By name, from models or summaries: given one by one, in a list, or in a dict."""
    given: Any = models[0] if len(models) == 1 else models
    if not isinstance(given, Mapping):
        items = given if isinstance(given, list | tuple) else [given]
        given = {f"({k})": model for k, model in enumerate(items, 1)}
    if not given or not all(isinstance(each, LinearModel | Summary) for each in given.values()):
        raise SurefitError("Give fitted linear models or their summaries, or a dict of them.")
    return {
        str(name): each if isinstance(each, Summary) else each.summary(data=data)
        for name, each in given.items()
    }


def anova(*models: Any, test: str | None = None, data: Any = None) -> Any:
    """Tests between nested linear models, each against the next smaller one.

    Models that are not nested, or were fitted to different rows, are refused.

    Parameters
    ----------
    *models : fitted linear models, or one dict of them by name
    test : {"lr", "f"}, optional
        By default "lr" if the family fixes the dispersion, and otherwise "f".
    data : table, tuple or dict, optional
        The training data, if the models were saved or pickled.

    Returns
    -------
    DataFrame
        `df_residual`, `residual_deviance`, `df`, `deviance`, `statistic` and `p_value` by model.

    Examples
    --------
    >>> import surefit as sf
    >>> doctors = sf.load_example("british_doctors")
    >>> small, large = (
    ...     sf.GLM("poisson", formula=formula, exposure="person_years").fit(doctors)
    ...     for formula in ("deaths ~ C(age)", "deaths ~ C(age) + smoke")
    ... )
    >>> print(f"{sf.anova(small, large).p_value.iloc[-1]:.5f}")
    0.00057
    """
    summaries = _summaries(models, data)
    with Jobs(next(iter(summaries.values()))._n_jobs):
        return between({name: summary._estimates for name, summary in summaries.items()}, test)


def side_by_side(
    *models: Any,
    terms: Sequence[str] | None = None,
    ratios: bool = False,
    below: str | None = None,
    stars: bool = True,
    digits: int = 3,
) -> "SideBySide":
    """One table of several linear models, with `to_text`, `to_markdown`, `to_html` and `to_latex`.

    Parameters
    ----------
    *models : fitted linear models or their summaries, or one dict of them by name
        A summary brings its own errors and level.
    terms : list of str, optional
        The coefficients or whole terms to show, in order; all by default.
    ratios : bool, default=False
        Show odds ratios, rate ratios and the like in place of coefficients.
    below : {"std_error", "interval"}, optional
        What goes under each estimate. By default, an interval under a ratio and otherwise an error.
    stars : bool, default=True
    digits : int, default=3
        Significant digits.
    """
    require_choice(
        "below", below, (None, "interval") if ratios else (None, "std_error", "interval")
    )
    require_count("digits", digits, 1, 15)
    shows_intervals = ratios or below == "interval"
    terms = [terms] if isinstance(terms, str) else terms
    return SideBySide(_summaries(models), terms, ratios, shows_intervals, stars, digits)


class SideBySide(Printable):
    """What `side_by_side` gives. A model with several classes or targets has a column for each."""

    def __init__(
        self,
        summaries: dict[str, Summary],
        terms: Sequence[str] | None,
        ratios: bool,
        shows_intervals: bool,
        stars: bool,
        digits: int,
    ) -> None:
        self._summaries, self._ratios, self._digits = summaries, ratios, digits
        self._shows_intervals, self._stars = shows_intervals, stars
        self._columns = [
            (name if len(outputs) == 1 else f"{name} {output}", summary, k)
            for name, summary in summaries.items()
            for outputs in [_outputs(summary)]
            for k, output in enumerate(outputs)
        ]
        self._cells = [self._coefficients(summary, k) for _, summary, k in self._columns]
        every = [name for cells in self._cells for name in cells]
        self._names = list(dict.fromkeys(every if terms is None else self._chosen(terms)))

    def _chosen(self, terms: Sequence[str]) -> list[str]:
        models = [
            (Names(s._estimates), s._fit.encoder.column_names()) for s in self._summaries.values()
        ]
        chosen = []
        for term in terms:
            found = [(names.find(term), columns) for names, columns in models]
            if all(positions is None for positions, _ in found):
                models[-1][0].require(term)
            chosen += [
                c[k % len(c)] for positions, c in found if positions is not None for k in positions
            ]
        return chosen

    def _coefficients(self, summary: Summary, output: int) -> dict[str, tuple[str, str]]:
        names = summary._fit.encoder.column_names()
        rows = slice(output * len(names), (output + 1) * len(names))
        table = summary.coefficients.iloc[rows]
        values = (
            summary.ratios.iloc[rows] if self._ratios else table[["estimate", "lower", "upper"]]
        )
        cells = {}
        for name, code, error, p, numbers in zip(
            names, summary._estimates.standing[rows], table["std_error"], table["p_value"],
            values.to_numpy(), strict=True,
        ):  # fmt: skip
            value, low, high, shown_error = (number(v, self._digits) for v in (*numbers, error))
            below = f"[{low}, {high}]" if self._shows_intervals else f"({shown_error})"
            value += "*" * (self._stars * sum(p < cut for cut in _STARS))
            cells[name] = Standing(code).name.lower() if code else value, below * (error >= 0)
        return cells

    def _measures(self) -> list[list[str]]:
        def criterion(name: str) -> Callable[[Summary], Any]:
            def read(summary: Summary) -> Any:
                has_none = summary._fit.statistics.log_likelihood is None
                return (
                    math.nan
                    if has_none or summary._fit.kind == "penalised"
                    else getattr(summary, name)
                )

            return read

        measures = {
            "R²": lambda summary: summary.r_squared,
            "Deviance": lambda summary: summary.deviance,
            "AIC": criterion("aic"),
            "BIC": criterion("bic"),
        }
        rows = [["Observations", *(f"{summary.n:,}" for _, summary, _ in self._columns)]]
        for label, read in measures.items():
            values = [(read(summary), k) for _, summary, k in self._columns]
            digits = self._digits if label == "R²" else self._digits + 2
            rows.append(
                [label, *(number(v if isinstance(v, float) else v[k], digits) for v, k in values)]
            )
        return [row for row in rows if set(row[1:]) != {"-"}]

    def _by_model(self, lead: str, describe: Callable[[Summary], str]) -> str:
        """One phrase if it is true of all the models, and otherwise one for each group of them."""
        groups: dict[str, list[str]] = {}
        for name, summary in self._summaries.items():
            groups.setdefault(describe(summary), []).append(name)
        phrases = [f"{text} in {', '.join(names)}" for text, names in groups.items()]
        return f"{lead}: {'; '.join(phrases if len(groups) > 1 else groups)}."

    def _notes(self) -> list[str]:
        def errors(summary: Summary) -> str:
            covariance = summary._estimates.covariance
            return "none" if covariance is None else describe_errors(covariance)

        notes = [self._by_model("Models", lambda summary: describe_family(summary._fit))]
        if self._ratios:
            notes.append(self._by_model("Estimates", lambda summary: f"{summary.ratio_name}s"))
        if self._shows_intervals:
            notes.append(self._by_model("In brackets", lambda s: f"{100 * s.level:g}% intervals"))
        notes.append(
            self._by_model("Errors" + " (in brackets)" * (not self._shows_intervals), errors)
        )
        if self._stars:
            notes.append(", ".join(f"{'*' * k} p < {cut}" for k, cut in enumerate(_STARS, 1)) + ".")
        return [" ".join(notes), *self._warnings()]

    def _warnings(self) -> list[str]:
        fits, notes = [summary._fit for summary in self._summaries.values()], []
        for link, what in _NOT_COLLAPSIBLE.items():
            alike = {
                (fit.response.names, frozenset(fit.encoder.column_names()))
                for fit in fits
                if fit.response.link == link
            }
            if len(alike) > len({names for names, _ in alike}):
                notes.append(
                    f"{what} are not comparable between models with different terms: adding a "
                    "predictor changes them even if it is not a confounder. Compare average "
                    "marginal effects instead."
                )
        if len({(fit.response.names, fit.statistics.n) for fit in fits}) > 1:
            notes.append("The models differ in response or rows, so their fit is not comparable.")
        return notes

    def _report(self) -> Report:
        header = [["", *(name for name, _, _ in self._columns)]]
        responses = [", ".join(summary._fit.response.names) for _, summary, _ in self._columns]
        body = []
        for name in self._names:
            values, below = zip(*(cells.get(name, ("", "")) for cells in self._cells), strict=True)
            body += [[name, *values], *[["", *below]] * any(below)]
        measures = [["Response", *responses], *self._measures()]
        return Report("", [header, body, measures], 1, [], self._notes())


def _outputs(summary: Summary) -> Sequence[Any]:
    index = summary.coefficients.index
    return [None] if index.nlevels == 1 else list(index.unique(0))
