"""The flat arrays that hold any number of trees, and the features that they split."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from surefit._data.numbers import Numbers
from surefit._saved import record
from surefit._types import Array, Floats, Integers, Mask

LEAF = -1  # in `feature`
NUMERIC = -1  # in `level_start`


class Features(NamedTuple):
    """Rows as trees see them. A null number is NaN.

    A categorical feature holds codes below its `n_levels`. In new rows, that code is a null.
    """

    numbers: Numbers  # no columns, if `sparse` holds them
    sparse: Any  # canonical CSR, or None
    n_levels: Integers  # int32, for each feature; 0 if it is numeric


@record
class Trees:
    """A row's outputs are `baseline` plus, tree by tree, the `value` of the leaf that it reaches.

    Each tree's nodes are adjacent, with the root first and each parent before its children.
    """

    # For each tree, in int32.
    sizes: Integers  # its number of nodes
    outputs: Integers  # the first output that its values add to
    # For each node. Integers are int32.
    feature: Integers
    left: Integers  # the left child, counted from the root; the right child follows it
    threshold: Floats  # a number up to this goes left
    null_left: Mask
    level_start: Integers  # where its part of `level_bits` starts
    value: Floats  # (node, output of the tree); read at leaves only
    cover: Floats  # the training weight that reached it
    gain: Floats  # the fall in the training objective that its split brought
    # Shared.
    level_bits: Integers  # uint8; a level goes left if bit `code % 8` of byte `code // 8` is set
    n_levels: Integers  # as in `Features`
    baseline: Floats
    # If leaves share values: each node's row of `value`, in int32. A split then has no value.
    value_rows: Integers | None = None

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def roots(self) -> Integers:
        return np.cumsum(self.sizes, dtype=np.int64) - self.sizes

    def left_children(self) -> Integers:
        """As `left`, but counted from the first tree's root."""
        return np.repeat(self.roots, self.sizes) + self.left

    def rows_of_values(self) -> Integers:
        rows = self.value_rows
        return np.arange(len(self.left), dtype=np.int32) if rows is None else rows

    def levels_going_left(self, node: int) -> Mask:
        bits: Any = self.level_bits[self.level_start[node] :]
        count = int(self.n_levels[self.feature[node]])
        return np.unpackbits(bits, count=count, bitorder="little").view(bool)

    def is_valid(self) -> bool:
        return self._has_right_shapes() and self._points_within_itself()

    def _has_right_shapes(self) -> bool:
        if self.left.ndim != 1:
            return False
        integers = (self.feature, self.left, self.level_start, rows := self.rows_of_values())
        by_node = (*integers, self.threshold, self.null_left, self.cover, self.gain)
        whole = (*integers, self.sizes, self.outputs, self.n_levels)
        return (
            all(array.dtype == np.int32 and array.ndim == 1 for array in whole)
            and self.null_left.dtype == bool
            and self.level_bits.dtype == np.uint8
            and (self.value.ndim, self.level_bits.ndim, self.baseline.ndim) == (2, 1, 1)
            and self.value.shape[1] > 0
            and all(array.shape == self.left.shape for array in by_node)
            and self.outputs.shape == self.sizes.shape
            and bool((self.sizes > 0).all() and (self.n_levels >= 0).all())
            and self.sizes.sum(dtype=np.int64) == len(self.left)
            and (self.value_rows is not None or len(self.value) == len(self.left))
            and rows.min(initial=0) >= 0
            and rows.max(initial=-1) < len(self.value)
            and bool((self.outputs >= 0).all())
            and int(self.outputs.max(initial=0)) + self.value.shape[1] <= len(self.baseline)
        )

    def _points_within_itself(self) -> bool:
        """Whether every walk stays in bounds, and every node but a root has one parent."""
        (splits,) = np.nonzero(self.feature != LEAF)
        feature, left = self.feature[splits], self.left_children()[splits]
        ends = np.repeat(self.roots + self.sizes, self.sizes)[splits]
        if ((feature < 0) | (feature >= len(self.n_levels))).any():
            return False
        if ((left <= splits) | (left + 1 >= ends)).any():
            return False
        n_levels, start = self.n_levels[feature].astype(np.int64), self.level_start[splits]
        has_bits = (start >= 0) & (start + (n_levels + 7) // 8 <= len(self.level_bits))
        has_threshold = (start == NUMERIC) & ~np.isnan(self.threshold[splits])
        reached = np.bincount(
            np.concatenate([self.roots, left, left + 1]), minlength=len(self.left)
        )
        return bool(np.where(n_levels > 0, has_bits, has_threshold).all() and (reached == 1).all())


class Joiner:
    """Gathers trees that split the same features, without holding two copies of them.

    With `common` values, each part's `value_rows` count those first, and then its own.
    """

    def __init__(self, n_parts: int, common: Floats | None = None) -> None:
        self._n_added, self._n_parts = 0, n_parts
        self._arrays: dict[str, Any] = {}
        self._used = dict.fromkeys(_JOINED, 0)
        self._n_common = 0 if common is None else len(common)
        if common is not None:
            self._arrays["value"] = common
            self._used |= {"value": len(common), "value_rows": 0}

    @property
    def n_trees(self) -> int:
        return self._used["sizes"]

    def add(self, part: Trees) -> None:
        self._n_added += 1
        self._shared: dict[str, Any] = {"n_levels": part.n_levels, "baseline": part.baseline}
        n_bytes, n_values = self._used["level_bits"], self._used["value"] - self._n_common
        for name in self._used:
            values = getattr(part, name)
            if name == "level_start" and n_bytes:
                if n_bytes + len(part.level_bits) >= 2**31:
                    raise MemoryError("The trees' categorical splits need more than 2 GB.")
                values = np.where(values == NUMERIC, NUMERIC, values + n_bytes)
            if name == "value_rows" and n_values:
                values = np.where(values < self._n_common, values, values + n_values)
            self._append(name, values)

    def _append(self, name: str, values: Array) -> None:
        array, used = self._arrays.get(name), self._used[name]
        end = self._used[name] = used + len(values)
        if array is None or end > len(array):
            # Room that is never written costs no memory, so the guess is generous.
            size = end * min(self._n_parts, 1000 * self._n_added) * 5 // (4 * self._n_added)
            larger = self._arrays[name] = np.empty((size, *values.shape[1:]), values.dtype)
            larger[:used] = values[:0] if array is None else array[:used]
        self._arrays[name][used:end] = values

    def joined(self) -> Trees:
        arrays = {name: self._arrays[name][:used] for name, used in self._used.items()}
        return Trees(**arrays, **self._shared)


_JOINED = [field.name for field in dataclasses.fields(Trees)[:-3]]
