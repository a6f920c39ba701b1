"""Response distributions and link functions.

Each is written once, as branch-free functions of an array namespace `xp`. The same functions run
on NumPy arrays, on any array API library, and on scalars inside compiled kernels.
"""

from surefit.families._builtin import FAMILIES, family_named
from surefit.families._family import Family, Terms
from surefit.families._links import LINKS, Link, Mean

__all__ = ["FAMILIES", "LINKS", "Family", "Link", "Mean", "Terms", "family_named"]
