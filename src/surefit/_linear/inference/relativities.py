"""Each level of a factor as a multiple of its reference level, beside the data behind it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from surefit._design.design import Factor
from surefit._engines.glm.fitting import Standing
from surefit._formula.encoder import Encoder, Product
from surefit._formula.factors import CategoricalVariable
from surefit._formula.terms import pieces_of, terms_of
from surefit._formula.variables import variable
from surefit._linear.inference.estimates import Estimates
from surefit._linear.inference.hypotheses import unit_rows
from surefit._linear.study import Study
from surefit._runtime.messages import suggestion
from surefit._types import Floats
from surefit.errors import SurefitError


def relativities(estimates: Estimates, wanted: Sequence[str]) -> Any:
    fit, encoder = estimates.fit, estimates.fit.encoder
    if not any(isinstance(learned, CategoricalVariable) for learned in encoder.variables):
        raise SurefitError("Relativities are for factors, and this model has none. See `ratios`.")
    if len(fit.coef) > 1:
        raise SurefitError("Relativities are for one target, or two classes. See `ratios`.")
    crossed = _crossed(encoder)
    factors = {
        learned.column or learned.label: (v, learned, columns)
        for piece, columns in pieces_of(encoder)
        if isinstance(piece, Product) and len(piece.variables) == 1
        for v in piece.variables
        if isinstance(learned := encoder.variables[v], CategoricalVariable)
    }
    by_label = {learned.label: name for name, (_, learned, _) in factors.items()}
    names = [by_label.get(name, name) for name in wanted]
    for name in names:
        if name not in factors:
            raise SurefitError(f"The model has no factor {name!r}. {suggestion(name, [*factors])}")
    names = names or [name for name in factors if factors[name][1].label not in crossed]
    if not names or any(factors[name][1].label in crossed for name in names):
        raise SurefitError(
            "Relativities are for factors that are in no interaction: in one, a level has no "
            "single ratio. Use average_predictions."
        )
    study, tables = estimates.revisit(), {}
    encoded = encoder.encode(study.training.sample.table, refuse_unseen=True)
    for name in names:
        v, learned, columns = factors[name]
        codes = encoded[v]
        assert isinstance(codes, Factor)
        levels = ["(missing)" if level is None else level for level in learned.levels]
        found = _ratios(estimates, learned, columns, study) | _experience(study, codes)
        tables[name] = pd.DataFrame(found, pd.Index(levels, dtype=object))
    return pd.concat(tables, names=["factor", "level"])


def _crossed(encoder: Encoder) -> set[str]:
    """Variables that are in an interaction, if only through their column: `C(age) + age:x`."""
    reads = {v.label: set(variable(v.label, v.is_column).columns) for v in encoder.variables}
    crossed: set[str] = set()
    for term in terms_of(encoder):
        used = {column for label in term.variables for column in reads.get(label, ())}
        crossed |= {label for label, own in reads.items() if own & used and used - own}
        crossed |= term.variables if len(term.variables) > 1 else set()
    return crossed


def _ratios(
    estimates: Estimates, learned: CategoricalVariable, columns: slice, study: Study
) -> dict[str, Floats]:
    base, lacking = learned.reference, estimates.standing[columns] != Standing.ESTIMATED
    logs, variances = (
        np.where(lacking, np.nan, estimates.coef[columns]),
        estimates.variances()[columns],
    )
    if len(logs) < len(learned.levels):
        logs, variances = np.insert(logs, base, 0.0), np.insert(variances, base, 0.0)
    else:  # without an intercept, or under a penalty, the reference has a coefficient too
        logs = logs - logs[base]
        if estimates.covariance is not None:
            units = unit_rows(np.arange(columns.start, columns.stop), len(estimates.coef))
            variances = estimates.covariance_of(units - units[base], study).diagonal()
    reach = estimates.reach * estimates.root_of(variances)
    with np.errstate(over="ignore"):
        ratios = np.exp([logs, logs - reach, logs + reach])
    return dict(zip(["relativity", "lower", "upper"], ratios, strict=True))


def _experience(study: Study, factor: Factor) -> dict[str, Any]:
    sample = study.training.sample
    weight = np.ones(len(factor.codes)) if sample.weight is None else sample.weight
    exposure = weight if sample.exposure is None else weight * sample.exposure
    exposed, observed = (
        np.bincount(factor.codes, values, factor.n_levels)
        for values in (exposure, weight * study.problem.y[0])
    )
    return {"exposure": exposed, "observed": observed / exposed, "rows": np.bincount(factor.codes)}
