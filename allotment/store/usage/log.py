"""Add up the entries of the log of usage.

Each is a JSON list that starts with the time, task, tenant and group. That of a job's ending then has its state. That
of an attempt has its booking's terms and sizing; when the job was due, in its first entry only; the times from which it
counts what was booked and what was used; and the cpu seconds, memory and GPU memory.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pydantic_core import from_json

from allotment.model.overview import NO_GROUP
from allotment.model.quantities import GPU_MEMORY, plain_amounts
from allotment.model.records import JobState
from allotment.model.spec import DEFAULT_TENANT
from allotment.model.terms import read_sizing
from allotment.model.usage import BOOKED, DAY, GIB, HOUR, SIZES, USED, Sums

HOUR_MS = 1000 * HOUR
# An attempt is logged every minute while a dispatcher runs, so a longer span than this has a wrong time.
LONGEST_SPAN_MS = 1000 * 31 * DAY


class Part(NamedTuple):
    """Usage within the hour that begins at the time `hour`, of jobs that are alike."""

    hour: int
    task: str
    tenant: str
    group: str
    sums: Sums


@dataclass(slots=True)
class _Tally:
    """Times are in milliseconds."""

    jobs: int = 0
    failures: int = 0
    attempts: int = 0
    wait: int = 0
    max_wait: int = 0
    booked: int = 0
    cpu_seconds: float = 0
    memory: float = 0
    gpu_memory: float = 0


def add_up(entries: Iterable[bytes]) -> Iterator[Part]:
    """An entry that cannot be read counts for nothing. This runs for every job, so like ones are tallied first."""
    tallies = defaultdict[tuple[int, str, str, str, str, str], _Tally](_Tally)
    for entry in entries:
        try:
            at, task, tenant, group, *rest = from_json(entry)
            at = int(at)
            if len(rest) == 1:
                tally = tallies[at // HOUR_MS, task, tenant, group, "", ""]
                tally.jobs += 1
                tally.failures += rest[0] == JobState.FAILED
                continue
            terms, sizing, due, booked_from, used_from, cpu_seconds, memory, gpu_memory = rest
            like = task, tenant, group, terms.rpartition(',"placed_at":')[0], sizing
            booked_from, used_from = int(booked_from), int(used_from)
            if due:
                tally, wait = tallies[booked_from // HOUR_MS, *like], max(booked_from - int(float(due)), 0)
                tally.attempts += 1
                tally.wait += wait
                tally.max_wait = max(tally.max_wait, wait)
            for hour, length, _ in _by_hour(booked_from, at):
                tallies[hour, *like].booked += length
            for hour, length, share in _by_hour(used_from, at):
                tally = tallies[hour, *like]
                tally.cpu_seconds += cpu_seconds * share
                tally.memory += memory * length
                tally.gpu_memory += gpu_memory * length
        except (ArithmeticError, AttributeError, TypeError, ValueError):
            continue
    for (hour, task, tenant, group, terms, sizing), tally in tallies.items():
        names = str(task or "(command)"), str(tenant or DEFAULT_TENANT), str(group or NO_GROUP)
        yield Part(hour * HOUR, *names, _sums(tally, _booked(terms, sizing)))


def _by_hour(start: int, end: int) -> Iterable[tuple[int, int, float]]:
    """Split a span, giving each hour's number, its milliseconds of the span, and their share of it."""
    if start >= end or start // HOUR_MS == end // HOUR_MS:
        return ((end // HOUR_MS, max(end - start, 0), 1),)
    start = max(start, end - LONGEST_SPAN_MS)
    hours = range(start // HOUR_MS, end // HOUR_MS + 1)
    lengths = (min(end, (hour + 1) * HOUR_MS) - max(start, hour * HOUR_MS) for hour in hours)
    return [(hour, length, length / (end - start)) for hour, length in zip(hours, lengths, strict=True)]


def _booked(terms: str, sizing: str) -> dict[str, float]:
    try:
        amounts = plain_amounts(from_json(terms + "}")["needs"] | read_sizing(sizing or "{}")[0])
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return {}
    return {resource: amount / GIB if resource in SIZES else amount for resource, amount in amounts.items()}


def _sums(tally: _Tally, booked: dict[str, float]) -> Sums:
    return {
        "jobs": tally.jobs,
        "failures": tally.failures,
        "attempts": tally.attempts,
        "wait": tally.wait / 1000,
        "max_wait": tally.max_wait / 1000,
        **{BOOKED + resource: amount * tally.booked / 1000 for resource, amount in booked.items()},
        USED + "cpu": tally.cpu_seconds,
        USED + "memory": tally.memory / GIB / 1000,
        USED + GPU_MEMORY: tally.gpu_memory / GIB / 1000,
    }
