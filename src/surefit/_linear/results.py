"""Everything that a fitted linear model holds."""

from typing import Literal

import numpy as np

from surefit._base.inputs import Inputs
from surefit._data.categories import Level
from surefit._engines.descent.state import Memory
from surefit._engines.glm.fitting import Kind, Standing
from surefit._engines.squares.evidence import Posterior
from surefit._engines.uncertainty.covariance import Factors
from surefit._formula.encoder import Encoder
from surefit._saved import record
from surefit._types import Array, Floats
from surefit.families import LINKS, Link

CovarianceType = Literal[
    "classical", "HC0", "HC1", "HC2", "HC3", "cluster", "newey_west",
    "adaptive", "iid", "nid", "kernel",
]  # fmt: skip


@record
class Certificate:
    """How close a fit came to its optimum.

    Attributes
    ----------
    converged : bool
    decrement : float
        The Newton decrement over the root of the null deviance. It has no unit, and its square
        estimates the share of the null deviance that a better fit could still remove. With an L1
        term or bounds, it is the worst miss of the KKT conditions, as a share of the penalty.
    iterations : int
    """

    converged: bool
    decrement: float
    iterations: int


@record
class Response:
    """How the response was modelled."""

    family: str
    link: str | Link
    parameter: float  # theta, Tweedie's power, or the quantile
    fixed_dispersion: bool
    names: tuple[str, ...]  # of each target
    is_table: bool  # whether y had two dimensions
    classes: tuple[Level, ...]  # the labels, if the response had any
    class_dtype: str

    def is_valid(self) -> bool:
        return self.link in LINKS and np.dtype(self.class_dtype).kind in "fiubO"

    @property
    def link_function(self) -> Link:
        return LINKS[self.link] if isinstance(self.link, str) else self.link


@record
class Statistics:
    """Each array has an entry for each target."""

    n: float  # observations: rows, or the sum of frequency weights
    rank: int
    deviance: Floats
    null_deviance: Floats
    pearson: Floats
    log_likelihood: Floats | None
    n_nuisance: int  # dispersion, theta, power or rho, if estimated
    theta_error: float  # or that of Tweedie's power

    def is_valid(self) -> bool:
        return bool(np.isfinite(self.n))


@record
class Covariance:
    type: CovarianceType
    # The classical kind has one matrix R, with a column for each coefficient: the covariance is
    # R'R times the target's dispersion. A sandwich has a `Factors.left` for each target.
    matrices: Floats
    root: Floats | None = None  # a sandwich's `Factors.right`, unless that is the identity
    own: Floats | None = None  # a `Factors.own` for each of the matrices
    cluster: tuple[str, ...] = ()  # the columns' names; empty text for a vector
    n_groups: tuple[int, ...] = ()  # the clusters of each, or Newey-West's periods
    lags: int = 0
    lone_levels: dict[str, int] | None = None  # by term: those with one row, or in one cluster

    def is_valid(self) -> bool:
        shape = self.matrices.shape
        return (
            len(shape) == 3
            and (self.root is None or self.root.shape == shape[1:])
            and (self.own is None or self.own.shape == shape[::2])
            and (self.type != "cluster" or 0 < len(self.cluster) == len(self.n_groups))
        )

    def factors(self, target: int, dispersion: float) -> Factors:
        if self.type == "classical":
            own = None if self.own is None else self.own[0] * dispersion
            return Factors(self.matrices[0] * dispersion, self.matrices[0], own)
        right = np.eye(self.matrices.shape[2]) if self.root is None else self.root
        return Factors(self.matrices[target], right, None if self.own is None else self.own[target])

    def has_shape(self, n_targets: int, order: int) -> bool:
        if self.type == "classical":
            return self.matrices.shape[::2] == (1, order)
        n_rows = order if self.root is None else len(self.root)
        return self.matrices.shape == (n_targets, n_rows, order)


@record
class Tuning:
    """A penalty, and how its strength was chosen."""

    alpha: float
    l1_ratio: float
    method: str  # "cv", "loo", "aic" or "bic"; empty if alpha was given
    alphas: Floats
    scores: Floats
    errors: Floats  # of cross-validated scores

    def is_valid(self) -> bool:
        shape = (self.alphas.size,)
        return (
            self.method in ("", "cv", "loo", "aic", "bic")
            and self.alphas.shape == self.scores.shape == shape
            and self.errors.shape in (shape, (0,))
        )


@record
class LinearFit:
    inputs: Inputs
    encoder: Encoder
    response: Response
    coef: Floats  # (output, column); a multinomial model has an output for each class
    standing: Array
    probes: Floats | None  # as in the solver's `Fit`
    kind: Kind
    statistics: Statistics
    covariance: Covariance | None
    certificate: Certificate
    method: Literal["", "firth", "gls", "ar1"] = ""
    rho: float | None = None
    is_weighted: bool = False
    tuning: Tuning | None = None
    posterior: Posterior | None = None
    descent: Memory | None = None  # after `partial_fit`

    @property
    def measure(self) -> str:
        """What the certificate's `decrement` is."""
        if self.response.family == "quantile":
            return "gap"
        return "KKT violation" if self.tuning and self.tuning.l1_ratio else "decrement"

    @property
    def free_coef(self) -> Floats:
        """As the solver has them: with several classes, the others' differences from the first."""
        return self.coef[1:] - self.coef[0] if self.response.classes[2:] else self.coef

    def is_valid(self) -> bool:
        schema, encoder, statistics = self.inputs.schema, self.encoder, self.statistics
        indicators = (
            () if schema.imputation is None else tuple(schema.imputation.indicators.values())
        )
        numeric = tuple(
            n for n, k in zip(schema.names, schema.kinds, strict=True) if k != "category"
        )
        n_targets, n_classes = len(self.response.names), len(self.response.classes)
        width = encoder.intercept + sum(map(encoder.term_width, encoder.terms))
        order = width * max(n_classes - 1, 1)
        per_target = (statistics.deviance, statistics.null_deviance, statistics.pearson)
        return (
            self.coef.shape
            == self.standing.shape
            == (n_classes if n_classes > 2 else n_targets, width)
            and bool(np.isfinite(self.coef).all() and np.isin(self.standing, list(Standing)).all())
            and (self.probes is None or self.probes.shape[1:] == (width,))
            and encoder.plain_names == (() if self.inputs.has_formula else numeric + indicators)
            and encoder.columns_read() <= {*schema.names, *indicators}
            and all(
                values is None or values.shape == (n_targets,)
                for values in (*per_target, statistics.log_likelihood)
            )
            and (self.covariance is None or self.covariance.has_shape(n_targets, order))
        )
