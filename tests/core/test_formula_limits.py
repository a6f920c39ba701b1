"""Any text as a formula gives a model, or a short error that is one of ours."""

import json

import formulaic
import numpy as np
import pandas as pd
import pytest
from model_files import manifest_of, rewritten
from support import close

import surefit as sf
from surefit._formula.parsing import parse_formula
from surefit.errors import SurefitError

pytestmark = pytest.mark.filterwarnings("ignore::surefit.errors.SurefitWarning")

_RNG = np.random.default_rng(0)
NUMBERS = [f"v{k}" for k in range(24)]
FRAME = pd.DataFrame(_RNG.uniform(1, 2, (120, 29)), columns=[*NUMBERS, "x", "z", "a b", "y", "big"])
FRAME = FRAME.assign(
    big=FRAME.big * 1e9,
    g=_RNG.choice(list("abc"), 120),
    flag=FRAME.x > 1.5,
    day=pd.date_range("2020-01-01", periods=120),
)
SUM = " + ".join(NUMBERS)


def nested(pattern, depth, core="x"):
    for _ in range(depth):
        core = pattern.format(core)
    return core


# Each can stand as one variable, and so can come from a model file too.
HOSTILE_VARIABLES = {
    "deep calls": nested("abs({})", 5_000),
    "deep signs": f"I({'-' * 50_000}x)",
    "long arithmetic": f"I({'x+' * 40_000}x)",
    "long chain": f"I({'x<' * 40_000}x)",
    "long condition": f"I({'flag or ' * 10_000}flag)",
    "doubling chains": f"I({nested('0 < ({}) < 2', 60)})",
    "long attribute": f"x{'.a' * 2_000}(x)",
    "attributes": "I(x.__class__.__base__.__subclasses__())",
    "attribute": "I(x.__class__)",
    "lambda": "I((lambda: x)())",
    "format": "I(f'{x}')",
    "tower": "I(x + 9**9**9)",
    "shift": "I(x + (1 << 10**10))",
    "repeated text": "I(g == 'a' * 10**10)",
    "long number": f"I(x + {'9' * 50_000})",
    "complex": "I(x * 1j)",
    "degree": "poly(x, 1000000000)",
    "raw overflow": "poly(big, 100, raw=True)",
    "degrees of freedom": "s(x, df=1000000000)",
    "many knots": f"s(x, knots=[{'1.5,' * 20_000}])",
    "huge knot": f"s(x, knots=[{'9' * 400}])",
    "odd reference": "C(g, ref={1: [2]})",
    "open quote": "I(g == " + "'\\" * 45_000,
    "back-quotes": "I(" + "`" * 9_001 + ")",
    "null byte": "I(x\0)",
    "surrogate": "I(`\ud800`)",
    "too long": "I(x" + " " * 200_000 + ")",
}
HOSTILE_FORMULAS = HOSTILE_VARIABLES | {
    "deep brackets": nested("({})", 40_000),
    "deep sums": nested("x + ({})", 10_000),
    "power": f"({SUM})**20",
    "tower of powers": f"({SUM})**9**9**9",
    "powers of powers": nested("({})**2", 50, SUM),
    "long power": f"(x + z)**{'9' * 5_000}",
    "product": "*".join(NUMBERS),
    "dots": ":".join("." * 30_000),
    "many names": "+".join(f"u{k}" for k in range(14_000)),
    "crossed bases": "poly(x, 60):poly(z, 60):poly(v0, 60):poly(v1, 60)",
    "many crossed bases": f"({' + '.join(f's({v}, df=50)' for v in NUMBERS)})**3",
    "crossed identifiers": ":".join(f"C({name})" for name in NUMBERS[:10]),
    "many crossed identifiers": f"({' + '.join(f'C({v})' for v in NUMBERS)})**3",
    "overflowing product": ":".join(f"I(big**{k})" for k in range(20, 25)),
    "tildes": "~" * 50_000,
    "empty parents": "(-x)/z",
    "crossed brackets": "(x + [z)",
}


def assert_short(caught):
    assert len(str(caught.value)) < 1_000


@pytest.mark.parametrize("case", HOSTILE_FORMULAS)
def test_hostile_formulas_are_refused(case):
    with pytest.raises(SurefitError) as caught:
        sf.LinearRegression(formula=f"y ~ {HOSTILE_FORMULAS[case]}").fit(FRAME)
    assert_short(caught)


@pytest.mark.parametrize("case", HOSTILE_VARIABLES)
@pytest.mark.parametrize("make", [sf.LinearRegression, sf.DecisionTreeRegressor])
def test_hostile_variables_in_a_model_file_are_refused(make, case, tmp_path):
    make(formula="y ~ log(x)").fit(FRAME).save(tmp_path / "model")
    text = json.dumps(manifest_of(tmp_path / "model"))
    text = text.replace("log(x)", json.dumps(HOSTILE_VARIABLES[case])[1:-1])
    path = rewritten(tmp_path / "model", tmp_path / "edited", {"model.json": text})
    if case in ("degree", "degrees of freedom", "many knots", "huge knot"):
        # A basis comes from the file's arrays, and its options are by then only a label.
        assert np.isfinite(sf.load(path).predict(FRAME)).all()
        return
    with pytest.raises(SurefitError) as caught:
        sf.load(path).predict(FRAME)
    assert_short(caught)


@pytest.mark.parametrize(
    ("text", "n_terms"),
    [("(x + z + v0)**999999999", 7), (f"({SUM})**4", 12_950), ("+".join(["x"] * 20_000), 1)],
    ids=["power", "fourth order", "repeats"],
)
def test_large_formulas_within_the_limits(text, n_terms):
    assert len(parse_formula(text, ()).terms) == n_terms


def random_terms(rng, depth, leaves):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(leaves)
    left, right = (random_terms(rng, depth - 1, leaves) for _ in range(2))
    shapes = ["{} + {}", "({} + {})", "({} - {})", "{}:{}", "{}*{}", "{}/{}", "{} %in% {}"]
    return rng.choice([*shapes, "({} + {})**2", "({} + {})**3"]).format(left, right)


def test_terms_and_their_order_are_formulaics():
    rng = np.random.default_rng(1)
    for _ in range(200):
        text = random_terms(rng, 3, ["a", "b", "c", "`d e`", "log(`d e`)", "C(f)"])
        try:
            expected = [tuple(f.expr for f in term.factors) for term in formulaic.Formula(text)]
        except TypeError:  # it cannot nest within no terms
            continue
        found = [tuple(name.label for name in term) for term in parse_formula(text, ()).terms]
        assert [("1",), *found] == expected, text


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("exp(`x`)", np.exp(FRAME.x)),
        ("I(`a b c` * `a b` * `a b`)", FRAME.z * FRAME["a b"] ** 2),
        ("I(`a` * (g == 'a'))", FRAME.x * (FRAME.g == "a")),
        ("I(`x` + _quoted_0_)", FRAME.x + FRAME.z),
    ],
)
def test_a_quoted_name_may_be_part_of_other_words(term, expected):
    frame = FRAME.assign(**{"a b c": FRAME.z, "a": FRAME.x, "_quoted_0_": FRAME.z, "y": expected})
    close(sf.LinearRegression(formula=f"y ~ {term}").fit(frame).coef_, [1])


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_polynomials_take_any_unit(unit):
    model = sf.LinearRegression(formula="y ~ poly(x, 3)")
    expected = model.fit(FRAME).coef_
    close(model.fit(FRAME.assign(x=FRAME.x * unit)).coef_, expected)


PIECES = [
    *"()()+-*/:^~|.,=<>&%'`\"[]{}\\ \n0129", "**", "==", "%in%", "x", "z", "g", "y", "flag", "day",
    "`a b`", "I(", "C(", "s(", "poly(", "log(", "np.", "'a'", "1e308", ", 2", "df=", "ref=", "not ",
]  # fmt: skip


def random_expression(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(["x", "z", "g", "flag", "day", "`a b`", "0", "2", "1e300", "'a'", "True"])
    operator = rng.choice([*"+-*/%<&|^", "**", "==", "//", " and ", "< 2 <"])
    shape = rng.choice([f"({{}} {operator} {{}})"] * 6 + ["-{}", "~{}", "exp({})", "log({})"])
    return shape.format(*(random_expression(rng, depth - 1) for _ in range(2)))


def random_formula(rng):
    wrappers = ["I({})", "I({})", "C({})", "s({}, 2)", "poly({}, 2)", "{{{}}}"]
    leaves = [rng.choice(wrappers).format(random_expression(rng, 2)) for _ in range(2)]
    text = "y ~ " + random_terms(rng, 2, [*leaves, "x", "z", "g", "flag", "day", "1"])
    for _ in range(rng.choice([0, 0, 1, 3])):
        at = rng.integers(len(text) + 1)
        text = text[:at] + rng.choice(PIECES) + text[at + rng.integers(2) :]
    return text


def test_random_formulas_give_a_model_or_a_reason():
    rng, n_fitted = np.random.default_rng(2), 0
    for _ in range(400):
        model = sf.LinearRegression(formula=random_formula(rng))
        try:
            found = model.fit(FRAME).predict(FRAME)
        except SurefitError:
            continue
        assert np.isfinite(found).all(), model.formula
        n_fitted += 1
    assert n_fitted > 40
