"""A column of text as a sparse block: each term's count, or its TF-IDF."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import scipy.sparse

from surefit._data.categories import Categories
from surefit._data.columns import Column
from surefit._runtime.messages import require_choice, require_count
from surefit._saved import record
from surefit._types import Array, Floats, Integers
from surefit.errors import DataError, SurefitError

_DEFAULTS: dict[str, Any] = {
    "analyzer": "word", "ngram_range": (1, 1), "lowercase": True, "stop_words": None, "min_df": 1,
}  # fmt: skip
_LONGEST_NGRAM = 12


@record
class TextVariable:
    label: str
    is_column: bool
    terms: tuple[str, ...]
    idf: Floats | None  # None for counts
    analyzer: Literal["word", "char", "char_wb"]
    ngram_range: tuple[int, int]
    lowercase: bool
    stop_words: Literal["english"] | None

    def is_valid(self) -> bool:
        return (
            0 < len(self.terms) == len(set(self.terms))
            and (self.idf is None or self.idf.shape == (len(self.terms),))
            and (self.idf is None or bool(np.isfinite(self.idf).all()))
            and 1 <= self.ngram_range[0] <= self.ngram_range[1] <= _LONGEST_NGRAM
        )

    def names(self, reduced: bool) -> list[str]:
        return [f"{self.label}[{term}]" for term in self.terms]

    def _vectoriser(self) -> Any:
        from sklearn.feature_extraction.text import CountVectorizer

        return CountVectorizer(
            analyzer=self.analyzer, ngram_range=self.ngram_range, lowercase=self.lowercase,
            stop_words=self.stop_words, vocabulary=self.terms or None, dtype=np.float64,
        )  # fmt: skip

    def encode(self, column: Categories) -> Any:
        """A CSR array. A null is an empty text, and terms that training did not see are ignored."""
        return self._weigh(self._vectoriser().transform(_texts(column)))[column.codes]

    def _weigh(self, counts: Any) -> Any:
        from sklearn.preprocessing import normalize

        counts = scipy.sparse.csr_array(counts)
        counts.sort_indices()
        if self.idf is None:
            return counts
        counts.data *= self.idf[counts.indices]
        return normalize(counts, copy=False)


def _texts(column: Categories) -> list[str]:
    return ["" if level is None else str(level) for level in column.levels]


def text_settings(text: Any, weighting: str) -> dict[str, dict[str, Any]]:
    """Each column's options, from any form of `text=`. `weighting` is the model's default."""
    if text is None:
        return {}
    if isinstance(text, str | list | tuple):
        text = dict.fromkeys([text] if isinstance(text, str) else map(str, text), weighting)
    if not isinstance(text, Mapping):
        raise SurefitError(f"text={text!r} must name a column or several, or map them to options.")
    settings = {}
    for name, given in text.items():
        given = dict(given) if isinstance(given, Mapping) else {"weighting": given}
        options = {"weighting": weighting, **_DEFAULTS}
        for option in given:
            require_choice("text option", option, list(options))
        settings[name] = options = options | given
        require_choice("weighting", options["weighting"], ("counts", "tfidf"))
        require_choice("analyzer", options["analyzer"], ("word", "char", "char_wb"))
        require_choice("stop_words", options["stop_words"], (None, "english"))
        require_count("min_df", options["min_df"], 1)
        if np.shape(lengths := options["ngram_range"]) != (2,):
            raise SurefitError(f"ngram_range={lengths!r} must be a pair, such as (1, 2).")
        require_count("ngram_range[0]", lengths[0], 1, _LONGEST_NGRAM)
        require_count("ngram_range[1]", lengths[1], lengths[0], _LONGEST_NGRAM)
    return settings


def _unlearned(name: str, options: dict[str, Any]) -> TextVariable:
    shortest, longest = map(int, options["ngram_range"])
    return TextVariable(
        name, True, (), None, options["analyzer"], (shortest, longest),
        bool(options["lowercase"]), options["stop_words"],
    )  # fmt: skip


def _split(
    texts: Categories, weight: Floats | None, options: dict[str, Any]
) -> tuple[Any, Array, Floats]:
    """Each distinct text's counts, the sorted terms, and the weight of the rows that have each."""
    vectoriser = _unlearned("", options)._vectoriser()
    try:
        counts = vectoriser.fit_transform(_texts(texts))
    except ValueError:
        return None, np.empty(0, object), np.empty(0)
    documents = np.bincount(counts.indices, texts.totals(weight).repeat(np.diff(counts.indptr)))
    return counts, vectoriser.get_feature_names_out(), documents.astype(np.float64)


def _with_terms(
    name: str, terms: Array, documents: Floats, total: float, options: dict[str, Any]
) -> tuple[TextVariable, Integers]:
    """The variable, and which of the terms it keeps."""
    (kept,) = np.nonzero(documents >= (options["min_df"] if options["min_df"] > 1 else 0))
    if not len(kept):
        raise DataError(
            f"Column {name!r} is given as text=, but has no terms. A word needs two letters or "
            "digits; lower min_df, or use analyzer='char_wb'."
        )
    learned = _unlearned(name, options)
    learned.terms = tuple(terms[kept].tolist())
    if options["weighting"] == "tfidf":
        learned.idf = np.log((1 + total) / (1 + documents[kept])) + 1
    return learned, kept


def _require_text(name: str, column: Column) -> Categories:
    if not isinstance(column.values, Categories):
        raise DataError(f"Column {name!r} is given as text=, but holds no text.")
    return column.values


def learn_text(
    name: str, column: Column, weight: Floats | None, options: dict[str, Any]
) -> tuple[TextVariable, Any]:
    """The variable, and its training block. Each distinct text is split into terms only once."""
    texts = _require_text(name, column)
    counts, terms, documents = _split(texts, weight, options)
    learned, kept = _with_terms(name, terms, documents, texts.totals(weight).sum(), options)
    return learned, learned._weigh(counts[:, kept])[texts.codes]


def count_terms(
    texts: Categories, weight: Floats | None, options: dict[str, Any]
) -> dict[str, float]:
    """The weight of the rows that have each term. Those of disjoint rows add."""
    _, terms, documents = _split(texts, weight, options)
    return dict(zip(terms.tolist(), documents.tolist(), strict=True))


def text_from_counts(
    name: str, some: Column, counts: dict[str, float], total: float, options: dict[str, Any]
) -> TextVariable:
    """As `learn_text`, given `count_terms` of rows that weigh `total`, and `some` of them."""
    _require_text(name, some)
    terms = sorted(counts)
    documents = np.array([counts[term] for term in terms])
    return _with_terms(name, np.array(terms, object), documents, total, options)[0]
