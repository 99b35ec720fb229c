"""`make bench`: run the benchmarks, print one table, and draw the chart."""

import argparse
import json
import pkgutil
import shutil
import signal
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks.rows import Row
from tests.support.harness import ROOT

BENCHMARKS = {
    "interleaved": "benchmarks.live:interleaved",
    "drain": "benchmarks.live:drain",
    "apart": "benchmarks.live:apart",
    "latency": "benchmarks.live:latency",
    "canvas": "benchmarks.live:canvas",
    "sending": "benchmarks.sending:rows",
    "placements": "benchmarks.engine:placements",
    "cycles": "benchmarks.engine:cycles",
    "joins": "benchmarks.engine:joins",
    "tenants": "benchmarks.tenants:rows",
    "order": "benchmarks.batch_log:rows",
    "backlog": "benchmarks.backlog:rows",
    "crowd": "benchmarks.many_nodes:rows",
    "idle": "benchmarks.live:idle",
    "search": "benchmarks.search:rows",
    "console": "benchmarks.console:rows",
    "rates": "benchmarks.rates:rows",
    "waiting": "benchmarks.waiting:rows",
    "mixed": "benchmarks.mixed:rows",
    "facts": "benchmarks.large_facts:rows",
    "learning": "benchmarks.learning:rows",
}
# Their dozens of like rows would swamp it.
NOT_IN_CHART = {"search", "console"}


def run_apart(name: str, output: Path) -> list[Row] | None:
    """Give a benchmark a fresh process, so that none inherits another's heap. Return None if it fails."""
    shutil.rmtree(output / name, ignore_errors=True)
    (output / name).mkdir(parents=True)
    command = [sys.executable, "-m", "benchmarks", name, "--output", str(output), "--here"]
    with subprocess.Popen(command, cwd=ROOT, stdout=sys.stderr, start_new_session=True) as process:
        try:
            if process.wait():
                return None
        finally:
            process.terminate()
    return [Row(**fields) for fields in json.loads((output / name / "rows.json").read_text())]


def run_here(name: str, output: Path) -> None:
    rows = [asdict(row) for row in pkgutil.resolve_name(BENCHMARKS[name])(output / name)]
    (output / name / "rows.json").write_text(json.dumps(rows))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"run only these, of: {', '.join(BENCHMARKS)}")
    parser.add_argument("--output", type=Path, default=ROOT / ".cache" / "bench", help="the folder for logs")
    parser.add_argument("--chart", type=Path, help="where to draw the chart (default chart.png in that folder)")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in BENCHMARKS]:
        parser.error(f"no benchmark is named {unknown[0]!r}; the names are {', '.join(BENCHMARKS)}")
    output = options.output.resolve()
    if options.here:
        run_here(options.names[0], output)
        return 0

    from benchmarks import report  # Matplotlib stays out of the processes that measure.

    rows, charted, failed = [], [], []
    print(report.HEAD, flush=True)
    for name in options.names or BENCHMARKS:
        if (found := run_apart(name, output)) is None:
            failed.append(name)
        else:
            rows += found
            charted += [] if name in NOT_IN_CHART else found
            print(*map(report.line, found), sep="\n", flush=True)
    print()
    if any(row.peers for row in charted):
        report.draw(charted, chart := options.chart or output / "chart.png")
        print(f"The chart is {chart}")
    for name in failed:
        print(f"FAILED {name}: its logs are in {output / name}")
    return 1 if failed or not all(row.met for row in rows) else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwinding is what stops the servers.
    sys.exit(main())
