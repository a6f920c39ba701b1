"""Where `fit` puts what it makes. It imports little, so that `--help` stays quick."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

ReportPath = Annotated[Path | None, typer.Option(help="Where to write a report, as one HTML file.")]
Keep = Annotated[
    list[str] | None,
    typer.Option(help="A column to copy to the output, such as an id. Repeatable."),
]


class Outputs(NamedTuple):
    model: Path | None
    report: Path | None
    command: list[str]
    flags: Collection[str]  # all that it could have had, as parameters


def command_of(context: Any) -> list[str]:
    """The words that run this command again."""
    words = ["surefit", context.info_name]
    for parameter in context.command.params:
        value, flag = context.params[parameter.name], parameter.opts[0]
        if value is None or value == parameter.default:
            continue
        for own in value if parameter.multiple else [value]:
            text = str(own).removesuffix(".0" * isinstance(own, float))
            if not flag.startswith("-"):
                words.append("./" * (text.startswith("-") and text != "-") + text)
            else:
                words += [flag] if own is True else [flag, text]
    return words
