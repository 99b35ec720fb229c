"""Waiting times under `order: shortest` on a production batch log, and the CPU that `allot simulate` takes for it.

The log is KTH-SP2.swf of the Parallel Workloads Archive, which credits Lars Malinowsky. Without it there are no rows.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import mean
from typing import Any

from benchmarks import last_release
from benchmarks.rows import Row
from tests.support.harness import ROOT, SHARED

LOG = SHARED / "workloads" / "batch-trace" / "KTH-SP2.swf"
CPUS = 100
# A job that is shorter than this counts as this long, in a slowdown.
SHORTEST_SECONDS = 10


def read_jobs() -> Iterator[dict[str, Any]]:
    """Each user's jobs are one task, so that their run times can be learned."""
    records = (line.split() for line in LOG.read_text().splitlines() if line.strip() and ";" not in line)
    for number, record in enumerate(records):
        submitted, ran, given, asked, limit, user = (int(float(record[at])) for at in (1, 3, 4, 7, 8, 11))
        if min(ran, limit) > 0 and 0 < (cpus := asked if asked > 0 else given) <= CPUS:
            times = {"submit_at": submitted, "duration": min(ran, limit), "timeout": limit}
            yield {"name": f"j{number}", "task": f"user{user}", "needs": {"cpu": cpus}, **times}


def replay(
    jobs: list[dict[str, Any]], order: str | None, folder: Path, code: Path = ROOT
) -> tuple[float, float, float]:
    """Return the mean bounded slowdown, the longest wait in hours, and the seconds of CPU."""
    file, nodes = folder / "jobs.json", [{"name": "machine", "capacity": {"cpu": CPUS}}]
    file.write_text(json.dumps({"nodes": nodes, "jobs": jobs} | ({"order": order} if order else {})))
    command = [sys.executable, "-m", "allotment.cli", "simulate", file, "--json"]
    before = os.times()
    report = json.loads(subprocess.check_output(command, cwd=code, env=os.environ | {"PYTHONPATH": str(code)}))
    after = os.times()
    waits = [(report["jobs"][job["name"]]["started"] - job["submit_at"], job["duration"]) for job in jobs]
    slowdown = mean(max((wait + ran) / max(ran, SHORTEST_SECONDS), 1) for wait, ran in waits)
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return slowdown, max(waits)[0] / 3600, cpu


def rows(folder: Path) -> Iterator[Row]:
    if not LOG.exists():
        print(f"skipped, as there is no {LOG}", file=sys.stderr)
        return
    jobs = list(read_jobs())
    usual, usual_wait, cpu = replay(jobs, None, folder)
    slowdown, wait, cpu_shortest = replay(jobs, "shortest", folder)
    yield Row("Mean bounded slowdown, shortest first", [slowdown], at_most=45, note=f"{usual:.1f} as submitted")
    yield Row("Longest wait, shortest first", [wait], "h", at_most=113, note=f"{usual_wait:.0f} h as submitted")
    # That release has no `order`, so its one run is the peer of both.
    source = last_release.check_out(folder)
    peers = [replay(jobs, None, folder, source)[-1]] if source else []
    for order, seconds in (("as submitted", cpu), ("shortest first", cpu_shortest)):
        measure = f"CPU time of `allot simulate` for {len(jobs):,} jobs, {order}"
        yield (
            Row(measure, [seconds], "s", last_release.TITLE, peers, at_most=1 / 5)
            if peers
            else Row(measure, [seconds], "s")
        )
