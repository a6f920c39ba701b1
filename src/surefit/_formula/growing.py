"""An encoder for rows that come in chunks: small factors gain levels, and the rest are hashed."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from surefit._data.categories import Categories
from surefit._data.table import Table
from surefit._formula.encoder import Encoder, Product, Run, learn_encoder
from surefit._formula.factors import CategoricalVariable, evaluate
from surefit._formula.hashing import HashedText, HashedVariable
from surefit._formula.parsing import Name
from surefit._formula.terms import pieces_of
from surefit._formula.variables import variable
from surefit._types import Floats, Integers
from surefit.errors import FormulaError, SurefitError

MOST_NAMED_LEVELS = 1_000


def first_encoder(
    table: Table,
    terms: Sequence[Sequence[Name]] | None,
    intercept: bool,
    weight: Floats | None,
    text: Mapping[str, dict[str, Any]],
    hashed: Collection[str] | None,
    n_buckets: int,
) -> Encoder:
    """`hashed` names columns; by default, those with many levels."""
    named = [(Name(name, True),) for name in table.categories] if terms is None else terms
    levels = {
        name: len(values.levels)
        for name in {name for term in named for name in term}
        if isinstance(values := evaluate(name, table).values, Categories)
    }
    chosen = {name for name, count in levels.items() if count > MOST_NAMED_LEVELS}
    if hashed is not None:
        chosen = {name for name in levels if {*variable(*name).columns} & {*hashed}}
        if missed := {*hashed} - {c for name in chosen for c in variable(*name).columns}:
            raise SurefitError(
                f"hashed= names {min(missed)!r}, which is not a factor of the model. For numbers "
                "that are labels, use C() in a formula."
            )
    chosen |= {Name(name, True) for name in text}
    apart = [term for term in named if chosen.intersection(term)]
    rest: Any = terms and [term for term in terms if not chosen.intersection(term)]
    if terms is None and apart:
        kept = {n: column for n, column in table.columns.items() if Name(n, True) not in chosen}
        table = Table.of_columns(table.n_rows, kept)
    encoder, _ = learn_encoder(
        table, rest, intercept=intercept, full_rank=False, weight=weight, importance=weight
    )
    if not apart:
        return encoder
    block = Product((len(encoder.variables),), (False,))
    variables = (*encoder.variables, _hashed(apart, text, n_buckets))
    return replace(encoder, variables=variables, terms=(*encoder.terms, block))


def _hashed(
    terms: list[Sequence[Name]], text: Mapping[str, dict[str, Any]], n_buckets: int
) -> HashedVariable:
    products = []
    for term in terms:
        label = ":".join(name.label for name in term)
        if any(variable(*name).wrapper in ("s", "poly") for name in term):
            raise FormulaError(f"The term {label!r} crosses a hashed factor with a basis.")
        if not any(name.label in text for name in term):
            products.append(tuple((name.label, name.is_column) for name in term))
        elif len(term) > 1:
            raise FormulaError(f"The term {label!r} crosses a text column, which must stand alone.")
    texts = []
    for name, given in text.items():
        if given["min_df"] > 1:
            raise SurefitError("partial_fit hashes words without counting them: drop min_df.")
        options = {key: given[key] for key in ("analyzer", "lowercase", "stop_words")}
        options["ngram_range"] = tuple(map(int, given["ngram_range"]))
        options["norm"] = "l2" if given["weighting"] == "tfidf" else None
        texts.append(HashedText(name, options))
    return HashedVariable(n_buckets, tuple(products), tuple(texts))


def with_levels_of(table: Table, encoder: Encoder, weight: Floats | None, share: float) -> Encoder:
    """New levels follow the old ones. `share` is the table's part of all rows so far."""
    variables = list(encoder.variables)
    for v, own in enumerate(variables):
        if not isinstance(own, CategoricalVariable):
            continue
        column = evaluate(Name(own.label, own.is_column), table).values
        if isinstance(column, Categories) and _are_alike(own, column):
            shares = dict(zip(own.levels, own.shares * (1 - share), strict=True))
            totals = column.totals(weight)
            for level, added in zip(column.levels, totals * (share / totals.sum()), strict=True):
                shares[level] = shares.get(level, 0.0) + added
            variables[v] = replace(own, levels=tuple(shares), shares=np.array([*shares.values()]))
    return replace(encoder, variables=tuple(variables))


def _are_alike(own: CategoricalVariable, column: Categories) -> bool:
    """Text that follows numbers, or the reverse, is left for encoding to refuse."""
    old, new = ({isinstance(v, str) for v in x.levels if v is not None} for x in (own, column))
    return not (old and new and old.isdisjoint(new))


def columns_kept(old: Encoder, new: Encoder) -> Integers:
    """Where each of `old`'s columns is among those of `new`, which has more levels."""
    columns = [np.arange(int(old.intercept))]
    for term, where in pieces_of(new):
        found = np.arange(where.start, where.stop)
        if not isinstance(term, Run) and old.term_width(term) < len(found):
            before, after = ([*map(len, own._axis_names(term))][::-1] for own in (old, new))
            found = found.reshape(after)[tuple(map(slice, before))].ravel()
        columns.append(found)
    return np.concatenate(columns)
