"""The errors and warnings that surefit raises."""


class SurefitError(ValueError):
    """A request that has no answer. The message names the cause and the remedy."""


class DataError(SurefitError):
    """The data cannot be used as given."""


class FormulaError(SurefitError):
    """The formula is malformed or uses something unsupported."""


class ModelFileError(SurefitError):
    """A model cannot be saved, or a file is not a valid model."""


class SurefitWarning(UserWarning):
    """Base class of surefit's warnings."""


class AliasWarning(SurefitWarning):
    """Some columns add nothing to the ones before them, so they were not estimated."""


class SeparationWarning(SurefitWarning):
    """Some columns predict part of the response perfectly, so they have no finite estimate."""


class BoundaryWarning(SurefitWarning):
    """The optimum lies on the edge of what the family allows."""


class ConvergenceWarning(SurefitWarning):
    """The solver stopped before it could certify the optimum."""


class UnseenLevelWarning(SurefitWarning):
    """Rows to predict hold a level that training never saw."""


class MissingValueWarning(SurefitWarning):
    """Rows to predict hold missing values, so their predictions are missing."""
