"""Run the experiments, and write docs/gallery.md with its pictures."""

import importlib
import pkgutil
from pathlib import Path

from matplotlib.figure import Figure

import examples

NAMES = [found.name for found in pkgutil.iter_modules(examples.__path__) if found.name[0] != "_"]
_DOCS = Path(__file__).parents[1] / "docs"
_OPENING = """# Gallery

Textbook experiments, each a short script in `examples/`. `python -m examples` runs them and writes
this page. The published figures come from one run on other random inputs, so the shapes should
agree and the digits need not. The published GPU timings are in [GPUs](gpu.md).
"""


def _shown(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def section(name: str) -> str:
    module = importlib.import_module(f"examples.{name}")
    figure = Figure((6.4, 3.4), layout="constrained")
    ax = figure.add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    figures = module.run(ax)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False)
    figure.savefig(_DOCS / "gallery" / f"{name}.png", dpi=90)
    title, _, text = module.__doc__.partition(".\n\n")
    rows = "".join(f"| {k} | {_shown(a)} | {_shown(b)} |\n" for k, (a, b) in figures.items())
    return (
        f"\n## {title}\n\n{text}\n![{title}](gallery/{name}.png)\n\n"
        f"| `examples/{name}.py` | Ours | Published |\n| --- | --- | --- |\n{rows}"
    )


if __name__ == "__main__":
    (_DOCS / "gallery").mkdir(exist_ok=True)
    (_DOCS / "gallery.md").write_text(_OPENING + "".join(map(section, NAMES)), encoding="utf-8")
