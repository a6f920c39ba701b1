"""The checks' remedies, in the words of the command line."""

import re
import shlex
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

from surefit._checks.findings import Findings
from surefit._cli.kinds.named import kind_of
from surefit._decisions.models import core, is_automatic

_QUOTED = "|".join(f"{mark}[^{mark}]*{mark}" for mark in "'\"")
_ARGUMENT = rf"\b\w+=(?:{_QUOTED}|[\w.+-]*\w)"
# A call, or a list of arguments.
_PYTHON = re.compile(
    rf"\b(?:sf\.)?(?P<callee>[\w.]+)\((?P<inside>(?:{_QUOTED}|[^()'\"])*)\)"
    rf"|{_ARGUMENT}(?:, {_ARGUMENT})*"
)
_CALLS = {
    "Calibrated(model)": "--calibrate",
    "QuantileRegression(0.5)": "--model glm --quantile 0.5",
    "Ridge()": "--model glm --alpha cv",
}


def _flag(argument: str, flags: Collection[str]) -> str | None:
    name, _, value = argument.partition("=")
    if name not in flags or value in ("None", "False"):
        return None
    value = shlex.quote(value[1:-1] if value[0] in "'\"" else value)
    return f"--{name.replace('_', '-')}" + f" {value}" * (value != "True")


def _call_in_flags(callee: str, inside: str, flags: Collection[str]) -> str | None:
    """None unless flags can say all of it."""
    if known := _CALLS.get(f"{callee}({inside})"):
        return known
    kind = "glm" if callee == "ElasticNet" else kind_of(callee)
    inside = re.sub(r"^(?=')", "family=", inside)
    arguments = re.findall(_ARGUMENT, inside)
    worded = [_flag(argument, flags) for argument in arguments]
    if kind is None or None in worded or ", ".join(arguments) != inside:
        return None
    return " ".join([f"--model {kind}", *map(str, worded)])


def _in_flags(flags: Collection[str], model: Any, match: re.Match[str]) -> str:
    if match["callee"]:
        worded = _call_in_flags(match["callee"], match["inside"], flags) or match[0]
    else:
        parts = (_flag(own, flags) or f"{own}," for own in re.findall(_ARGUMENT, match[0]))
        worded = " ".join(parts).removesuffix(",")
    # The automatic choice refuses the flags of its candidates, unless one of those is named.
    names = {name.replace("-", "_") for name in re.findall(r"(?:^| )--([\w-]+)", worded)}
    if (
        is_automatic(model)
        and "model" not in names
        and not names <= {*model.get_params(), "family"}
    ):
        return f"--model {kind_of(type(core(model)).__name__)} {worded}"
    return worded


def in_flags(found: Findings, flags: Collection[str], model: Any) -> Findings:
    """The findings of `model`, with remedies in the words of `surefit fit` where it has them."""
    reword = partial(_PYTHON.sub, partial(_in_flags, flags, model))
    worded = (replace(finding, remedy=reword(finding.remedy)) for finding in found)
    return Findings(found.subject, worded, found.passed, found.skipped)
