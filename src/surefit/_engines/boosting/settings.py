"""The choices that shape a boosted model."""

from dataclasses import dataclass

MOST_LEAVES = 4096


@dataclass(frozen=True)
class Settings:
    """Penalties and gains are in the user's units. Sizes count rows, or their whole weights."""

    n_rounds: int
    patience: int  # rounds without a better held-out loss
    learning_rate: float
    max_leaves: int
    max_depth: int
    least_size: float
    l1: float
    l2: float
    l2_rows: float  # a further L2 penalty, in typical rows' curvatures
    min_gain: float
    subsample: float
    is_one_sided: bool
    column_share: float
    max_bins: int
    least_encoded_levels: int  # a category with this many gets target statistics
    most_native_levels: int  # and one with more is not split by its levels
    level_penalty: float  # on a split's gain, for each level past two, in gains that chance gives
    level_smoothing: float  # in rows
    haste: float = 0.0  # each round adds this share of the first learning rate to it
    jitter: float = 0.0  # the spread of a random term in each gain, in gains that chance gives
