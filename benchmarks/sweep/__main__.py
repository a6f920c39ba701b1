"""Time every estimator and verb beside its usual peer, and list the worst ratios."""

import argparse
import fnmatch
import json
import warnings
from dataclasses import asdict
from pathlib import Path

from benchmarks.sweep.inputs import KINDS
from benchmarks.sweep.pairs import PAIRS
from benchmarks.sweep.timing import Cell, cells


def _described(cell: Cell) -> str:
    memory = "" if cell.extra_bytes is None else f" {cell.extra_bytes / 1e6:.0f}MB"
    ratio = f" {cell.ratio:.1f}x" if cell.peer_seconds else ""
    return f"{cell.verb} {cell.seconds * 1e3:.3g}ms{memory}{ratio}"


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("models", nargs="*", default=["*"], help=f"patterns of: {', '.join(PAIRS)}")
    parser.add_argument("--rows", nargs="+", type=int, default=[200, 20_000, 2_000_000])
    parser.add_argument("--inputs", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--alone", action="store_true", help="time no peer")
    parser.add_argument("--out", type=Path, help="append each cell here, as a line of JSON")
    return parser.parse_args()


def main() -> None:
    warnings.simplefilter("ignore")
    arguments, found = _arguments(), []
    for name in (name for pattern in arguments.models for name in fnmatch.filter(PAIRS, pattern)):
        pair = PAIRS[name]
        for rows in sorted({min(rows, pair.most_rows) for rows in arguments.rows}):
            for kind in (kind for kind in arguments.inputs if kind in pair.kinds):
                line = list(cells(name, rows, kind, arguments.seed, not arguments.alone))
                print(f"{name} {rows} {kind}: {', '.join(map(_described, line))}", flush=True)
                found += line
                if arguments.out:
                    with arguments.out.open("a") as out:
                        out.writelines(json.dumps(asdict(cell)) + "\n" for cell in line)
    raced = [cell for cell in found if cell.peer_seconds]
    losses = sorted((cell for cell in raced if cell.ratio < 1), key=lambda cell: cell.ratio)
    print(f"\n{len(losses)} of {len(raced)} ratios are under 1.")
    for cell in losses[:20]:
        print(f"  {cell.ratio:.2f}  {cell.model} {cell.verb}, {cell.rows} rows of {cell.kind}")


main()
