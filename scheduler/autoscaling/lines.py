"""The backlog as a bounded number of lines, each with a bounded sample of its jobs."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from allotment.model.records import WaitingJob
from allotment.scheduler.engine import Queued

MAX_LINES = 256
SAMPLED_JOBS = 4096
# No node, however large, would let these start now.
BEYOND_HELP = frozenset({"delayed", "after", "rate"})


@dataclass(frozen=True, slots=True)
class Line:
    """`count` jobs like those in `sample`. For a gang the sample is all its members, and `count` counts gangs."""

    sample: Sequence[WaitingJob]
    count: int

    @property
    def job(self) -> WaitingJob:
        return self.sample[0]


def lines_of(census: Iterable[Queued]) -> list[Line]:
    """Past MAX_LINES, a line is counted as more of an earlier one of the same task, groups and tenant."""
    kept: list[Queued] = []
    counts: list[int] = []
    kin: dict[Hashable, int] = {}
    for queued in census:
        job, spec = queued.job, queued.job.spec
        if queued.reason in BEYOND_HELP or (spec.gang and not (job.gang and job.gang.quorum == queued.count)):
            continue
        kind = (job.task, spec.rules.groups, spec.tenant, job.gang and job.gang.quorum, queued.reason)
        count = 1 if job.gang else queued.count
        if len(kept) >= MAX_LINES and kind in kin:
            counts[kin[kind]] += count
        elif len(kept) < 2 * MAX_LINES:
            kin[kind] = len(kept)
            kept.append(queued)
            counts.append(count)
    each = SAMPLED_JOBS // max(len(kept), 1)
    return [
        Line(tuple(islice(queued.jobs, None if queued.job.gang else each)), count)
        for queued, count in zip(kept, counts, strict=True)
    ]
