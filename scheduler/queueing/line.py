"""Jobs in the order in which they are served: higher priority first, then earlier submission."""

import heapq
from collections.abc import Iterator

from allotment.model.records import WaitingJob

Rank = tuple[int, int]
# A task and a likeness. A gang, or a job that others are stopped for, has a line to itself.
LineName = tuple[str, str] | str
# Removed jobs stay in the heap until they surface, or until they outnumber the rest by this much.
SLACK = 64


def precedence(job: WaitingJob) -> int:
    """A service's replica goes before other jobs of its priority, or a restart would wait for the whole backlog."""
    return 2 * job.priority + job.spec.endless


def rank(job: WaitingJob) -> Rank:
    return -precedence(job), job.order


def line_name(job: WaitingJob) -> LineName:
    return job.gang.id if job.gang else (job.task, job.spec.likeness)


class Line:
    __slots__ = ("_heap", "_jobs")

    def __init__(self) -> None:
        self._jobs: dict[Rank, WaitingJob] = {}
        self._heap: list[Rank] = []

    def __len__(self) -> int:
        return len(self._jobs)

    def __iter__(self) -> Iterator[WaitingJob]:
        """In the order of joining."""
        return iter(self._jobs.values())

    def add(self, job: WaitingJob) -> None:
        place = rank(job)
        self._jobs[place] = job
        heapq.heappush(self._heap, place)

    def discard(self, job: WaitingJob) -> bool:
        """Say whether it was in the line."""
        found = self._jobs.pop(rank(job), None) is not None
        if len(self._heap) > 2 * len(self._jobs) + SLACK:
            self._heap = sorted(self._jobs)
        return found

    def jobs(self) -> list[WaitingJob]:
        return [self._jobs[place] for place in sorted(self._jobs)]

    def first(self) -> WaitingJob:
        while self._heap[0] not in self._jobs:
            heapq.heappop(self._heap)
        return self._jobs[self._heap[0]]
