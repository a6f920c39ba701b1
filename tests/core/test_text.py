"""Columns of text, against scikit-learn's vectorisers."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model, naive_bayes
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from support import close, table

import surefit as sf
from surefit.errors import SurefitError


def mail(n=200):
    rng = np.random.default_rng(0)
    spam, words = rng.random(n) < 0.4, [f"Word{k}" for k in range(40)]
    bodies = [
        " ".join([*rng.choice(words, 6), "prize" * bool(s and rng.random() < 0.7)]) for s in spam
    ]
    size, sender = rng.poisson(3 + spam), rng.choice(["ann", "bob"], n)
    return pd.DataFrame({"size": size, "body": bodies, "sender": sender, "spam": spam})


def test_counts_lie_beside_the_other_columns():
    frame = mail()
    frame.loc[3, "body"] = None
    model = sf.MultinomialNB(text="body").fit(frame, "spam")
    counts = CountVectorizer().fit_transform(frame.body.fillna("")).toarray()
    X = np.c_[frame["size"], counts, pd.get_dummies(frame.sender)].astype(float)
    close(
        model.predict_proba(frame), naive_bayes.MultinomialNB().fit(X, frame.spam).predict_proba(X)
    )
    assert model.top_terms(1).term.tolist()[1] == "body[prize]"


@pytest.mark.filterwarnings("ignore:'C' was deprecated")  # older peers have nothing else
def test_logistic_regression_on_tfidf():
    frame, options = mail(), {"ngram_range": (1, 2), "min_df": 2}
    model = sf.LogisticRegression(alpha=0.01, formula="spam ~ body", text={"body": options})
    vectoriser = TfidfVectorizer(**options).fit(frame.body)
    peer = linear_model.LogisticRegression(C=0.5, solver="newton-cholesky", tol=1e-12)
    peer.fit(vectoriser.transform(frame.body), frame.spam)
    new = ["prize for word3 and novelties", ""]
    expected = peer.predict_proba(vectoriser.transform(new))
    close(model.fit(frame).predict_proba({"body": new}), expected, 1e-6)
    assert model.coef_names_[model.coef_.argmax()] == "body[prize]"
    assert "body[prize]" in model.summary().coefficients.index


def test_weights_repeat_texts():
    frame, weight = mail(), np.random.default_rng(1).integers(0, 3, 200)
    model = sf.MultinomialNB(text={"body": "tfidf"})
    expected = model.fit(frame.loc[frame.index.repeat(weight)], "spam").predict_proba(frame)
    close(model.fit(frame, "spam", weight).predict_proba(frame), expected)


@pytest.mark.parametrize("name", ["BernoulliNB", "LogisticRegression"])
def test_a_model_file_keeps_terms_but_no_texts(name, tmp_path):
    frame = mail()
    model = getattr(sf, name)(alpha=0.1, text=["body"]).fit(frame, "spam")
    model.save(tmp_path / "model")
    assert np.array_equal(
        sf.load(tmp_path / "model").predict_proba(frame), model.predict_proba(frame)
    )
    assert b"Word" not in zipfile.ZipFile(tmp_path / "model").read("model.json")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text": "bdy"}, "Did you mean 'body'"),
        ({"text": "size"}, "holds no text"),
        ({"text": {"body": "bm25"}}, "'counts' and 'tfidf'"),
        ({"text": {"body": {"min_df": 999}}}, "no terms"),
        ({"text": "body", "formula": "~ size"}, "not among the features"),
        ({"text": "body", "formula": "~ body:size"}, "stand alone"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(SurefitError, match=message):
        sf.MultinomialNB(**options).fit(mail(), "spam")


def test_real_messages():
    messages = table("sms_spam")
    model = sf.MultinomialNB("cv", text=messages.columns.drop("label")[0]).fit(
        messages[:4000], "label"
    )
    assert model.score(messages[4000:]) > 0.98
