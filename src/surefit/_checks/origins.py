"""From a model's own columns back to the user's."""

from collections.abc import Iterable

from surefit._base.inputs import Inputs
from surefit._formula.encoder import Encoder, Run
from surefit._formula.variables import variable


def origins(encoder: Encoder, inputs: Inputs) -> list[tuple[str, ...]]:
    """For each of the encoder's columns but the intercept, those of the table that it reads."""
    imputation = inputs.schema.imputation
    imputed = {made: name for name, made in imputation.indicators.items()} if imputation else {}
    found: list[tuple[str, ...]] = []
    for term in encoder.terms:
        if isinstance(term, Run):
            found += [(imputed.get(n, n),) for n in encoder.plain_names[term.start : term.stop]]
        else:
            parts = (encoder.variables[v] for v in term.variables)
            read = (variable(part.label, part.is_column).columns for part in parts)
            found += [distinct([imputed.get(n, n) for n in own] for own in read)] * (
                encoder.term_width(term)
            )
    return found


def distinct(groups: Iterable[Iterable[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for group in groups for name in group))
