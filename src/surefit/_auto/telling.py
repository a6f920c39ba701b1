"""An automatic fit's story, in plain words."""

from collections.abc import Callable, Mapping
from typing import Any

from surefit._auto.guess import Guess
from surefit._auto.story import AutoFit
from surefit._checks.findings import Findings, paragraph
from surefit._runtime.messages import counted

_MOST_GUESSES = 15
_USES = {
    "identifier": "is left out as an identifier",
    "unused": "is left out",
    "text": "is read as text",
    "category": "is read as a category",
    "groups": "gives the groups",
    "time": "gives the order in time",
    "date": "is read as a date",
    "trend": "is also a feature",
    "feature": "is an ordinary feature",
}
_METRICS = {"roc_auc": "AUC", "log_loss": "log loss", "average_precision": "average precision"}
_BASELINES = {"mae": "  (the median; models aim at the mean)", "coverage": "  (the aim)"}


def _guess(guess: Guess, with_flags: bool) -> str:
    said = f"The {guess.subject} is {guess.choice}"
    if guess.column is not None:
        said = f"{guess.column!r} {_USES.get(guess.choice, guess.choice)}"
    override = guess.flag if with_flags else guess.parameter
    return f"{said}: {guess.reason}." + f" Override: {override}" * bool(override)


def verdict(fit: AutoFit) -> str:
    selection, score = fit.selection, fit.scores[0]
    own = next(standing for standing in selection.standings if standing.model == selection.choice)
    where = f"{counted(fit.n_test_rows, 'row')} that had no part in the choice"
    serious = dict.fromkeys(own.code for own in fit.findings.found if own.severity == "high")
    caution = f" Do not rely on it yet: the checks found {', '.join(serious)}." * bool(serious)
    metric = _METRICS.get(score.metric, score.metric)
    return (
        f"The model is {own.description}. {selection.reason} On "
        f"{where if fit.n_test_rows else 'the folds'}, its {metric} is {score.estimate:.4g} "
        f"(95% interval {score.lower:.4g} to {score.upper:.4g}), against {score.baseline:.4g} for "
        f"a constant{' rate' * fit.inputs.has_exposure}.{caution}"
    )


def worse_by(difference: float, lower: float, upper: float, base: float) -> str:
    """`4.1% higher (95% interval +2.0% to +6.2%)`."""
    side = "higher" if difference >= 0 else "lower"
    if not base > 0:
        return f"{abs(difference):.3g} {side} (95% interval {lower:+.3g} to {upper:+.3g})"
    size, low, high = (max(value / base, -1) for value in (difference, lower, upper))
    spec = ",.0%" if high - low > 0.2 or abs(size) > 1 else ".1%" if high - low > 0.004 else ".2%"
    return f"{abs(size):{spec}} {side} (95% interval {low:+z{spec}} to {high:+z{spec}})"


def price(gap: Mapping[str, Any]) -> str:
    cost = worse_by(gap["difference"], gap["lower"], gap["upper"], gap["ceiling_loss"])
    return f"Against {gap['ceiling']}, the loss of the {gap['readable']} model is {cost}."


def _comparison(fit: AutoFit) -> list[str]:
    selection = fit.selection
    folds, rows = counted(selection.n_folds, "shared fold"), counted(selection.n_rows, "row")
    lines = [f"Comparison: {selection.metric} on {folds}, {rows}"]
    lowest = selection.standings[0]
    for own in selection.standings:
        more = worse_by(own.difference, own.lower, own.upper, lowest.loss)
        mark = "*" if own.model == selection.choice else " "
        lines.append(
            f"{mark} {own.model:<12}{own.loss:>11.4g}  {'lowest' if own is lowest else more}"
        )
    lines += [
        paragraph(f"{name} was skipped. {why}", 2, 4) for name, why in selection.skipped.items()
    ]
    if (gap := selection.gap) is not None:
        lines.append(paragraph(f"The price of a readable model. {price(vars(gap))}", 2, 4))
    return lines


def _scores(fit: AutoFit) -> list[str]:
    title = f"{counted(fit.n_test_rows, 'row')} kept back" if fit.n_test_rows else "the folds"
    header = "".join(f"{word:>11}" for word in ("estimate", "lower", "upper", "baseline"))
    return [f"Final score: on {title}", f"{'':19}{header}"] + [
        f"  {score.metric:<17}"
        + "".join(f"{v:>11.4g}" for v in list(vars(score).values())[1:])
        + _BASELINES.get(score.metric, "")
        for score in fit.scores
    ]


def summary(fit: AutoFit, in_flags: Callable[[Findings], Findings] | None = None) -> str:
    """`in_flags` rewords the remedies for the command line."""
    with_flags, findings = in_flags is not None, fit.findings.restored()
    findings = in_flags(findings) if in_flags else findings
    guesses = [paragraph(_guess(g, with_flags), 2, 4) for g in fit.guesses[:_MOST_GUESSES]]
    if (more := len(fit.guesses) - _MOST_GUESSES) > 0:
        guesses.append(f"  And {more:,} more, in guesses_.")
    parts = [
        [paragraph(verdict(fit)), *map(paragraph, fit.notes)],
        ["Guesses", *guesses] if guesses else [],
        _comparison(fit),
        _scores(fit),
        [f"Checks of {findings.to_text()}"] if findings or findings.passed else [],
    ]
    return "\n\n".join("\n".join(part) for part in parts if part)
