"""Small real tables that ship with the package."""

from importlib import resources
from typing import Any

import pandas as pd

from surefit._runtime.messages import require_choice


def load_example(name: str) -> Any:
    """A bundled table, as a pandas data frame.

    Parameters
    ----------
    name : {"british_doctors", "engel", "penguins"}
        `british_doctors`: coronary deaths and person-years by age and smoking (Doll and Hill 1966,
        via Breslow 1985; from the R package boot, unlimited use).
        `engel`: income and food spending of 235 Belgian households (Engel 1857, via Koenker and
        Bassett 1982; public domain).
        `penguins`: measurements of 344 penguins of three species, with nulls (Kristen Gorman,
        Palmer Station LTER; CC0).

    Examples
    --------
    >>> load_example("engel").shape
    (235, 2)
    """
    require_choice("name", name, ("british_doctors", "engel", "penguins"))
    with resources.files(__name__).joinpath(f"{name}.parquet").open("rb") as file:
        return pd.read_parquet(file)
