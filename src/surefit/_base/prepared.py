"""What prediction derives from a fit, and keeps for as long as that fit lives."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

# Kept apart from the models, which prediction must not change, and pickles must not hold.
_PREPARED: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()


def prepared(fit: Any, prepare: Callable[[], Any], name: str = "") -> Any:
    """What `prepare` gave the first time for this fit. It must not refer to the fit itself."""
    if (found := _PREPARED.get(fit)) is None:
        found = _PREPARED.setdefault(fit, {})
    if name not in found:
        found[name] = prepare()
    return found[name]
