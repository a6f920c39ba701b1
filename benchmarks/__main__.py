"""Race named jobs against their peers, each contender in a process of its own."""

import argparse
import fnmatch
import json
import subprocess
import sys

from benchmarks.jobs import JOBS
from benchmarks.measure import measure


def race(name: str, only: list[str] | None, repeats: int) -> None:
    job = JOBS[name]
    print(f"\n{name}: {job.description}", flush=True)
    print(f"  {'':24}{'time':>12}{'ratio':>8}{job.quality_name:>22}{'extra MB':>10}")
    times = {}
    for contender in job.contenders:
        if only and contender != "surefit" and not any(word in contender for word in only):
            continue
        command = [sys.executable, "-m", "benchmarks", name, "--child", contender]
        done = subprocess.run([*command, "--repeats", str(repeats)], capture_output=True, text=True)
        if done.returncode:
            print(f"  {contender:24}not run: {(done.stderr.splitlines() or ['killed'])[-1]}")
            continue
        result = json.loads(done.stdout.splitlines()[-1])
        times[contender] = seconds = result["seconds"]
        print(
            f"  {contender:24}{seconds * 1e3:9.{3 if seconds < 0.01 else 1}f} ms"
            f"{seconds / times.get('surefit', float('nan')):8.2f}"
            f"{result['quality']:22.12g}{result['extra_bytes'] / 1e6:10.1f}",
            flush=True,
        )
    if (ours := times.pop("surefit", None)) and times:
        fastest = min(times, key=times.get)
        print(f"  {times[fastest] / ours:.2f}x {fastest}, the fastest peer; target {job.target:g}x")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"names or patterns, of: {', '.join(JOBS)}")
    parser.add_argument("--peers", nargs="+", help="only peers whose names contain these words")
    parser.add_argument("--repeats", type=int, default=5, help="timed runs; the best counts")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        print(json.dumps(measure(JOBS[arguments.jobs[0]], arguments.child, arguments.repeats)))
        return
    for pattern in arguments.jobs or ["*"]:
        if not (names := fnmatch.filter(JOBS, pattern)):
            parser.error(f"no job is called {pattern!r}")
        for name in names:
            race(name, arguments.peers, arguments.repeats)


main()
