"""The verdict in plain words, and the comparison behind it."""

from typing import Any, NamedTuple

import numpy as np

from surefit._checks.finding import BREAKS
from surefit._checks.nesting import inner_of, innermost
from surefit._decisions.measures import positive_class
from surefit._linear.base import LinearEstimator
from surefit._linear.printing.summary_report import describe_family
from surefit._report import charts, words
from surefit._report.charts import Chart
from surefit._report.evidence import Evidence
from surefit._runtime.messages import counted

_UNRELIABLE = {
    "predictions": "this model",
    "scores": "this model's scores",
    "coefficients": "this model's coefficients",
    "errors": "this model's error bars",
}
_WIDEST_GAP = 0.25  # a constant's loss would otherwise leave no room to tell the others apart


class Verdict(NamedTuple):
    tone: str
    headline: str
    paragraphs: list[str]


class Entry(NamedTuple):
    """A model's loss, and by what share that exceeds the reference's."""

    name: str
    description: str
    loss: float
    excess: tuple[float, float, float] | None  # with its limits; None for the reference
    is_reported: bool
    is_readable: bool = False


def _headline(evidence: Evidence) -> tuple[str, str]:
    findings = evidence.findings
    if serious := [finding.breaks for finding in findings if finding.severity == "high"]:
        what = _UNRELIABLE[min(serious, key=BREAKS.index)]
        found = counted(len(serious), "serious problem")
        return "high", f"Do not rely on {what} yet: the checks found {found}."
    if not evidence.trial.is_held_out:
        return "medium", "This model is untested: no rows could be held out from it."
    if not evidence.ratio.upper < 1:
        return "high", "These rows do not show that the model predicts better than a constant."
    skill = "The model predicts better than a constant"
    if findings:
        return "medium", f"{skill}, with {counted(len(findings), 'reservation')}."
    if not findings.passed:
        return "medium", f"{skill}, but its assumptions were not checked."
    return "good", f"{skill}, and passed every check that was made."


def _skill_with_classes(evidence: Evidence, classes: Any) -> str:
    scores = evidence.trial.scores
    right, usual = map(words.percent, scores.loc["accuracy", ["estimate", "baseline"]])
    said = f"it named the right class for {right}; always naming the commonest gives {usual}."
    if "roc_auc" in scores.index:
        positive = positive_class(evidence.model, classes)
        first, second = (words.quoted(classes[k]) for k in (positive, 1 - positive))
        share = words.percent(scores.estimate["roc_auc"])
        said += f" It ranks a row of {first} above a row of {second} {share} of the time."
    return said


def _skill_with_amounts(evidence: Evidence) -> str:
    scores = evidence.trial.scores
    metric, own, base = scores.index[0], scores.estimate.iloc[0], scores.baseline.iloc[0]
    constant = "a constant" + " rate" * (evidence.rows.exposure is not None)
    said = f"its {words.metric_name(metric)} is {words.number(own)}, against "
    said += f"{words.number(base)} for {constant}"
    if not 0 <= own < base < np.inf:
        return f"{said}."
    if metric == "rmse":
        return f"{said}: it explains {words.percent(1 - (own / base) ** 2)} of the variance."
    return f"{said}: it removes {words.percent(1 - own / base)} of that error."


def model_name(model: Any) -> str:
    name, inner = type(model).__name__, inner_of(model)
    return name if inner is None else f"{model_name(inner[1])} in {name}"


def _identity(evidence: Evidence) -> str:
    if (automatic := evidence.automatic) is not None:
        table = automatic.comparison_
        said = f"Of {counted(len(table), 'candidate')}, the choice is"
        chosen = table.description[automatic.choice_]
        return " ".join([f"{said} {chosen}.", automatic.reason_, *automatic.notes_])
    own = innermost(evidence.model)
    family = f" ({describe_family(own._fitted)})" if isinstance(own, LinearEstimator) else ""
    name = model_name(evidence.model)
    return f"The model is {'an' if name[0] in 'AEIO' else 'a'} {name}{family}."


def verdict(evidence: Evidence) -> Verdict:
    classes, trial = evidence.rows.classes, evidence.trial
    skill = (
        _skill_with_amounts(evidence) if classes is None else _skill_with_classes(evidence, classes)
    )
    skill = f"On {trial.scored_on}, {skill}"
    if not trial.is_held_out:
        skill += " New rows will score worse."
    if evidence.sampled_from is not None:
        skill += (
            f" The scores, checks and charts rest on a random {len(evidence.rows):,} of "
            f"the {evidence.sampled_from:,} rows."
        )
    return Verdict(*_headline(evidence), [_identity(evidence), skill])


def entries(evidence: Evidence) -> list[Entry]:
    """An automatic fit's candidates against the best; any other model against a constant."""
    if (automatic := evidence.automatic) is None:
        _, loss, base, lower, upper = evidence.ratio
        excess = float(np.divide(loss, base)) - 1, lower - 1, upper - 1
        return [
            Entry(model_name(evidence.model), "", loss, excess, True),
            Entry("constant", "the best prediction without any column", base, None, False),
        ]
    table, found = automatic.comparison_, []
    for place, own in enumerate(table.itertuples()):
        gaps = np.array([own.difference, own.lower, own.upper]) / table.loss.iloc[0]
        shares = tuple(gaps.clip(-1).tolist()) if place else None
        is_chosen = own.Index == automatic.choice_
        found.append(Entry(own.Index, own.description, own.loss, shares, is_chosen, own.readable))
    return found


def gap_charts(compared: list[Entry]) -> list[Chart]:
    """A strip for each entry, all on one scale."""
    gaps = np.array([entry.excess or (0.0, 0.0, 0.0) for entry in compared])
    rivals = gaps[[entry.name != "baseline" for entry in compared]]
    shown = (
        gaps if len(compared) == 2 else np.r_[rivals.ravel(), gaps.ravel().clip(max=_WIDEST_GAP)]
    )
    axis, strips = charts.scale("", 0, shown), []
    for entry, (middle, lower, upper) in zip(compared, gaps, strict=True):
        colour = "c0" if entry.is_reported else "muted"
        strip = Chart("", axis, charts.levels([""])).add("spans", "guide", 0, -1, 0, 1)
        strip.add("spans", colour, lower, 0, upper, 0)
        strips.append(strip.add("dots" if middle <= axis.high else "arrows", colour, middle, 0))
    return strips
