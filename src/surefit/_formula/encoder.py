"""The learned map from a table to the columns of a linear model."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from surefit._chunks.lazy import add_fields, add_up
from surefit._data.categories import Categories
from surefit._data.columns import Column
from surefit._data.numbers import Numbers
from surefit._data.table import Table
from surefit._design.column_product import column_product
from surefit._design.design import Design, Factor, dense_cells
from surefit._design.device import dense_design
from surefit._formula.assembly import Assembly, Encoded, Grid, Terms
from surefit._formula.coding import full_rank_pieces
from surefit._formula.factors import (
    CategoricalVariable,
    NumericVariable,
    evaluate,
    extent_of,
    learn_variable,
)
from surefit._formula.gaps import average_over_levels, is_undetermined
from surefit._formula.hashing import HashedVariable
from surefit._formula.limits import require_room
from surefit._formula.parsing import Name
from surefit._formula.text import TextVariable, learn_text
from surefit._formula.variables import variable as parsed
from surefit._runtime.messages import listed, warn
from surefit._saved import record
from surefit._types import Floats, Integers, Mask
from surefit.errors import DataError, UnseenLevelWarning

# Each encoder's last layout, and its cells: finding them costs more than predicting a few rows.
_CELLS: WeakKeyDictionary["Encoder", tuple[Any, Integers]] = WeakKeyDictionary()


@record
class Product:
    """The columns of a product of variables. Those `reduced` lack their reference level."""

    variables: tuple[int, ...]
    reduced: tuple[bool, ...]
    continues: bool = False  # the next product belongs to the same term of the formula


@record
class Run:
    """The table's numeric columns start:stop, used as they are, however many there are."""

    start: int
    stop: int


@record
class Encoder:
    intercept: bool
    plain_names: tuple[str, ...]  # the table's numeric columns, if runs use them
    variables: tuple[NumericVariable | CategoricalVariable | TextVariable | HashedVariable, ...]
    terms: tuple[Product | Run, ...]

    def is_valid(self) -> bool:
        return all(
            0 <= term.start <= term.stop <= len(self.plain_names)
            if isinstance(term, Run)
            else 0 < len(term.variables) == len(term.reduced)
            and all(0 <= v < len(self.variables) for v in term.variables)
            for term in self.terms
        )

    def columns_read(self) -> set[str]:
        """The table's columns that the variables are made from."""
        names: list[tuple[str, bool]] = []
        for v in self.variables:
            names += v.parts if isinstance(v, HashedVariable) else [(v.label, v.is_column)]
        return {column for name in names for column in parsed(*name).columns}

    def term_label(self, term: Product) -> str:
        return ":".join(self.variables[v].label for v in term.variables)

    def _axis_names(self, term: Product) -> list[list[str]]:
        pairs = zip(term.variables, term.reduced, strict=True)
        return [self.variables[v].names(reduced) for v, reduced in pairs]

    def term_width(self, term: Product | Run) -> int:
        if isinstance(term, Run):
            return term.stop - term.start
        if isinstance(first := self.variables[term.variables[0]], TextVariable):
            return len(first.terms)
        if isinstance(first, HashedVariable):
            return first.n_buckets
        return math.prod(map(len, self._axis_names(term)))

    def column_names(self) -> list[str]:
        names = ["Intercept"] if self.intercept else []
        for term in self.terms:
            if isinstance(term, Run):
                names += self.plain_names[term.start : term.stop]
            else:
                choices = itertools.product(*reversed(self._axis_names(term)))
                names += [":".join(reversed(choice)) for choice in choices]
        return names

    def has_units(self, table: Table) -> Mask:
        """Which columns are measurements, rather than indicators or entries of a sparse matrix."""
        plain = np.zeros(len(self.plain_names), bool)
        if table.sparse is None and table.kinds.count("number") == table.numbers.width:
            plain = np.ones(table.numbers.width, bool)
        elif table.sparse is None:
            plain = np.array([k != "boolean" for k in table.kinds if k != "category"], bool)
        flags = [np.zeros(int(self.intercept), bool)]
        for term in self.terms:
            if isinstance(term, Run):
                flags.append(plain[term.start : term.stop])
            else:
                variables = [self.variables[v] for v in term.variables]
                measured = any(
                    isinstance(v, NumericVariable) and not v.is_indicator for v in variables
                )
                flags.append(np.full(self.term_width(term), measured))
        return np.concatenate(flags)

    def _encode(
        self, columns: Sequence[Column], refuse_unseen: bool, texts: Mapping[str, Any] = {}
    ) -> list[Encoded]:
        """`texts` are blocks that training has already made."""
        encoded: list[Encoded] = []
        for variable, (_, values) in zip(self.variables, columns, strict=True):
            if isinstance(variable, HashedVariable):
                encoded.append(Terms(values))
            elif isinstance(variable, CategoricalVariable) and isinstance(values, Categories):
                encoded.append(variable.encode(values, refuse_unseen))
            elif isinstance(variable, NumericVariable) and not isinstance(values, Categories):
                encoded.append(variable.encode(values))
            elif isinstance(variable, TextVariable) and isinstance(values, Categories):
                known = texts.get(variable.label)
                encoded.append(Terms(variable.encode(values) if known is None else known))
            else:
                raise DataError(f"The term {variable.label!r} has changed type since training.")
        return encoded

    def encode(self, table: Table, refuse_unseen: bool) -> list[Encoded]:
        return self._encode(self._evaluate(table), refuse_unseen)

    def _evaluate(self, table: Table) -> list[Column]:
        return [
            Column("number", v.encode(table))
            if isinstance(v, HashedVariable)
            else evaluate(Name(v.label, v.is_column), table)
            for v in self.variables
        ]

    def _assemble(
        self, table: Table, encoded: Sequence[Encoded]
    ) -> tuple[Assembly, list[Grid], Integers]:
        """The blocks, each term's grid, and the cell of each column."""
        assembly = Assembly(table, keep_numbers=bool(self.plain_names))
        grids = [
            Grid(
                "dense" if table.sparse is None else "sparse", term.start, (term.stop - term.start,)
            )
            if isinstance(term, Run)
            else assembly.add_product(self.term_label(term), [encoded[v] for v in term.variables])
            for term in self.terms
        ]
        known = _CELLS.get(self)
        if known is None or known[0] != (assembly.ones_cell, grids):
            cells: list[Integers] = [np.full(int(self.intercept), assembly.ones_cell)]
            for term, grid in zip(self.terms, grids, strict=True):
                cells.append(assembly.first_cell(grid) + self._kept_cells(term, grid.shape))
            _CELLS[self] = known = (assembly.ones_cell, grids), np.concatenate(cells)
        return assembly, grids, known[1]

    def _kept_cells(self, term: Product | Run, shape: tuple[int, ...]) -> Integers:
        if isinstance(term, Run):
            return np.arange(shape[0])
        cells, stride = np.zeros(1, np.intp), 1
        for v, reduced, size in zip(term.variables, term.reduced, shape, strict=True):
            variable, kept = self.variables[v], np.arange(size)
            if isinstance(variable, CategoricalVariable):
                kept = kept[: len(variable.levels) - reduced]
                kept[variable.reference :] += reduced
            cells, stride = (stride * kept[:, None] + cells).ravel(), stride * size
        return cells

    def design(self, table: Table, encoded: Sequence[Encoded]) -> Design:
        if not self.variables and self.plain_names and table.sparse is None:
            return dense_design(table.numbers, dense_cells(table.numbers.width, self.intercept))
        assembly, _, cells = self._assemble(table, encoded)
        return assembly.design(cells)

    def predictors(
        self,
        table: Table,
        coef: Floats,
        offset: Floats | None,
        refuse_unseen: bool,
        probes: Floats | None,
    ) -> Floats:
        """`coef @ X.T + offset` for new rows. `probes` tell which of them training determines."""
        if not self.variables:
            is_dense = self.plain_names and table.sparse is None
            eta = column_product(table.numbers, coef, self.intercept) if is_dense else None
            if eta is None:
                return self.design(table, ()).matvec(coef, offset)
            return eta if offset is None else np.add(eta, offset, out=eta)
        encoded = self.encode(table, refuse_unseen)
        if probes is None or not (crossed := self._crossed_factors()):
            return self.multiply(table, encoded, coef, offset)
        stacked = np.vstack([coef, probes])
        found = self.multiply(table, encoded, stacked, None)
        eta, in_gap = found[: len(coef)], is_undetermined(found[len(coef)][None])

        def predict(rows: Integers, parts: Sequence[Encoded]) -> Floats:
            return self.multiply(Table((), (), Numbers(len(rows))), parts, stacked, None)

        for v, variable in crossed.items():
            factor = encoded[v]
            if isinstance(factor, Factor) and factor.n_levels > len(variable.levels):
                unseen = factor.codes == len(variable.levels)
                average_over_levels(
                    eta, np.flatnonzero(unseen), encoded, v, variable.shares, predict
                )
                in_gap &= ~unseen
        rows: Integers = np.flatnonzero(in_gap)
        if len(rows):
            _report_gaps(table, in_gap, [v.label for v in crossed.values()], refuse_unseen)
            for v, variable in reversed(crossed.items()):
                rows = average_over_levels(eta, rows, encoded, v, variable.shares, predict)
        return eta if offset is None else eta + offset

    def _crossed_factors(self) -> dict[int, CategoricalVariable]:
        """The factors that share a term with another factor."""
        factors = {v: f for v, f in enumerate(self.variables) if isinstance(f, CategoricalVariable)}
        groups = [factors.keys() & t.variables for t in self.terms if isinstance(t, Product)]
        return {v: f for v, f in factors.items() if any(v in g and len(g) > 1 for g in groups)}

    def multiply(
        self, table: Table, encoded: Sequence[Encoded], coef: Floats, offset: Floats | None
    ) -> Floats:
        """An unseen level gets, in each term, the average of the known levels' effects."""
        mixtures = {
            v: variable.shares
            for v, (variable, part) in enumerate(zip(self.variables, encoded, strict=True))
            if isinstance(variable, CategoricalVariable)
            and isinstance(part, Factor)
            and part.n_levels > len(variable.levels)
        }
        if not mixtures:
            return self.design(table, encoded).matvec(coef, offset)
        assembly, grids, cells = self._assemble(table, encoded)
        by_cell = np.zeros((len(coef), assembly.n_cells))
        by_cell[:, cells] = coef
        for term, grid in zip(self.terms, grids, strict=True):
            start = assembly.first_cell(grid)
            effects = by_cell[:, start : start + math.prod(grid.shape)].reshape(
                -1, *grid.shape[::-1]
            )
            for axis, v in enumerate(term.variables if isinstance(term, Product) else ()):
                if v in mixtures:
                    along = np.moveaxis(effects, -1 - axis, -1)
                    along[..., -1] = np.sum(along[..., :-1] * mixtures[v], axis=-1)
        return assembly.design(np.arange(assembly.n_cells)).matvec(by_cell, offset)

    def average_only_over(self, table: Table, rows: Mask) -> None:
        """Leave out of the average level those levels that have none of these training rows."""
        factors = [own for own in self.variables if isinstance(own, CategoricalVariable)]

        def count(table: Table, rows: Mask) -> tuple[Integers, ...]:
            parts = (part for part in self.encode(table, True) if isinstance(part, Factor))
            return tuple(np.bincount(codes[rows], minlength=size) for codes, size in parts)

        counts = add_up(count, table, rows, merge=add_fields) if factors else ()
        for variable, own in zip(factors, counts, strict=True):
            shares = variable.shares * (own > 0)
            variable.shares = shares / shares.sum() if shares.any() else variable.shares


def _report_gaps(table: Table, rows: Mask, labels: list[str], refuse: bool) -> None:
    found = f"A combination of {listed(labels)} that training did not determine is in "
    found += table.locate(rows, "row", "an empty cell")
    if refuse:
        raise DataError(f"{found}. Merge rare levels, or pass unseen='mean' to use an average.")
    warn(f"{found}. It is scored as the average of the cells beside it.", UnseenLevelWarning)


def learn_encoder(
    table: Table,
    terms: Sequence[Sequence[Name]] | None,
    *,
    intercept: bool,
    full_rank: bool,
    weight: Floats | None,
    importance: Floats | None,
    text: Mapping[str, dict[str, Any]] = {},
    learn: Callable[[Sequence[Name]], Sequence[Any]] | None = None,
) -> tuple[Encoder, Design]:
    """The encoder for a formula's `terms`, or for every column, and the training design.

    `learn` gives the variables, if they are to come from more rows than the table has.
    """
    own = () if learn else text
    texts = {name: learn_text(name, table.columns[name], weight, text[name]) for name in own}
    if terms is None and not table.categories:
        encoder = Encoder(intercept, table.names, (), (Run(0, len(table.names)),))
        return encoder, encoder.design(table, ())
    named = [[Name(name, True)] for name in table.categories] if terms is None else terms
    index = {name: v for v, name in enumerate(dict.fromkeys(itertools.chain(*named)))}
    columns = [evaluate(name, table) for name in index]
    learned = (
        texts[name.label][0]
        if name.label in texts
        else learn_variable(name, column, weight, importance)
        for name, column in zip(index, columns, strict=True)
    )
    variables = tuple(learn(list(index)) if learn else learned)
    numbered = [[index[name] for name in term] for term in named]
    extents = list(map(extent_of, variables))
    require_room([[extents[v] for v in term] for term in numbered], table.n_rows)
    if full_rank:
        categorical = {v for v, own in enumerate(variables) if isinstance(own, CategoricalVariable)}
        pieces = list(full_rank_pieces(numbered, categorical, intercept))
    else:
        pieces = [[tuple((v, False) for v in term)] for term in numbered]
    products = [
        Product(tuple(v for v, _ in piece), tuple(r for _, r in piece), piece is not term[-1])
        for term in pieces
        for piece in term
    ]
    if terms is None:
        encoder = Encoder(intercept, table.numeric_names, variables, _interleave(table, products))
    else:
        encoder = Encoder(intercept, (), variables, tuple(products))
    blocks = {name: block for name, (_, block) in texts.items()}
    return encoder, encoder.design(table, encoder._encode(columns, True, blocks))


def _interleave(table: Table, factors: list[Product]) -> tuple[Product | Run, ...]:
    """One term for each factor and for each stretch of numeric columns, in the table's order."""
    terms: list[Product | Run] = []
    remaining, start = iter(factors), 0
    for is_factor, group in itertools.groupby(table.kinds, key="category".__eq__):
        count = len(list(group))
        if is_factor:
            terms += itertools.islice(remaining, count)
        else:
            terms.append(Run(start, start + count))
            start += count
    return tuple(terms)
