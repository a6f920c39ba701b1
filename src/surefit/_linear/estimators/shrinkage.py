"""Ridge, the lasso and the elastic net, and the paths of any family."""

from typing import Any

from surefit._base.inputs import Training
from surefit._base.responses import Problem, only_response
from surefit._base.roles import Arguments
from surefit._linear.estimators.glm import GLM
from surefit._linear.estimators.least_squares import LeastSquares, refuse_exposure
from surefit._linear.estimators.logistic import LogisticRegression
from surefit._linear.penalty.path import Path
from surefit._linear.penalty.penalised import Penalised, document_penalty
from surefit._runtime.messages import suggestion
from surefit.errors import SurefitError
from surefit.families import Family

_NOT_FOR_PATHS = {"alpha", "cv", "rule", "cov", "cluster", "lags", "firth"}


class _PenalisedSquares(Penalised, LeastSquares):
    cov = cluster = lags = None

    def _problem(self, training: Training) -> Problem:
        refuse_exposure(training, type(self).__name__)
        if not isinstance(self, Ridge):
            only_response(training, type(self).__name__)
        return super()._problem(training)


@document_penalty
class Ridge(_PenalisedSquares):
    """Least squares with a squared penalty, for one target or several.

    `Ridge(alpha=a, standardize=False)` is scikit-learn's with `alpha=n * a`.

    Parameters
    ----------
    positive : bool, default=False
        Allow no negative coefficient.
    {parameters}

    Examples
    --------
    >>> import surefit as sf
    >>> model = sf.Ridge(formula="body_mass_g ~ .", missing="drop").fit(sf.load_example("penguins"))
    >>> bool(model.tuning_.score.min() < 300**2)  # the squared error of rows left out
    True
    """

    def __init__(
        self,
        alpha: float | str = "cv",
        *,
        alphas: Any = None,
        cv: Any = None,
        rule: str = "min",
        penalty_factor: Any = None,
        bounds: Any = None,
        positive: bool = False,
        formula: str | None = None,
        offset: str | None = None,
        weights: str | None = None,
        groups: str | None = None,
        time: str | None = None,
        weight_type: str = "precision",
        missing: str = "error",
        unseen: str = "mean",
        standardize: bool | str = "auto",
        fit_intercept: bool = True,
        max_iter: int = 100,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@document_penalty
class Lasso(_PenalisedSquares):
    """Least squares with an absolute penalty, which sets some coefficients to zero.

    Parameters
    ----------
    positive : bool, default=False
        Allow no negative coefficient.
    {parameters}

    Examples
    --------
    >>> import surefit as sf
    >>> model = sf.Lasso(150.0, formula="body_mass_g ~ .", missing="drop")
    >>> model.fit(sf.load_example("penguins")).coef_names_[model.coef_ != 0].tolist()
    ['flipper_length_mm']
    """

    l1_ratio = 1.0

    def __init__(
        self,
        alpha: float | str = "cv",
        *,
        alphas: Any = None,
        cv: Any = None,
        rule: str = "min",
        penalty_factor: Any = None,
        bounds: Any = None,
        positive: bool = False,
        group_penalty: bool = False,
        relax: float = 0.0,
        formula: str | None = None,
        offset: str | None = None,
        weights: str | None = None,
        groups: str | None = None,
        time: str | None = None,
        weight_type: str = "precision",
        missing: str = "error",
        unseen: str = "mean",
        standardize: bool | str = "auto",
        fit_intercept: bool = True,
        max_iter: int = 100,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())


@document_penalty
class ElasticNet(_PenalisedSquares):
    """Least squares with both penalties. It keeps correlated columns together.

    As in glmnet, the squared term is divided by the response's standard deviation.

    Parameters
    ----------
    l1_ratio : float, default=0.5
    positive : bool, default=False
        Allow no negative coefficient.
    {parameters}

    Examples
    --------
    >>> import surefit as sf
    >>> penguins = sf.load_example("penguins").dropna()
    >>> sf.ElasticNet(formula="body_mass_g ~ .").fit(penguins).score(penguins) > 0.85
    True
    """

    def __init__(
        self,
        alpha: float | str = "cv",
        *,
        l1_ratio: float = 0.5,
        alphas: Any = None,
        cv: Any = None,
        rule: str = "min",
        penalty_factor: Any = None,
        bounds: Any = None,
        positive: bool = False,
        group_penalty: bool = False,
        relax: float = 0.0,
        formula: str | None = None,
        offset: str | None = None,
        weights: str | None = None,
        groups: str | None = None,
        time: str | None = None,
        weight_type: str = "precision",
        missing: str = "error",
        unseen: str = "mean",
        standardize: bool | str = "auto",
        fit_intercept: bool = True,
        max_iter: int = 100,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())


def regularization_path(
    X: Any,
    y: Any = None,
    family: str | Family = "gaussian",
    *,
    alphas: Any = None,
    l1_ratio: float = 1.0,
    alpha_min_ratio: float | None = None,
    tol: float | None = None,
    sample_weight: Any = None,
    exposure: Any = None,
    offset: Any = None,
    **options: Any,
) -> Path:
    """The coefficients of a penalised model at many alphas, for little more than the cost of one.

    Parameters
    ----------
    X, y
        As for any model's `fit`.
    family : str or surefit.families.Family, default="gaussian"
        Any of `GLM`'s, or "multinomial".
    alphas : int or list of float, default=100
        A count gives a geometric grid, down from the least alpha that leaves nothing.
    l1_ratio : float, default=1
    alpha_min_ratio : float, optional
        The grid's last alpha over its first: 0.01 with more columns than rows, else 0.0001.
    tol : float, optional
        The largest of the path's `violations` to accept.
    sample_weight, exposure, offset : array, optional
        Exposure and offset may be the names of columns.
    **options
        Other parameters of `GLM`, such as `formula`, `standardize`, `penalty_factor`, `bounds`,
        `group_penalty` and `relax`; and `positive`.

    Returns
    -------
    Path
        With `.alphas`, `.coefs` (a row for each alpha), `.intercepts` and `.names`.

    Examples
    --------
    >>> import surefit as sf
    >>> path = sf.regularization_path(sf.load_example("penguins").dropna(), "body_mass_g")
    >>> path.names[path.coefs[5] != 0].tolist()
    ['flipper_length_mm']
    """
    roles = {"exposure": exposure, "offset": offset}
    options |= {role: roles.pop(role) for role in list(roles) if isinstance(roles[role], str)}
    model = LogisticRegression() if family == "multinomial" else GLM(family)
    model.positive = options.pop("positive", False)
    known = [name for name in model.get_params() if name not in _NOT_FOR_PATHS]
    for name in options:
        if name == "alpha":
            raise SurefitError("A path takes alphas=. What glmnet calls alpha is l1_ratio=.")
        if name not in known:
            raise SurefitError(f"A path has no option {name}=. {suggestion(name, known)}")
    model.set_params(alpha=1.0, alphas=alphas, l1_ratio=l1_ratio, **options)
    return model._path_of(Arguments(X, y, sample_weight, **roles), alpha_min_ratio, tol)
