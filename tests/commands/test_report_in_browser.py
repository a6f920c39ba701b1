"""The report in Chromium: on a desktop, on a phone and on paper."""

import base64
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from support import mixed_frame

import surefit as sf

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")

MARKUP = '"><script>window.ran=1</script><img src=missing.png>'
DOLLARS = r"$\frac{cost$ & {{ 7 * 7 }} <i>"
LONG = "a_name_without_any_space_" * 6
LEVELS = {"ash": "</text></svg><i>ash", "elm": "$5 to $\\oops\x1b\u202e", "oak": LONG}


def awkward_frame():
    frame = mixed_frame(800)
    frame["normal"] += frame.x**2  # a finding, whose plot is labelled with the column
    frame["label"] = frame.label.map(dict(zip("abc", LEVELS.values(), strict=True)))
    frame["binary"] = np.where(frame.binary, MARKUP, LONG)
    return frame.assign(g=frame.g.map(LEVELS)).rename(
        columns={"x": DOLLARS, "g": MARKUP, "z": LONG}
    )


TASKS = {
    "regression": (sf.LinearRegression(), "normal"),
    "count": (sf.GLM("poisson", exposure="e"), "count"),
    "binary": (sf.AutoClassifier(), "binary"),
    "multiclass": (sf.LogisticRegression(), "label"),
}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        yield (launched := driver.chromium.launch(executable_path=CHROMIUM))
        launched.close()


@pytest.fixture(scope="module", params=TASKS)
def opened(request, browser, tmp_path_factory):
    """The task, its page, and every request and complaint of the browser."""
    model, target = TASKS[request.param]
    path, events = tmp_path_factory.mktemp("report") / "report.html", []
    table = awkward_frame()[[DOLLARS, MARKUP, LONG, "e", target]]
    sf.report(model, table, target, title=MARKUP + LONG, path=path)
    # Without the page's own policy, which would hide a request or a script that got through.
    page = browser.new_page(offline=True, bypass_csp=True)
    page.on("request", lambda sent: sent.url.startswith("data:") or events.append(sent.url))
    page.on("console", lambda message: events.append(message.text))
    page.goto(path.as_uri())
    yield request.param, page, [event for event in events if event != path.as_uri()]
    page.close()


def test_it_asks_for_nothing_and_every_picture_loads(opened):
    _, page, events = opened
    assert events == []
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator("svg.chart").count() >= 3


def test_names_and_levels_stay_text(opened):
    task, page, _ = opened
    assert page.evaluate("window.ran") is None
    assert page.locator("script, img:not([src^='data:']), i:not([class])").count() == 0
    assert page.title() == MARKUP + LONG
    names = page.locator(".profile .name").all_text_contents()
    assert {DOLLARS, MARKUP, LONG} <= set(names)
    assert "\u202e" not in page.content()
    if task == "regression":
        sources = (image.get_attribute("src") for image in page.locator("img").all())
        drawings = [ElementTree.fromstring(base64.b64decode(own.split(",")[1])) for own in sources]
        assert any(DOLLARS in drawing.itertext() for drawing in drawings)


OVERHANGING = """() => [...document.querySelectorAll("body *")]
    .filter(own => !own.closest(".scroll table") && own.checkVisibility())
    .filter(own => {
        const box = own.getBoundingClientRect();
        return box.width && (box.left < -0.5 || box.right > innerWidth + 0.5);
    })
    .map(own => own.outerHTML.slice(0, 80))"""


@pytest.mark.parametrize(("medium", "width"), [("screen", 1280), ("screen", 340), ("print", 672)])
def test_nothing_overflows(opened, medium, width):
    page = opened[1]
    page.emulate_media(media=medium)
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(OVERHANGING) == []
    for name in ("scores", "comparison"):  # only wide tables of coefficients or classes scroll
        assert page.locator(f"table.{name}").evaluate(
            "t => t.offsetWidth <= t.parentNode.clientWidth"
        )
