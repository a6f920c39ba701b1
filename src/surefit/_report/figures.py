"""A finding's Matplotlib plot, as an image that the page holds."""

import base64
import io
import textwrap
import warnings

from surefit._checks.finding import Finding
from surefit._runtime.messages import printable

_MOST_VECTOR_POINTS = 300
_COLOURS = ["#1f4e79", "#c77700", "#2e7d6b", "#a8322d", "#6d5a9c", "#7a7f87"]
_STYLE = {
    "axes.edgecolor": "#8a9099", "axes.labelcolor": "#555c66", "axes.linewidth": 0.6,
    "axes.spines.right": False, "axes.spines.top": False, "font.size": 8.5,
    "font.sans-serif": ["Arial", "Liberation Sans", "Helvetica", "DejaVu Sans"],
    "legend.frameon": False, "xtick.color": "#555c66", "ytick.color": "#555c66",
    "svg.fonttype": "none",  # the browser has fonts for every script
    "svg.hashsalt": "surefit",
}  # fmt: skip


def picture(finding: Finding) -> str:
    """A data URL. As an image, not as markup, its labels can only ever be text."""
    # Matplotlib takes longer to import than the rest of the report does to make.
    import matplotlib.style
    from cycler import cycler
    from matplotlib.figure import Figure
    from matplotlib.text import Text

    style, drawn = {**_STYLE, "axes.prop_cycle": cycler(color=_COLOURS)}, io.BytesIO()
    with matplotlib.style.context(["default", style]), warnings.catch_warnings(action="ignore"):
        figure = Figure((4.2, 2.8), layout="constrained")
        ax = finding.plot(figure.subplots())
        for label, width in ((ax.xaxis.label, 60), (ax.yaxis.label, 38)):
            label.set_text(textwrap.fill(label.get_text(), width, max_lines=3))
        for points in ax.collections:
            points.set_rasterized(len(points.get_offsets()) > _MOST_VECTOR_POINTS)
        for text in figure.findobj(Text):  # XML has no control characters
            text.set_text("\n".join(map(printable, text.get_text().split("\n"))))
        figure.savefig(drawn, format="svg", dpi=200, metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(drawn.getvalue()).decode()}"
