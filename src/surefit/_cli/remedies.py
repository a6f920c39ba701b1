"""The checks' remedies, in the words of the command line."""

import re
import shlex
from collections.abc import Collection
from dataclasses import replace

from surefit._checks.finding import Finding
from surefit._checks.findings import Findings

_ARGUMENT = re.compile(r"""(?:, )?\b(\w+)=('[^']*'|"[^"]*"|[\w.+-]*\w)""")


def _with_flags(finding: Finding, flags: Collection[str]) -> Finding:
    """Its remedy in the words of `surefit fit`, where that has them."""

    def as_flag(match: re.Match[str]) -> str:
        name, value = match[1], match[2]
        if name not in flags or value in ("None", "False"):
            return match[0]
        value = shlex.quote(value[1:-1] if value[0] in "'\"" else value)
        flag = f"--{name.replace('_', '-')}" + f" {value}" * (value != "True")
        return " " * match[0].startswith(",") + flag

    remedy = _ARGUMENT.sub(as_flag, finding.remedy).replace("Calibrated(model)", "--calibrate")
    return replace(finding, remedy=remedy)


def in_flags(found: Findings, flags: Collection[str]) -> Findings:
    worded = (_with_flags(finding, flags) for finding in found)
    return Findings(found.subject, worded, found.passed, found.skipped)
