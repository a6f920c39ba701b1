"""Parameters that several estimators share are described once."""

from collections.abc import Callable
from typing import Any


def documenting(parameters: str, place: str = "parameters") -> Callable[[Any], Any]:
    """A decorator that puts this text where the docstring has `place` in braces."""

    def document(cls: Any) -> Any:
        if cls.__doc__:
            is_indented = "\n    Parameters" in cls.__doc__  # Python 3.13 strips the indent
            text = parameters if is_indented else parameters.replace("\n    ", "\n")
            cls.__doc__ = cls.__doc__.replace(f"{{{place}}}", text)
        return cls

    return document
