"""The engine alone: placements a second against a plain scan, and a cycle's time against the size of the backlog."""

import gc
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from allotment.model.records import WaitingJob
from allotment.scheduler.engine import CYCLE_BUDGET, PLACING_TIME
from benchmarks.engine_load import Load
from benchmarks.rows import Row

NODES = 5000
ROUNDS = 5
# Endings and submissions in each cycle.
BURST = 200
TRICKLE = 50
# Every job of a backlog has waited this long, so reservations are being made all the time.
AGE = 60.0


@dataclass(slots=True)
class ScannedNode:
    cpu: int
    memory: int


class Scan:
    """Each job goes to the node with the most room left, found by looking at every node, as in AWX."""

    def __init__(self, load: Load) -> None:
        rooms = load.engine.ledger.rooms
        self._nodes = {name: ScannedNode(room.free["cpu"], room.free["memory"]) for name, room in rooms.items()}
        self._running = [(self._nodes[b.node], b.needs["cpu"], b.needs["memory"]) for b in load.running]

    def cycle(self, arrivals: list[WaitingJob]) -> int:
        ended, self._running = self._running[: len(arrivals)], self._running[len(arrivals) :]
        for node, cpu, memory in ended:
            node.cpu, node.memory = node.cpu + cpu, node.memory + memory
        placed = 0
        for job in arrivals:
            cpu, memory = job.spec.needs["cpu"], job.spec.needs["memory"]
            best = None
            for node in self._nodes.values():
                if node.cpu >= cpu and node.memory >= memory and (best is None or node.cpu - cpu > best.cpu - cpu):
                    best = node
            if best is not None:
                best.cpu, best.memory, placed = best.cpu - cpu, best.memory - memory, placed + 1
                self._running.append((best, cpu, memory))
        return placed


def engine_rate(load: Load, cycles: int) -> float:
    spent, placed = 0.0, 0
    for _ in range(cycles):
        events = load.turnover(BURST)
        load.now += 0.02
        began = time.perf_counter()
        load.engine.apply(events)
        placements = load.engine.plan(load.now).placements
        spent += time.perf_counter() - began
        load.running += [placement.booking for placement in placements]
        placed += len(placements)
    return placed / spent


def scan_rate(scan: Scan, load: Load) -> float:
    arrivals = list(load.new_jobs(4 * BURST))
    began = time.perf_counter()
    return scan.cycle(arrivals) / (time.perf_counter() - began)


def placements(folder: Path) -> Iterator[Row]:
    load = Load(NODES, shapes=100)
    load.fill()
    scan = Scan(load)
    rounds = [(engine_rate(load, cycles=30), scan_rate(scan, load)) for _ in range(ROUNDS)]
    ours, peers = map(list, zip(*rounds, strict=True))
    yield Row("Engine placements, 5,000 nodes", ours, "a second", peer="plain scan", peers=peers, at_least=10)


def cycle_times(load: Load, backlog: int, cycles: int) -> list[float]:
    """In milliseconds. The backlog is kept at its size, and a cycle that is cut short counts as one."""
    times = []
    for _ in range(cycles):
        ended = load.endings(TRICKLE)
        arrivals = list(load.new_jobs(max(backlog - len(load.engine.waiting), 0), waited=AGE))
        load.now += 0.02
        began = time.perf_counter()
        load.engine.apply([*ended, *arrivals])
        plan = load.engine.plan(load.now, lambda until=began + PLACING_TIME: time.perf_counter() > until)
        times.append((time.perf_counter() - began) * 1000)
        load.running += [placement.booking for placement in plan.placements]
    return times


def with_backlog(load: Load, backlog: int) -> Load:
    while (missing := backlog - len(load.engine.waiting)) > 0:
        load.engine.apply(load.new_jobs(missing, waited=AGE))
        load.settle()
    cycle_times(load, backlog, 20)
    gc.collect()
    return load


def cycles(folder: Path) -> Iterator[Row]:
    load, medians = Load(NODES, shapes=100), {}
    load.fill()
    for backlog in (1000, 1_000_000):
        with_backlog(load, backlog)
        medians[backlog] = [statistics.median(cycle_times(load, backlog, 40)) for _ in range(ROUNDS)]
    many, few = medians[1_000_000], medians[1000]
    yield Row("Cycle with 1,000,000 waiting jobs", many, "ms", peer="1,000 waiting", peers=few, at_most=1.5)

    load = Load(NODES, shapes=100)
    load.fill()
    load.use_shapes(20_000)
    with_backlog(load, 100_000)
    assert len(load.engine.lines) > 19_000
    slowest = [statistics.quantiles(cycle_times(load, 100_000, 100), n=100)[-1] for _ in range(ROUNDS)]
    yield Row("Cycle with 20,000 shapes, p99", slowest, "ms", at_most=CYCLE_BUDGET * 1000)
