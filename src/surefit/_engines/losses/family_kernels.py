"""Kernels that are compiled once for each family."""

import functools
import re
from collections.abc import Callable
from typing import Any

from numba.core.errors import NumbaError

from surefit._runtime.compiling import kernel
from surefit.errors import SurefitError
from surefit.families._builtin import is_builtin
from surefit.families._family import Family, TermsFunction

Builder = Callable[[TermsFunction], Callable[..., None]]


def family_kernel(build: Builder, family: Family, compile_now: Callable[[Any], object]) -> Any:
    """The kernel of the function that `build` makes from the family's `terms_function`."""
    functions = (family.link.mean, family.deviance, family.variance, family.variance_slope)
    names = [getattr(function, "__name__", "") for function in functions]
    variant = re.sub(r"\W", "_", "".join(names) + "{:g}_{:g}".format(*family.support))
    compiled = _kernel(build, family.terms_function, variant, is_builtin(family))
    try:
        compile_now(compiled)
    except NumbaError as error:
        raise SurefitError(
            "The family's functions cannot be compiled. They may use only arithmetic, comparisons "
            "and the xp functions listed in help(surefit.families.Family)."
        ) from error
    return compiled


@functools.cache
def _kernel(build: Builder, terms_of: TermsFunction, variant: str, builtin: bool) -> Any:
    variant += "" if builtin else f"_{id(terms_of)}"
    return kernel(build(terms_of), variant=variant, cache=builtin, reorder_sums=True)
