"""Jobs in the order in which they are served: higher priority first, then earlier submission."""

import heapq
from collections.abc import Iterator

from allotment.model.records import WaitingJob

# A task and a likeness. A gang, or a job that has a reservation, has a line to itself.
LineName = tuple[str, str] | str
# Removed jobs stay in the heap until they surface, or until they outnumber the rest by this much.
SLACK = 64
ORDER_BITS = 56


def precedence(job: WaitingJob) -> int:
    """A service's replica goes before other jobs of its priority, or a restart would wait for the whole backlog."""
    return 2 * job.priority + job.spec.endless


def rank(job: WaitingJob) -> int:
    """Lower goes first. It is one number, and usually one that the job has already, as a backlog holds millions."""
    spec = job.spec
    if spec.priority or spec.endless or job.inherited is not None:
        return job.order - (precedence(job) << ORDER_BITS)
    return job.order


def line_name(job: WaitingJob) -> LineName:
    return job.gang.id if job.gang else (job.task, job.spec.likeness)


class Line:
    """`first` and `first_rank` are out of date while it is empty."""

    __slots__ = ("_heap", "_jobs", "first", "first_rank")

    def __init__(self, job: WaitingJob) -> None:
        self.first, self.first_rank = job, rank(job)
        self._jobs = {self.first_rank: job}
        self._heap = [self.first_rank]

    def __len__(self) -> int:
        return len(self._jobs)

    def __iter__(self) -> Iterator[WaitingJob]:
        """In the order of joining."""
        return iter(self._jobs.values())

    def add(self, job: WaitingJob) -> None:
        place = rank(job)
        if place <= self.first_rank or not self._jobs:
            self.first, self.first_rank = job, place
        self._jobs[place] = job
        heapq.heappush(self._heap, place)

    def discard(self, job: WaitingJob) -> bool:
        """Say whether it was in the line."""
        jobs, heap, place = self._jobs, self._heap, rank(job)
        if jobs.pop(place, None) is None:
            return False
        if jobs and place == self.first_rank:
            while heap[0] not in jobs:
                heapq.heappop(heap)
            self.first, self.first_rank = jobs[heap[0]], heap[0]
        elif len(heap) > 2 * len(jobs) + SLACK:
            self._heap = sorted(jobs)
        return True

    def jobs(self) -> list[WaitingJob]:
        return [self._jobs[place] for place in sorted(self._jobs)]

    def in_order(self) -> Iterator[WaitingJob]:
        """From the first, at a cost that depends only on how many are read. The line must not change meanwhile."""
        heap, frontier, last = self._heap, [(self._heap[0], 0)], None
        while frontier:
            place, index = heapq.heappop(frontier)
            if place != last and place in self._jobs:
                yield self._jobs[place]
            last = place
            for child in range(2 * index + 1, min(2 * index + 3, len(heap))):
                heapq.heappush(frontier, (heap[child], child))
