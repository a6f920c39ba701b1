"""Run the study: `python -m benchmarks.checks [NAME ...] [--rows N ...] [--runs N]`."""

import argparse
from collections import Counter

import numpy as np

from benchmarks.checks._study import scenarios, trials


def _usual_runs(n_rows: int) -> int:
    return 200 if n_rows <= 1000 else 100 if n_rows <= 50_000 else 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of scenarios' names, or of their modules'")
    parser.add_argument("--rows", type=int, nargs="+", help="only these of their sizes")
    parser.add_argument("--runs", type=int)
    options = parser.parse_args()
    print(f"{'scenario':40}{'rows':>10}{'runs':>6}{'right':>7}{'cleared':>9}{'ms':>8}{'fits':>7}")
    for scenario in scenarios():
        label = f"{scenario.name} {scenario.make.__module__}"
        if options.names and not any(name in label for name in options.names):
            continue
        for n_rows in scenario.sizes:
            if options.rows and n_rows not in options.rows:
                continue
            outcomes = list(trials(scenario, n_rows, options.runs or _usual_runs(n_rows)))
            mended = [o.is_cleared for o in outcomes if o.is_cleared is not None]
            others = Counter(c for o in outcomes for c in set(o.codes) - {scenario.code})
            print(
                f"{scenario.name:40}{n_rows:>10,}{len(outcomes):>6}"
                f"{np.mean([o.is_right for o in outcomes]):>7.0%}"
                f"{f'{np.mean(mended):.0%}' if mended else '-':>9}"
                f"{1000 * np.median([o.check_seconds for o in outcomes]):>8.1f}"
                f"{np.median([o.check_seconds / o.fit_seconds for o in outcomes]):>7.1f}  "
                + ", ".join(f"{code} {count}" for code, count in others.most_common()),
                flush=True,
            )


if __name__ == "__main__":
    main()
