"""A priority queue of jobs: higher priority first, then earlier submission."""

import heapq
from collections.abc import Hashable, Iterator
from typing import TypeVar

from allotment.model.records import WaitingJob

# A task and a queue key. A gang, or a job that has a reservation, has a queue to itself.
QueueName = tuple[str, str] | str
# Removed jobs stay in the heap until they surface, or until they outnumber the rest by this much.
SLACK = 64
ORDER_BITS = 63
# A cycle does this many steps of any one kind of upkeep before it looks at the time again.
AT_ONCE = 1000
# Up to this many waiting tenants are all compared afresh in each cycle. More are kept in order, and reviewed in turn.
FEW_TENANTS = 16
# A job is checked against this many of the earlier ones that may be owed what it would take.
LOOKAHEAD = 32

K = TypeVar("K", bound=Hashable)


def precedence(job: WaitingJob) -> int:
    """A service's replica goes before other jobs of its priority, or a restart would wait for the whole backlog."""
    spec = job.spec
    return 2 * (spec.priority if job.inherited is None else job.inherited) + spec.endless


def rank(job: WaitingJob) -> int:
    """Lower goes first. It is one number, and usually one that the job has already, as a backlog holds millions."""
    spec = job.spec
    if spec.priority or spec.endless or job.inherited is not None:
        return job.order - (precedence(job) << ORDER_BITS)
    return job.order


def position(job: WaitingJob) -> int:
    """Lower goes first, among the first jobs of queues of one precedence and tenant."""
    return job.position or job.order


def queue_name(job: WaitingJob) -> QueueName:
    """It does not change with what is learned. Input sizes count to two digits, so that they form few queues."""
    if job.gang:
        return job.gang.id
    spec = job.declared or job.spec
    if spec.input_size is None and not (spec.memory_limit or job.least_memory):
        return job.task, spec.queue_key
    return job.task, f"{spec.queue_key} {spec.input_size or 0:.1e} {spec.memory_limit} {job.least_memory}"


def unit_of(job: WaitingJob) -> str:
    """Name what is placed as one: the job's gang, or else the job."""
    return f"gang:{job.gang.id}" if job.gang else f"job:{job.id}"


class JobQueue:
    """A heap of jobs from which any can be removed. `first` and `first_rank` are out of date while it is empty."""

    __slots__ = ("_heap", "by_rank", "first", "first_rank")

    def __init__(self, job: WaitingJob) -> None:
        self.first, self.first_rank = job, rank(job)
        self.by_rank = {self.first_rank: job}
        self._heap = [self.first_rank]

    def __len__(self) -> int:
        return len(self.by_rank)

    def __iter__(self) -> Iterator[WaitingJob]:
        """In the order of joining."""
        return iter(self.by_rank.values())

    def __contains__(self, job: WaitingJob) -> bool:
        return rank(job) in self.by_rank

    def add(self, job: WaitingJob) -> None:
        place = rank(job)
        if place <= self.first_rank or not self.by_rank:
            self.first, self.first_rank = job, place
        self.by_rank[place] = job
        heapq.heappush(self._heap, place)

    def discard(self, job: WaitingJob) -> bool:
        """Say whether it was in the queue."""
        jobs, place = self.by_rank, rank(job)
        if place not in jobs:
            return False
        if place == self.first_rank:
            self.pop_first()
        else:
            del jobs[place]
        if len(self._heap) > 2 * len(jobs) + SLACK:
            self._heap = sorted(jobs)
        return True

    def pop_first(self) -> None:
        jobs, heap = self.by_rank, self._heap
        del jobs[self.first_rank]
        if jobs:
            while heap[0] not in jobs:
                heapq.heappop(heap)
            self.first, self.first_rank = jobs[heap[0]], heap[0]

    def jobs(self) -> list[WaitingJob]:
        return [self.by_rank[place] for place in sorted(self.by_rank)]

    def before(self, job: WaitingJob, most: int) -> list[WaitingJob]:
        """The first few of those that come before this job."""
        heap, end = self._heap, rank(job)
        found: dict[int, WaitingJob] = {}
        while heap and heap[0] < end and len(found) < most:
            if (place := heapq.heappop(heap)) in self.by_rank:
                found[place] = self.by_rank[place]
        for place in found:
            heapq.heappush(heap, place)
        return list(found.values())

    def in_order(self) -> Iterator[WaitingJob]:
        """From the first, at a cost that depends only on how many are read. The queue must not change meanwhile."""
        heap, frontier, last = self._heap, [(self._heap[0], 0)], None
        while frontier:
            place, index = heapq.heappop(frontier)
            if place != last and place in self.by_rank:
                yield self.by_rank[place]
            last = place
            for child in range(2 * index + 1, min(2 * index + 3, len(heap))):
                heapq.heappush(frontier, (heap[child], child))


class JobQueues(dict[K, JobQueue]):
    """A JobQueue for each key that has any job."""

    def add(self, key: K, job: WaitingJob) -> None:
        if key in self:
            self[key].add(job)
        else:
            self[key] = JobQueue(job)

    def discard(self, key: K, job: WaitingJob) -> None:
        if key in self and self[key].discard(job) and not self[key]:
            del self[key]

    def before(self, key: K, job: WaitingJob, most: int) -> list[WaitingJob]:
        return self[key].before(job, most) if key in self else []
