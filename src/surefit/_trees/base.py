"""What trees, forests and boosted models share: input, prediction and explanations."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin

from surefit._base.chunked.scores import averaging_chunks
from surefit._base.classifier import Classifier
from surefit._base.docstrings import documenting
from surefit._base.estimator import Estimator
from surefit._base.inputs import Inputs, NewRows, Training
from surefit._base.prepared import prepared
from surefit._base.roles import Arguments
from surefit._base.scores import accuracy
from surefit._data.categories import Level
from surefit._data.table import Table
from surefit._engines.trees.layout import Features, Trees
from surefit._engines.trees.predictor import Predictor
from surefit._runtime.messages import require_count
from surefit._runtime.threads import Jobs
from surefit._saved import record
from surefit._trees import explaining
from surefit._trees.features import FeatureMap
from surefit._trees.single_row import RowReader
from surefit._types import Array, Floats, Integers
from surefit.errors import DataError, SurefitError

document_parameters = documenting(
    """formula : str, optional
        Such as `"y ~ age + C(zone) + I(debt / income)"`. Each variable in it is a feature. Without
        one, every other column is.
    weights : str, optional
        The column that weighs the rows.
    groups, time : str, optional
        Columns that identify and order rows. They are never implicit features.
    missing : {"route", "drop", "error"}, default="route"
        "route" lets each split learn where null numbers go. "drop" removes rows with any null.
    unseen : {"missing", "error"}, default="missing"
        What to do at prediction about a level that training did not see.
    random_state : int, RandomState or None, default=0
    n_jobs : int, optional
        Threads; all cores by default. The result does not depend on it."""
)


@record
class TreeFit:
    """Each kind of model adds its own fields in a subclass."""

    inputs: Inputs
    features: FeatureMap
    trees: Trees
    classes: tuple[Level, ...]  # none for a regressor
    class_dtype: str

    @property
    def trees_a_round(self) -> int:
        return 1

    def is_valid(self) -> bool:
        return (
            np.array_equal(self.features.n_levels(), self.trees.n_levels)
            and self.features.fits(self.inputs.schema)
            and (self.inputs.has_formula or not self.features.computed)
            and len(np.array(self.classes, self.class_dtype)) == len(set(self.classes))
        )


class TreeModel(Estimator):
    random_state: Any
    offset = exposure = None  # only boosting has them

    _fitted: TreeFit
    _missing_choices = ("route", "drop", "error")
    _unseen_choices = ("missing", "error")
    _outputs_are_shares = False  # for a classifier; rather than scores such as log-odds

    def _check_loaded(self) -> None:
        n_classes = len(self._fitted.classes)
        if n_classes == 1 or isinstance(self, ClassifierMixin) != bool(n_classes):
            raise ValueError("its classes do not suit its kind of model")
        if len(self._fitted.trees.baseline) not in (
            (1, 2) if n_classes == 2 else (n_classes or 1,)
        ):
            raise ValueError("its trees have the wrong number of outputs")

    def _require_finite(self, table: Table) -> None:
        """Trees order infinities like any other value."""
        for name, values in table.non_finite_columns().items() if self.missing == "error" else ():
            nulls = np.where(np.isnan(values), np.nan, 0)
            table.require_finite(nulls, f"Column {name!r}", '. Pass missing="route" to use them.')

    def _prepared(self) -> tuple[Predictor, RowReader]:
        fit = self._require_fitted()
        found: tuple[Predictor, RowReader] = prepared(
            fit, lambda: (Predictor(fit.trees), RowReader(fit.inputs, fit.features))
        )
        return found

    @property
    def _predictor(self) -> Predictor:
        return self._prepared()[0]

    def _features(self, table: Table) -> Features:
        self._require_finite(table)
        fit = self._fitted
        return fit.features.read(table, fit.trees.n_levels, self.unseen == "error")

    def _totals(self, given: Arguments) -> tuple[NewRows, Floats]:
        """New rows, and the trees' outputs for those of them that get a prediction."""
        predictor, reader = self._prepared()
        if self.missing == "route" and (single := reader.read(given)):
            return single[0], predictor.row_totals(single[1])
        with Jobs(self.n_jobs):
            rows = self._read_new_rows(given)
            return rows, predictor.totals(self._features(rows.table))

    def _staged_totals(self, given: Arguments) -> Iterator[tuple[NewRows, Floats]]:
        """As `_totals`, after each round."""
        with Jobs(self.n_jobs):
            rows = self._read_new_rows(given)
            features = self._features(rows.table)
        fit, predictor = self._fitted, self._predictor
        totals = np.tile(fit.trees.baseline, (features.numbers.n_rows, 1))
        for first in range(0, len(fit.trees), fit.trees_a_round):
            with Jobs(self.n_jobs):
                predictor.add(features, range(first, first + fit.trees_a_round), totals)
            yield rows, totals.copy()

    def apply(self, X: Any) -> Integers:
        """(row, tree): the number of the leaf that each row reaches."""
        with Jobs(self.n_jobs):
            rows = self._read_new_rows(self._without_roles(X))
            return rows.spread(self._predictor.leaves(self._features(rows.table)), blank=-1)

    @property
    def feature_importances_(self) -> Floats:
        """Each column's share of the gain from all splits, in the order of `feature_names_in_`."""
        fit = self._require_fitted()
        return explaining.importances(fit.inputs.schema.names, fit.features, fit.trees)

    def contributions(self, X: Any) -> Any:
        """Each column's exact Shapley value (TreeSHAP) in each row's output.

        Returns
        -------
        pandas.DataFrame
            A column for each of the model's, and a last one, "(baseline)". A row adds up to the
            trees' output: the prediction or probability of a tree or forest, AdaBoost's
            `decision_function`, or boosting's score before the link, without offset or exposure.
            Of two classes, the second is explained; with more, the columns are (class, column).
            Sparse input gives a sparse matrix with the same layout.
        """
        with Jobs(self.n_jobs):
            rows, fit = self._read_new_rows(self._without_roles(X)), self._fitted
            features = self._features(rows.table)
            found = explaining.contributions(
                fit.features, fit.trees, features, [*fit.classes], rows
            )
        if isinstance(found, pd.DataFrame) and isinstance(X, pd.DataFrame):
            found.index = X.index
        return found

    def interactions(self, k: int = 5, X: Any = None) -> list[str]:
        """Up to `k` pairs of columns, strongest first, as formula terms such as `"age:zone"`.

        A pair's strength is how much of the model's output it explains beyond an additive model.
        It is judged on the training table, or on the rows `X`. A saved or pickled model needs them.
        """
        require_count("k", k, 1)
        fit = self._require_fitted()
        with Jobs(self.n_jobs):
            if X is None:
                table, weight = explaining.screened_rows(*self._training_rows())
            else:
                table = self._read_new_rows(self._without_roles(X)).table
                table, weight = explaining.screened_rows(table, None)
            gives_shares = bool(fit.classes) and self._outputs_are_shares
            return explaining.interactions(
                fit.features, self._predictor, self._features(table), weight, gives_shares, k
            )

    def _read_training(self, given: Arguments) -> Training:
        self._training_arguments = given
        return super()._read_training(given)

    def _training_rows(self) -> tuple[Table, Floats | None]:
        if self._training_arguments is None:
            raise SurefitError(
                "A saved or pickled model does not keep its training table. Pass some rows as X=."
            )
        training = copy.copy(self)._read_training(self._training_arguments)
        if not self._fitted.inputs.describes_same_data(training.inputs):
            raise DataError("The training table has changed since the fit. Pass some rows as X=.")
        return training.sample.table, training.sample.weight

    def _without_roles(self, X: Any) -> Arguments:
        """For results that no exposure or offset changes."""
        inputs: Inputs = self._require_fitted().inputs
        exposure, offset = 1 if inputs.has_exposure else None, 0 if inputs.has_offset else None
        return Arguments(X, exposure=exposure, offset=offset)


class TreeClassifier(Classifier, TreeModel):
    """Unless a subclass says otherwise, the trees' outputs are the classes' probabilities."""

    def _check_loaded(self) -> None:
        super()._check_loaded()
        TreeModel._check_loaded(self)

    def _probabilities(self, totals: Floats) -> Floats:
        return totals

    def _best_class(self, totals: Floats) -> Integers:
        if self._outputs_are_shares:
            return self._decide(self._probabilities(totals), are_shares=True)
        return self._decide(totals)

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each of `classes_`."""
        rows, totals = self._totals(Arguments(X))
        return rows.spread(self._probabilities(totals))

    def predict_log_proba(self, X: Any) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> Array:
        """The most probable class of each row, after any `class_weight`."""
        rows, totals = self._totals(Arguments(X))
        return rows.spread(self.classes_[self._best_class(totals)], blank=None)

    @averaging_chunks
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy."""
        with Jobs(self.n_jobs):
            sample = self._read_scored_rows(Arguments(X, y, sample_weight))
            totals = self._predictor.totals(self._features(sample.table))
        return accuracy(sample, self._fitted.classes, self._best_class(totals))
