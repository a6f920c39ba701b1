"""Tables and plots of linear models hold the right numbers, and users' text stays text."""

import re

import numpy as np
import pytest
from matplotlib.figure import Figure
from support import close, mixed_frame

import surefit as sf
from surefit.errors import SurefitError

FRAME = mixed_frame()
CRUDE, ADJUSTED = (
    sf.LogisticRegression(formula=f).fit(FRAME) for f in ("binary ~ x", "binary ~ x + g")
)
RATES = sf.GLM("poisson", formula="count ~ s(x) * h + g", exposure="e").fit(FRAME)
ODD = "<b>$\\frac$|_&%"


def row_after(label, table, skip=0):
    lines = table.to_text().splitlines()
    (k,) = [k for k, line in enumerate(lines) if line.startswith(label + " ")]
    return [float(n) for n in re.findall(r"-?\d+\.\d+", lines[k + skip])]


def test_side_by_side_shows_each_models_own_errors():
    robust = ADJUSTED.summary("HC3", level=0.9)
    rows = [each.coefficients.loc["x"] for each in (CRUDE.summary(), robust)]
    table = sf.side_by_side({"crude": CRUDE, "adjusted": robust}, digits=6)
    close(row_after("x", table), [row.estimate for row in rows], 1e-5)
    close(row_after("x", table, 1), [row.std_error for row in rows], 1e-5)
    close(row_after("AIC", table), [CRUDE.summary().aic, robust.aic], 1e-5)
    assert "classical in crude; HC3 in adjusted" in table.to_markdown()
    ratios = sf.side_by_side(CRUDE, robust, ratios=True, terms=["g", "x"], digits=6)
    close(
        row_after("x", ratios, 1), np.exp([row[["lower", "upper"]] for row in rows]).ravel(), 1e-5
    )
    assert "Intercept" not in ratios.to_text()
    assert "95% intervals in (1); 90% intervals in (2)" in ratios.to_markdown()


def test_the_footnote_on_odds_ratios():
    assert "Odds ratios are not comparable" in repr(sf.side_by_side(CRUDE, ADJUSTED))
    assert "not comparable" not in repr(sf.side_by_side(CRUDE, CRUDE.summary("HC3")))
    other = sf.GLM("quasipoisson", formula="count ~ x", exposure="e").fit(FRAME)
    assert "not comparable" not in repr(sf.side_by_side(RATES, other, ratios=True))


def test_models_of_every_shape_share_a_table():
    models = [
        sf.LogisticRegression(formula="label ~ x"),
        sf.LinearRegression(formula="normal + amount ~ x"),
        sf.LinearRegression(formula="normal ~ x + g", alpha=1),
        sf.QuantileRegression(formula="normal ~ x"),
    ]
    table = sf.side_by_side([model.fit(FRAME) for model in models])
    expected = np.concatenate([np.ravel(m.coef_[..., 0]) for m in models])[1:]
    close(row_after("x", table), expected, 5e-3)
    with pytest.raises(SurefitError, match="no term"):
        sf.side_by_side(models, terms=["y"])
    with pytest.raises(SurefitError, match="log-like link"):
        sf.side_by_side(models, ratios=True)


def test_users_text_is_escaped_in_each_format():
    model = sf.LinearRegression(formula="normal ~ h").fit(FRAME.replace({"v": "z" + ODD}))
    for table in (model.summary(), sf.side_by_side({ODD: model})):
        assert "&lt;b&gt;" in table.to_html() and "<b>$" not in table.to_html()
        assert r"\<b\>\$\\frac\$\|\_\&%" in table.to_markdown()
        assert (
            r"\textless{}b\textgreater{}\$\textbackslash{}frac\$\textbar{}\_\&\%"
            in table.to_latex()
        )


@pytest.fixture
def ax():
    return Figure().subplots()


def test_an_effect_plot_draws_the_average_predictions(ax):
    summary = RATES.summary("HC1")
    sf.plot.effect(summary, "x", by="h", at={"e": 1}, ax=ax)
    expected = summary.average_predictions("x", at={"e": 1, "h": "v"})
    close(ax.lines[1].get_xydata(), np.c_[expected.index, expected.estimate])
    band = ax.collections[1].get_paths()[0].vertices[:, 1]
    close([band.min(), band.max()], [expected.lower.min(), expected.upper.max()])
    with pytest.raises(SurefitError, match="41 curves"):
        sf.plot.effect(summary, "h", by="x", ax=ax)


def test_levels_are_drawn_as_text(ax):
    frame = FRAME.replace({"oak": ODD, "v": "_" + ODD}).assign(year=FRAME.w + 2000)
    frame.loc[:9, "g"] = None
    model = sf.GLM("poisson", formula="count ~ g + h + C(year)").fit(frame)
    sf.plot.effect(model, "g", by="h", ax=ax).figure.draw_without_rendering()
    assert [t.get_text() for t in ax.get_xticklabels()] == [ODD, "ash", "elm", "(missing)"]
    assert len(ax.get_legend().get_texts()) == 2
    assert sf.plot.effect(model, "year", ax=Figure().subplots()).lines[0].get_linestyle() == "None"
    other = sf.plot.relativities(model, "g", ax=Figure().subplots())
    other.figure.draw_without_rendering()
    close(other.lines[-1].get_ydata(), model.summary().relativities("g").relativity)


@pytest.mark.parametrize(
    ("kind", "x", "y"), [("fitted", "fitted", "pearson"), ("leverage", "leverage", "standardized")]
)
def test_residual_plots(kind, x, y, ax):
    points = sf.plot.residuals(RATES, kind, ax=ax).collections[0].get_offsets()
    close(points, RATES.diagnostics().rows[[x, y]])


def test_a_long_tables_plots_keep_its_extremes(ax):
    found = sf.LinearRegression(formula="amount ~ x").fit(mixed_frame(30_000)).diagnostics()
    points = sf.plot.residuals(found, "qq", ax=ax).collections[0].get_offsets()
    assert len(points) < 5000 and points[:, 1].max() == found.rows.standardized.max()
    trend = sf.plot.residuals(found, "binned", ax=Figure().subplots()).lines[-1]
    close(trend.get_ydata().mean(), 0, atol=1e-9)


def test_a_null_level_is_drawn_as_missing(ax):
    frame = mixed_frame().assign(g=["a", "b", None] * 100)
    sf.plot.effect(sf.LinearRegression(formula="normal ~ x + g").fit(frame), "x", by="g", ax=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["a", "b", "(missing)"]
