"""One thing that an automatic fit decided for the user."""

from typing import Literal

from surefit._saved import record


@record
class Guess:
    subject: Literal["task", "family", "column"]
    column: str | None
    choice: str
    reason: str
    parameter: str  # what overrides it, in Python
    flag: str  # and on the command line
