"""On a small table a command's time goes to imports, so it leaves out what it can."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

# scikit-learn's base classes import it without using it, and it is half of their import time.
_UNUSED = "scipy.stats"


class _StandIn(ModuleType):
    """It gives way to the real module, should anything ask it for a name."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__path__":
            raise AttributeError(name)
        self.leave()
        return getattr(import_module(self.__name__), name)

    def leave(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


def import_base_classes() -> None:
    """SciPy imports a subpackage on first use, so scikit-learn still finds it when it needs it."""
    if _UNUSED not in sys.modules:
        sys.modules[_UNUSED] = stand_in = _StandIn(_UNUSED)
        try:
            import_module("sklearn.base")
        finally:
            stand_in.leave()
