"""The models worth trying on a table of this shape, the simplest first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import surefit
from surefit._auto.columns import Layout
from surefit._auto.folds import SMALL, n_outputs
from surefit._auto.terms import Pair, Terms
from surefit._checks.remedies import quoted
from surefit._data.columns import as_categories
from surefit._decisions.rows import Rows

BASELINE, ADDITIVE, BOOSTING = "baseline", "additive", "boosting"

_MOST_KERNEL_ROWS = 5_000
_MOST_CURVED_COLUMNS = 150
_ROWS_A_CURVE = 10  # of many classes, each has its own curves
_MOST_BOOSTED_SPARSE_COLUMNS = 20_000
_RARE, _MOST_SHRUNK_ROWS = 0.1, 50_000
_MOST_CHARACTERS = 3_000_000
# On a short, wide table boosting seldom wins, and tuning itself would take most of the time.
_QUICK_BOOSTING = {"n_estimators": 100, "max_leaves": 4, "max_features": 0.2, "subsample": 0.7}
_WORDS = {"ngram_range": (1, 1)}
_PIECES = {"analyzer": "char_wb", "ngram_range": (2, 4), "min_df": 2}


@dataclass
class Brief:
    """Everything about a problem that is settled before any model is fitted."""

    layout: Layout
    n_classes: int  # 0 for a regression
    family: str
    power: float | None
    roles: dict[str, str]  # weights, exposure and offset, where they are columns
    formula: str | None  # the user's
    has_trend: bool
    is_sparse: bool
    seed: int


@dataclass(frozen=True)
class Candidate:
    name: str
    description: str
    is_readable: bool
    build: Callable[[Rows, Sequence[Pair]], Any]  # from its training rows, and boosting's pairs
    trend: Any = None


class _Workshop:
    """Makes unfitted models that carry the problem's roles."""

    def __init__(self, brief: Brief) -> None:
        self.brief, layout = brief, brief.layout
        self._left = (brief.formula or "").rpartition("~")[0]
        self.is_plain = not (layout.codes or layout.dates or layout.text or brief.has_trend)

    def formula(self, terms: Sequence[str]) -> str:
        return f"{self._left}~ {' + '.join(terms) or 1}"

    def _written(self, rows: Rows, write: Callable[[Terms], list[str]]) -> str | None:
        """None stands for all columns, and spares a wide table the parser."""
        if self.brief.formula is not None or self.is_plain:
            return self.brief.formula
        return self.formula(write(Terms(self.brief.layout, rows.given.X, self.brief.has_trend)))

    def _equip(self, model: Any, **options: Any) -> Any:
        brief, takes = self.brief, model.get_params()
        shared = {"family": brief.family, "power": brief.power, "random_state": brief.seed}
        shared |= {"groups": brief.layout.groups, "time": brief.layout.time}
        if takes["missing"] == "error" and not brief.is_sparse:
            shared["missing"] = "impute"
        shared = {name: value for name, value in shared.items() if name in takes}
        return model.set_params(**shared, **brief.roles, **options)

    def glm(self, formula: str | None, **options: Any) -> Any:
        model = surefit.LogisticRegression() if self.brief.n_classes else surefit.GLM()
        return self._equip(model, formula=formula, **options)

    def _text(self, options: dict[str, Any]) -> Any:
        return dict.fromkeys(self.brief.layout.text, options) or None

    def linear(self, rows: Rows, l1_ratio: float = 0.0, text: dict[str, Any] = _WORDS) -> Any:
        formula = self._written(rows, Terms.straight)
        return self.glm(formula, alpha="cv", l1_ratio=l1_ratio, text=self._text(text))

    def additive(self, rows: Rows, pairs: Sequence[Pair]) -> Any:
        brief = self.brief
        terms = Terms(brief.layout, rows.given.X, brief.has_trend)
        formula = self.formula(terms.curved(pairs, brief.n_classes if brief.n_classes > 2 else 1))
        return self.glm(formula, alpha="cv", text=self._text(_WORDS))

    def naive_bayes(self) -> Any:
        formula = self.formula(list(map(quoted, self.brief.layout.text)))
        return self._equip(surefit.MultinomialNB(), formula=formula, text=self._text(_WORDS))

    def boosting(self, rows: Rows, **options: Any) -> Any:
        kind = "Classifier" if self.brief.n_classes else "Regressor"
        model = getattr(surefit, f"GradientBoosting{kind}")()
        is_wide = len(self.brief.layout.features) > max(len(rows), _MOST_CURVED_COLUMNS)
        if is_wide and len(rows) < SMALL:  # the judge corrects its total, so it need not warn
            options |= _QUICK_BOOSTING | ({} if self.brief.n_classes else {"balance": False})
        return self._equip(model, formula=self._written(rows, Terms.for_trees), **options)

    def kernel(self, rows: Rows) -> Any:
        model = surefit.SVC(probability=True) if self.brief.n_classes else surefit.KernelRidge()
        return self._equip(model, formula=self._written(rows, Terms.straight))


def _text_candidates(shop: _Workshop, rows: Rows) -> list[Candidate]:
    brief, found = shop.brief, []
    if brief.n_classes:
        said = "naive Bayes on word counts"
        found.append(Candidate("naive_bayes", said, False, lambda *_: shop.naive_bayes()))
    texts = (as_categories(rows.training.column(name)).levels for name in brief.layout.text)
    if sum(len(str(text)) for levels in texts for text in levels) <= _MOST_CHARACTERS:
        said = "a penalised linear model on the TF-IDF of runs of characters"
        found.append(
            Candidate("characters", said, False, lambda own, _: shop.linear(own, text=_PIECES))
        )
    return found


def _boosted(shop: _Workshop, rows: Rows) -> list[Candidate]:
    brief = shop.brief

    def build(own: Rows, pairs: Sequence[Pair]) -> Any:
        return shop.boosting(own)

    found = [Candidate(BOOSTING, "gradient boosting", False, build)]
    is_rare = brief.n_classes == 2 and np.bincount(rows.y).min() < _RARE * len(rows)
    if is_rare and len(rows) <= _MOST_SHRUNK_ROWS:  # leaves hold few events, so they are noisy
        said = "gradient boosting with shrunken leaves"
        found.append(
            Candidate("shrunk", said, False, lambda own, _: shop.boosting(own, l2_regularization=3))
        )
    is_unbounded = not brief.n_classes and brief.family != "binomial"
    if brief.has_trend and brief.layout.time and is_unbounded and rows.offset is None:
        trend = shop.glm(shop.formula([quoted(brief.layout.time)]))
        said = "gradient boosting around a straight trend"
        found.append(Candidate("detrended", said, False, build, trend))
    return found


def candidates_for(brief: Brief, rows: Rows) -> list[Candidate]:
    shop, layout = _Workshop(brief), brief.layout
    n_columns = len(layout.features) - len(layout.text) + brief.has_trend + len(layout.dates)
    is_small, is_wide = len(rows) < SMALL, n_columns > len(rows)
    linear = "a penalised linear model" + " on TF-IDF" * bool(layout.text)
    found = [
        Candidate(BASELINE, "a constant", False, lambda *_: shop.glm(shop.formula([]))),
        Candidate("linear", linear, True, lambda own, _: shop.linear(own)),
    ]
    if n_columns > 3 and (is_small or n_columns > min(len(rows) / 20, _MOST_CURVED_COLUMNS)):
        said = "a linear model on the columns that an elastic net keeps"
        found.append(Candidate("sparse", said, True, lambda own, _: shop.linear(own, 0.9)))
    may_curve = brief.formula is None and not brief.is_sparse
    most_curved = min(len(rows) / _ROWS_A_CURVE / n_outputs(rows), _MOST_CURVED_COLUMNS)
    if may_curve and 0 < n_columns <= most_curved:
        said = "a penalised GLM with splines and interactions"
        found.append(Candidate(ADDITIVE, said, True, shop.additive))
    if layout.text:
        found += _text_candidates(shop, rows)
    elif (is_small or is_wide) and len(rows) <= _MOST_KERNEL_ROWS:
        is_unscaled = rows.exposure is None and rows.offset is None
        if is_unscaled and (brief.n_classes or brief.family == "gaussian"):
            said = "a support vector machine" if brief.n_classes else "kernel ridge regression"
            found.append(Candidate("kernel", said, False, lambda own, _: shop.kernel(own)))
    can_boost = n_columns <= _MOST_BOOSTED_SPARSE_COLUMNS or not brief.is_sparse
    if n_columns and can_boost:
        found += _boosted(shop, rows)
    return found
