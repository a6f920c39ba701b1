"""From the sums of a pass, which are by slot, to vectors and matrices by column."""

from surefit._design.sweep import gram_shape
from surefit._runtime.compiling import kernel
from surefit._types import Floats, Integers


@kernel
def gather_sums(
    level_starts: Integers,
    ones: int,
    slots: Integers,
    sums: Floats,
    vectors: Floats,
    grams: Floats,
    totals: Floats,
) -> None:
    """Unpack what `sweep` gave, by column rather than slot, with whole symmetric matrices."""
    n_slots, width = gram_shape(level_starts)
    for k in range(len(vectors)):
        for i in range(len(slots)):
            vectors[k, i] = sums[k * n_slots + slots[i]]
    for k in range(len(grams)):
        gram = sums[(len(vectors) + k * width) * n_slots :]
        for i in range(len(slots)):
            for j in range(i + 1):
                later, earlier = max(slots[i], slots[j]), min(slots[i], slots[j])
                if later == earlier >= level_starts[0]:
                    earlier = ones
                value = gram[later * width + earlier] if earlier < width else 0.0
                grams[k, i, j] = grams[k, j, i] = value
    for k in range(len(totals)):
        totals[k] = sums[len(sums) - len(totals) + k]


@kernel
def gather_border(gram: Floats, columns: Integers, rows: Integers, border: Floats) -> None:
    """Copy what is not zero in a lower triangle by slot, as `border[rows[a], columns[b]]`.

    Slots are left out where those hold -1. A level's square is left to the caller.
    """
    for later in range(len(gram)):
        for earlier in range(min(later + 1, gram.shape[1])):
            if gram[later, earlier] != 0:
                for a, b in ((later, earlier), (earlier, later)):
                    if rows[a] >= 0 and columns[b] >= 0:
                        border[rows[a], columns[b]] = gram[later, earlier]
