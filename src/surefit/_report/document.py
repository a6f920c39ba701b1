"""`surefit.report`."""

import datetime
import html
import os
import platform
import warnings
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

import surefit
from surefit._auto.telling import price
from surefit._base.chunked.opening import whole
from surefit._base.roles import Arguments
from surefit._checks.context import Context
from surefit._decisions.evaluation import has_been_fitted
from surefit._decisions.models import require_predictor
from surefit._decisions.rows import indexable, read_rows
from surefit._report import words
from surefit._report.calibration import calibration, outcomes
from surefit._report.coefficients import coefficients
from surefit._report.columns import data_profile
from surefit._report.effects import effects
from surefit._report.evidence import Evidence, gather
from surefit._report.figures import picture
from surefit._report.script import script
from surefit._report.verdict import entries, gap_charts, verdict
from surefit._runtime.files import replacing
from surefit._runtime.messages import counted, printable
from surefit._runtime.seeds import seed_of
from surefit.errors import SurefitError


class Origin(NamedTuple):
    """How to make the report again."""

    code: str
    is_shell: bool
    facts: Mapping[str, str]


class Report:
    """One HTML page that needs no other file. A notebook shows it in a frame.

    Attributes
    ----------
    html : str
    verdict : str
        Its first sentence.
    """

    def __init__(self, page: str, headline: str) -> None:
        self.html, self.verdict = page, headline

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it whole, or not at all."""
        with replacing(Path(path)) as scratch:
            scratch.write_text(self.html, "utf-8")

    def __repr__(self) -> str:
        return f"<Report: {self.verdict}>"

    def _repr_html_(self) -> str:
        frame = 'sandbox title="Model report" style="width:100%;height:48em;border:0"'
        return f'<iframe {frame} srcdoc="{html.escape(self.html)}"></iframe>'


def report(
    model: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    exposure: Any = None,
    offset: Any = None,
    groups: Any = None,
    time: str | None = None,
    new_rows: bool | None = None,
    title: str | None = None,
    path: str | os.PathLike[str] | None = None,
    random_state: Any = 0,
) -> Report:
    """A model's verdict, scores, findings, effects, calibration and data, as one HTML page.

    Parameters
    ----------
    model : classifier or regressor
        Ours or another library's. If it is not fitted, a copy is fitted to these rows.
    X, y, sample_weight, exposure, offset, groups, time
        As for `check`. Training rows are scored out of fold, and new ones by the model itself.
    new_rows : bool, optional
        Whether the model was fitted to other rows than these. Our models know; for another
        library's, the default is that it was fitted to these.
    title : str, optional
    path : path, optional
        Where to save the page.
    random_state : int, default=0

    Examples
    --------
    >>> import surefit as sf
    >>> sf.report(sf.GLM("gamma", formula="foodexp ~ log(income)"), sf.load_example("engel"))
    <Report: The model predicts better than a constant...>
    """
    require_predictor(model, "report")
    given = whole(Arguments(X, y, sample_weight, exposure, offset), "report")
    given, seed = Arguments(*map(indexable, given)), seed_of(random_state)
    if not has_been_fitted(model):
        if new_rows:
            raise SurefitError("new_rows=True needs a model that is fitted already.")
        model = read_rows([model], given, groups, time).fit(model)
    evidence = gather(Context(model, given, groups, time, seed), new_rows)
    options = {"groups": groups, "time": time, "new_rows": new_rows, "title": title}
    python = script(model, given, options | {"random_state": seed or None}, evidence.are_new)
    made = compose(evidence, seed, Origin(python, False, {}), title)
    if path is not None:
        made.save(path)
    return made


def _as_text(value: Any) -> Any:
    """Nothing in a name may reorder the words around it, or fail to encode."""
    if type(value) is not str or value.isprintable():
        return value
    return "\n".join(map(printable, value.split("\n")))


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, finalize=_as_text,
        undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True,
    )  # fmt: skip
    shown = words.capital, words.metric_meaning, words.metric_name, words.number, words.percent
    environment.filters |= {
        own.__name__: own
        for own in (*shown, words.change, words.harmed, words.signed, counted, picture, price)
    }
    return environment.get_template("report.html")


def compose(evidence: Evidence, seed: int, origin: Origin, title: str | None = None) -> Report:
    software = f"surefit {surefit.__version__}, Python {platform.python_version()}"
    software += "".join(f", {name} {version(name)}" for name in ("numpy", "scipy", "numba"))
    # Changed rows make models warn of what the user's own rows do not hold.
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        said, compared, moved = verdict(evidence), entries(evidence), effects(evidence, seed)
        page = _template().render(
            title=title, evidence=evidence, automatic=evidence.automatic, verdict=said,
            compared=list(zip(compared, gap_charts(compared), strict=True)),
            effects=moved, coefficients=coefficients(evidence), outcomes=outcomes(evidence),
            calibration=calibration(evidence, [own.title for own in moved.curves] if moved else []),
            data=data_profile(evidence, dict(moved.reliance) if moved else ()),
            origin=origin, provenance={**origin.facts, "Software": software},
            today=datetime.date.today().isoformat(),
        )  # fmt: skip
    return Report(page, said.headline)
