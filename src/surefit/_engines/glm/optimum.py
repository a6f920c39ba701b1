"""Where a fit ended, in the solver's own well-conditioned basis. All inference starts here."""

from collections.abc import Callable
from dataclasses import dataclass

from surefit._design.design import Design
from surefit._engines.glm.objective import Objective
from surefit._linalg.cholesky import InverseRoot
from surefit._types import Floats


@dataclass(slots=True)
class Optimum:
    objective: Objective  # with separated cells set aside
    coef: Floats
    root: InverseRoot | None  # of the expected information, if that was formed
    # Takes coefficients, along the last axis, from this basis to the user's columns.
    to_user: Callable[[Floats], Floats]

    @property
    def design(self) -> Design:
        return self.objective.design

    @property
    def inverse_root(self) -> InverseRoot:
        assert self.root is not None
        return self.root

    def rows_to_user(self, rows: Floats) -> Floats:
        """`to_user` for vectors that hold the coefficients of all coupled outputs, end to end."""
        if rows.shape[1] == self.objective.design.n_columns:
            return self.to_user(rows)
        return self.to_user(rows.reshape(len(rows), -1, self.design.n_columns)).reshape(
            len(rows), -1
        )

    def then(self, outer: Callable[[Floats], Floats]) -> "Optimum":
        """For a fit whose own user's columns were a basis for another design."""
        return Optimum(self.objective, self.coef, self.root, lambda coef: outer(self.to_user(coef)))
