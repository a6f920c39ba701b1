"""Least squares."""

from typing import Any

import numpy as np

from surefit._base.inputs import Training
from surefit._base.one_pass import Lesson
from surefit._base.responses import Problem, family_problem, numeric_response
from surefit._base.sample import Sample
from surefit._linear.one_pass import OnePassRegressor
from surefit._linear.parameters import document_parameters
from surefit._linear.regressor import LinearRegressor
from surefit._linear.results import Response
from surefit._types import Floats
from surefit.errors import DataError
from surefit.families import FAMILIES, Family


def refuse_exposure(training: Training, model: str) -> None:
    if training.sample.exposure is not None:
        raise DataError(f"{model} takes no exposure. Model the response divided by it.")


class LeastSquares(LinearRegressor):
    """Models of a plain number, whose solvers start from ordinary least squares."""

    def _scored_responses(self, sample: Sample) -> tuple[Family, Floats]:
        advice = "For classes, use LogisticRegression."
        targets = [numeric_response(response, advice) for response in sample.responses]
        if not targets:
            raise DataError("y has no columns.")
        return FAMILIES["gaussian"], targets[0][None] if len(targets) == 1 else np.stack(targets)

    def _problem(self, training: Training) -> Problem:
        family, y = self._scored_responses(training.sample)
        return family_problem(training.sample, family, y, training.intercept)


@document_parameters
class LinearRegression(OnePassRegressor, LeastSquares):
    """Least squares, for one target or several.

    With more columns than rows, it gives the solution of minimum norm.

    Parameters
    ----------
    {parameters}

    Examples
    --------
    >>> import surefit as sf
    >>> model = sf.LinearRegression(formula="foodexp ~ income").fit(sf.load_example("engel"))
    >>> model.summary(cov="HC0").coefficients[["estimate", "std_error"]].round(3)
               estimate  std_error
    term
    Intercept   147.475     46.449
    income        0.485      0.052
    """

    def _chunk_problem(self, lesson: Lesson, known: Response | None, classes: Any) -> Problem:
        family, y = self._scored_responses(lesson.sample)
        return family_problem(lesson.sample, family, y, lesson.encoder.intercept)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
