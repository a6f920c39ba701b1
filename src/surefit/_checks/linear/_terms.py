"""From a linear model's coefficients back to the user's columns."""

from surefit._checks.context import Context
from surefit._checks.linear._fitted import fit_of
from surefit._engines.glm.fitting import Standing
from surefit._formula.parsing import Name, columns_of
from surefit._formula.terms import Term, terms_of
from surefit._linear.results import LinearFit


def terms_with(fit: LinearFit, standing: Standing) -> list[Term]:
    marked = (fit.standing == standing).any(axis=0)
    return [t for t in terms_of(fit.encoder) if marked[t.columns].any()] if marked.any() else []


def _sources(context: Context) -> dict[str, tuple[str, ...]]:
    fit = fit_of(context)
    imputation = fit.inputs.schema.imputation
    sources = {v.label: columns_of((Name(v.label, v.is_column),)) for v in fit.encoder.variables}
    return sources | {v: (k,) for k, v in (imputation.indicators if imputation else {}).items()}


def columns_of_term(context: Context, term: Term) -> list[str]:
    sources = context.shared(_sources)
    return list(dict.fromkeys(c for v in sorted(term.variables) for c in sources.get(v, (v,))))


def error_in_words(term: str, factor: float) -> str:
    """`factor` is the right standard error over the model's."""
    off = f"{factor:.2g} times too small" if factor > 1 else f"{1 / factor:.2g} times too large"
    return f"The standard error of {term!r} is {off}"
