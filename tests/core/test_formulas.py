"""Formulas: the columns and names that formulaic would give, and nothing evaluated as code."""

import itertools

import formulaic
import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import CubicSpline
from support import close, mixed_frame, quietly

import surefit as sf
from surefit._data.sources import open_table
from surefit._formula.encoder import learn_encoder
from surefit._formula.parsing import parse_formula
from surefit.errors import AliasWarning, DataError, FormulaError, UnseenLevelWarning

FRAME = mixed_frame(120).assign(
    k=lambda d: np.arange(len(d)) % 4, flag=lambda d: d.x > 0, **{"a b": lambda d: d.z**0.3}
)


def model_matrix(text, frame=FRAME, full_rank=True):
    source = open_table(frame)
    formula = parse_formula(text, source.names)
    encoder, design = learn_encoder(
        source.read_columns(formula.feature_columns), formula.terms,
        intercept=formula.intercept, full_rank=full_rank, weight=None, importance=None,
    )  # fmt: skip
    return pd.DataFrame(design.matvec(np.eye(design.n_columns)).T, columns=encoder.column_names())


def check_against_formulaic(text, full_rank=True):
    expected = formulaic.model_matrix(text, FRAME, ensure_full_rank=full_rank)
    found = model_matrix(text, full_rank=full_rank)
    assert list(found.columns) == list(expected.columns), text
    close(found, expected, 1e-9, 1e-12)


@pytest.mark.parametrize("full_rank", [True, False])
@pytest.mark.parametrize(
    "text",
    [
        "1", "x + g", "0 + g + h", "g*h - 1", "g:h", "x*g*h", "x:g", "0 + x:h + g", "g/x",
        "(x + z + g)**2", "(x + g + h)^2 - x:g", "C(k) + k:x", "C(flag) + flag:x",
        "C(g, contr.treatment('elm')):C(k)", "C(g, contr.treatment(base='oak')) * x",
        "log(z) + exp(x) + np.sqrt(z)", "I(x**2 - 1/z) + I(-x % 2) + I(x > 0)",
        "I((x > 0) & (z < 2))", "I(1 * (g == 'elm'))", "`a b` + log(`a b`):h",
        "poly(x, 3)", "g:poly(x, 2):poly(z, 2)", "poly(x, 2):g:z", "poly(x, degree=2, raw=True)",
    ],
)  # fmt: skip
def test_matches_formulaic(text, full_rank):
    check_against_formulaic(text, full_rank)


def test_random_term_sets_match_formulaic():
    rng = np.random.default_rng(0)
    terms = [
        ":".join(chosen)
        for size in (1, 2, 3)
        for chosen in itertools.permutations(["g", "h", "C(k)", "x"], size)
    ]
    for _ in range(60):
        chosen = rng.choice(terms, rng.integers(1, 5), replace=False)
        check_against_formulaic(" + ".join([rng.choice(["0", "1"]), *chosen]))


@pytest.mark.parametrize("option", ["ref='elm'", "reference='elm'", "Treatment('elm')", "'elm'"])
def test_ways_to_choose_a_reference(option):
    names = model_matrix(f"C(g, {option})").columns[1:]
    assert [name.rpartition("[")[2] for name in names] == ["T.ash]", "T.oak]"]


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(z^2 + 1)", FRAME.z**2 + 1),
        ("I((x + z)^2)", (FRAME.x + FRAME.z) ** 2),
        ("I(z^(1/3))", FRAME.z ** (1 / 3)),
        ("I(1.5 < z <= 2)", (FRAME.z > 1.5) & (FRAME.z <= 2)),
        ("I(g != 'a^b')", np.ones(len(FRAME))),
        ("I(g == h)", np.zeros(len(FRAME))),
        ("I(not flag or x > 1)", ~FRAME.flag | (FRAME.x > 1)),
    ],
)
def test_expressions(term, expected):
    close(model_matrix(f"0 + {term}").iloc[:, 0], expected)


def test_dotted_names_and_dates():
    frame = pd.DataFrame(
        {"Sepal.Length": [1.0, 2], "day": pd.to_datetime(["2020-01-01", "2022-01-01"])}
    )
    found = model_matrix("0 + log(Sepal.Length) + I(day > '2021-06-30')", frame)
    close(found, [[0, 0], [np.log(2), 1]])


def test_dot_leaves_out_the_response_and_roles():
    frame = FRAME[["x", "z", "g", "w", "e", "k", "count"]]
    model = sf.GLM("poisson", formula="I(count + 0) ~ . - z", weights="w", exposure="e", groups="k")
    assert model.fit(frame).coef_names_.tolist() == ["x", "g[T.elm]", "g[T.oak]"]


def test_spline_is_the_natural_cubic_through_its_knots():
    knots = [FRAME.z.min(), 1.4, 2.0, 2.2, FRAME.z.max()]
    curve = CubicSpline(knots, [1, 3, -2, 0, 5], bc_type="natural")
    model = sf.LinearRegression(formula="y ~ s(z, knots=[1.4, 2.0, 2.2])")
    model.fit(FRAME.assign(y=curve(FRAME.z)))
    close(model.coef_, [2, -3, -1, 4])
    for end, beyond in ((knots[0], np.array([0.5, -40])), (knots[-1], np.array([3.5, 90]))):
        close(model.predict({"z": beyond}), curve(end) + curve(end, 1) * (beyond - end))


def test_spline_knots_split_the_rows_evenly_despite_ties():
    x = np.r_[np.zeros(500), np.arange(1.0, 102)]
    basis = model_matrix("0 + s(x, df=4)", pd.DataFrame({"x": x}))
    assert x[np.isclose(basis, 1, rtol=0, atol=1e-12).argmax(axis=0)].tolist() == [25, 50, 75, 101]


@pytest.mark.parametrize("alpha", [0, 0.1])
def test_unseen_level_is_the_weighted_average_of_the_known_ones(alpha):
    model = sf.GLM(
        "poisson", formula="count ~ g*h + g:x + s(z):g", weights="w", exposure="e", alpha=alpha
    )
    frame = mixed_frame(600)
    model.fit(frame)
    shares = (frame.w * frame.e).groupby(frame.g).sum() / (frame.w * frame.e).sum()
    expected = sum(share * np.log(model.predict(frame.assign(g=g))) for g, share in shares.items())
    with pytest.warns(UnseenLevelWarning):
        close(np.log(model.predict(frame.assign(g="yew"))), expected, 1e-9, 1e-12)


def test_separated_levels_do_not_drag_the_average_level():
    frame = pd.DataFrame({"g": np.repeat(["a", "b", "c"], 4), "y": np.repeat([0, 2, 8], 4)})
    with quietly():
        close(sf.GLM("poisson", formula="y ~ g").fit(frame).predict({"g": ["new"]}), [4])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("normal ~ x^2", r"I\(x\*\*2\)"),
        ("normal ~ log(z)**2", r"I\(log\(z\)\*\*2\)"),
        ("normal ~ x +", "Cannot parse"),
        ("normal ~ I(x +)", "Cannot parse"),
        ("normal ~ x | g", r"uses '\|'"),
        ("normal - z ~ x", "minus sign"),
        ("C(g, 'elm') ~ x", "takes no reference"),
        ("normal ~ x + offset(z)", "exposure= or offset="),
        ("normal ~ 2:x", "bare constant"),
        ("normal ~ x + normal", "also a term"),
        ("normal ~ I(x.real())", "not supported"),
        ("normal ~ I([v for v in x])", "not supported"),
        ("normal ~ I(x[0])", "not supported"),
        ("normal ~ I(x > 0 & z)", "in brackets"),
        ("normal ~ log(poly(x, 2))", "not supported"),
        ("normal ~ log(g)", "text or categories as numbers"),
        ("normal ~ I(g == 1)", "text with a number"),
        ("normal ~ poly(k, 4)", "more distinct values"),
        ("normal ~ poly(x, 10**9)", "written out"),
        ("normal ~ s(x, df=0)", "whole number"),
        ("normal ~ s(g)", "needs numbers"),
        ("normal ~ C(g, ref='fir')", "does not occur"),
        ("normal ~ C(g, contr.sum)", "written out"),
        (f"normal ~ ({'+'.join(f'I(x+{k})' for k in range(40))})**9", "too many terms"),
        ("normal ~ " + "*".join(f"I(x+{k})" for k in range(40)), "at most 10 variables"),
    ],
)
def test_bad_formulas(text, message):
    with pytest.raises(FormulaError, match=message):
        sf.LinearRegression(formula=text).fit(FRAME)


@pytest.mark.parametrize("missing", ["error", "drop", "impute"])
def test_undefined_values_are_never_dropped(missing):
    with pytest.raises(DataError, match=r"'log\(x\)' has \d+ undefined"):
        sf.LinearRegression(formula="normal ~ log(x)", missing=missing).fit(FRAME)
    with pytest.raises(DataError, match=r"response 'log\(x\)'"):
        sf.LinearRegression(formula="log(x) ~ z", missing=missing).fit(FRAME)


CELLS = pd.DataFrame({"a": list("AAABBBCC"), "b": list("xyzxyzyz"), "y": [0, 2, 8, 3, 5, 7, 4, 9]})


@pytest.mark.parametrize("terms", ["a*b", "C(a, 'C')*b", "0 + a:b"])
def test_empty_and_separated_cells_never_enter_a_prediction(terms):
    with quietly():
        model = sf.GLM("poisson", formula=f"y ~ {terms}").fit(CELLS)
    close(model.predict(CELLS), CELLS.y, 1e-7, 1e-9)
    with pytest.warns(UnseenLevelWarning, match="empty cell"):
        close(model.predict({"a": "C", "b": "x"}), [6], 1e-7)
    with pytest.warns(UnseenLevelWarning, match="'new'"):
        close(model.predict({"a": "A", "b": "new"}), [4], 1e-7)
    with pytest.raises(DataError, match="empty cell"):
        model.set_params(unseen="error").predict({"a": "C", "b": "x"})


def test_saturated_table_with_an_empty_cell_keeps_its_errors():
    table = pd.DataFrame({"a": list("AABBC"), "b": list("xyxyx"), "y": [10, 20, 30, 25, 40]})
    with pytest.warns(AliasWarning):
        errors = sf.GLM("poisson", formula="y ~ a*b").fit(table).summary().coefficients.std_error
    variances = [
        1 / 10,
        1 / 10 + 1 / 30,
        1 / 10 + 1 / 40,
        1 / 10 + 1 / 20,
        1 / 10 + 1 / 20 + 1 / 30 + 1 / 25,
    ]
    close(errors, np.sqrt([*variances, np.nan]), 1e-7)


@pytest.mark.parametrize("name", ["yield", "area (m²)", "hidden name 61"])
def test_any_quoted_name_can_be_in_a_function(name):
    frame = pd.DataFrame({name: [1.0, 2, 4, 8], "z": [0.0, 1, 0, 2], "y": [0.0, 1, 2, 3]})
    model = sf.LinearRegression(formula=f"y ~ . - `{name}` + log2(`{name}`)").fit(frame)
    assert model.coef_names_.tolist() == ["z", f"log2(`{name}`)"]
    close(model.coef_, [0, 1], atol=1e-12)
