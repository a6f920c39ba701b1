"""Whether two samples fall into the same cells alike."""

import numpy as np
import scipy.special

from surefit._types import Floats


def homogeneity(old: Floats, new: Floats) -> Floats:
    """The p-value of the likelihood-ratio test, for each (column, cell) pair of counts."""
    both = old + new
    share = old.sum(axis=1, keepdims=True) / both.sum(axis=1, keepdims=True)
    terms = scipy.special.rel_entr(old, both * share)
    terms += scipy.special.rel_entr(new, both * (1 - share))
    df = np.maximum(np.count_nonzero(both, axis=1) - 1, 1)
    return np.asarray(scipy.special.chdtrc(df, 2 * np.maximum(terms.sum(axis=1), 0)))


def stability_index(old: Floats, new: Floats) -> Floats:
    """The population stability index, less what chance would give it."""
    is_used = old + new > 0
    sizes = old.sum(axis=1), new.sum(axis=1)
    # A cell that one sample lacks gets half a row of the smaller sample, in both.
    least = 0.5 / np.minimum(*sizes)[:, None]
    p, q = (counts / size[:, None] + least for counts, size in zip((old, new), sizes, strict=True))
    chance = (is_used.sum(axis=1) - 1) * (1 / sizes[0] + 1 / sizes[1])
    return np.asarray(((p - q) * np.log(p / q)).sum(axis=1) - chance)
