"""What all models that see a table through an `Embedding` share."""

from dataclasses import dataclass

import numpy as np

from surefit._base.embedding import Embedding
from surefit._base.estimator import Estimator
from surefit._base.inputs import Inputs
from surefit._data.table import Table
from surefit._engines.matrices.matrix import Matrix
from surefit._engines.matrices.projection import Projector
from surefit._formula.encoder import Encoder
from surefit._types import Array, Floats

PARAMETERS = """formula : str, optional
        Such as `"y ~ age + C(zone) + log(income)"`, with any response on the left. Without one,
        every other column is a feature. A categorical column gives an indicator for each level.
    weights : str, optional
        The column that weighs the rows.
    groups, time : str, optional
        Columns that identify and order rows. Any tuning holds out whole groups, or later times.
    missing : {"error", "impute", "drop"}, default="error"
        What to do about null numbers.
    unseen : {"mean", "error"}, default="mean"
        What to do at prediction about a level that training did not see.
    n_jobs : int, optional
        Threads; all cores by default."""


@dataclass(eq=False)
class EmbeddedFit:
    """Each kind of model adds its own fields in a subclass."""

    inputs: Inputs
    embedding: Embedding

    @property
    def encoder(self) -> Encoder:
        return self.embedding.encoder

    @property
    def width(self) -> int:
        return self.embedding.width

    def is_valid(self) -> bool:
        return self.embedding.fits(self.inputs.schema) and self.width > 0


@dataclass(eq=False, repr=False, kw_only=True)
class EmbeddedModel(Estimator):
    """Its fields, and those of its subclasses, are the constructor's parameters."""

    formula: str | None = None
    weights: str | None = None
    groups: str | None = None
    time: str | None = None
    missing: str = "error"
    unseen: str = "mean"
    n_jobs: int | None = None

    offset = exposure = None

    def _matrix(self, table: Table) -> Matrix:
        self._require_finite(table)
        fit: EmbeddedFit = self._fitted
        return fit.embedding.matrix(table, self.unseen == "error")

    def _unchecked_matrix(self, table: Table) -> Matrix:
        """For work in which a null shows, which spares a pass to look for one."""
        fit: EmbeddedFit = self._fitted
        if fit.encoder.variables:
            self._require_finite(table)
        return fit.embedding.matrix(table, self.unseen == "error")

    def _project(self, table: Table, projector: Projector) -> Floats:
        scores = projector(self._unchecked_matrix(table))
        if not np.isfinite(scores[:, :1]).all():
            self._require_finite(table)
        return scores

    @property
    def column_names_(self) -> Array:
        """The name of each column of the model's arrays: numbers, levels and terms of text."""
        return np.array(self._require_fitted().encoder.column_names(), dtype=object)
