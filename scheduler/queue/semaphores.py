"""Keys and named limits as semaphores, and the jobs and gangs that wait for each.

A waiter is out of its shape's queue, so it blocks no other job.
"""

import math
from collections import Counter, OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Literal, NamedTuple

from allotment.model.reasons import WaitReason
from allotment.model.records import Booking, WaitingJob
from allotment.policy.placement.limits import LIMIT_RATE, limit_of, places_left, within_quotas
from allotment.scheduler.cluster.ledger import Ledger
from allotment.scheduler.cluster.prospects import Prospects
from allotment.scheduler.queue.job_queue import (
    AT_ONCE,
    LOOKAHEAD,
    JobQueue,
    JobQueues,
    QueueName,
    precedence,
    queue_name,
    unit_of,
)
from allotment.scheduler.queue.token_turns import TokenTurns


class Semaphore(NamedTuple):
    """A key, which has one place, or a named limit, which may have several and a rate.

    A `shared` one is a key as those see it that hold it without waiting for it. It is open unless it is kept.
    """

    kind: Literal[WaitReason.MUTEX, WaitReason.LIMIT]
    key: str
    shared: bool = False


def has_semaphores(job: WaitingJob) -> bool:
    return bool(job.spec.waits_for or job.spec.limits or job.spec.holds)


def held_by(booking: Booking) -> list[Semaphore]:
    return _semaphores(booking.holds, booking.limits)


def _semaphores(keys: Sequence[str], limits: Sequence[str]) -> list[Semaphore]:
    return [Semaphore(WaitReason.MUTEX, key) for key in keys] + [Semaphore(WaitReason.LIMIT, key) for key in limits]


def _awaited(jobs: Sequence[WaitingJob]) -> Mapping[Semaphore, int]:
    """How many places a job or a gang needs free at each semaphore."""
    if len(jobs) == 1:
        return dict.fromkeys(_semaphores(jobs[0].spec.waits_for, jobs[0].spec.limits), 1)
    counts = Counter(each for job in jobs for each in _semaphores(job.spec.waits_for, job.spec.limits))
    return {semaphore: count if semaphore.kind is WaitReason.LIMIT else 1 for semaphore, count in counts.items()}


def _to_pass(jobs: Sequence[WaitingJob]) -> dict[Semaphore, int]:
    """The same, and the keys that they only hold."""
    held = (key for job in jobs for key in job.spec.holds if key not in job.spec.waits_for)
    return {**_awaited(jobs), **{Semaphore(WaitReason.MUTEX, key, shared=True): 1 for key in held}}


def _takes(jobs: Sequence[WaitingJob], semaphore: Semaphore) -> bool:
    return semaphore.kind is WaitReason.LIMIT or any(semaphore.key in job.spec.holds for job in jobs)


class _Contender(NamedTuple):
    """A job or a gang, and the places that it needs free."""

    members: Sequence[WaitingJob]
    awaited: Mapping[Semaphore, int]


class SemaphoreWaiters:
    """Waiters by semaphore, and the rule for when what is free at one is kept for an earlier job.

    Every queued job contends at each semaphore that it awaits, and a gang does so as its first member. A contender
    keeps places only from jobs that come after it, so no two can wait for each other.
    """

    def __init__(self, ledger: Ledger, tokens: TokenTurns, prospects: Prospects, patience: float) -> None:
        self._cluster = ledger
        self._tokens = tokens
        self._prospects = prospects
        self._patience = patience
        self.waiters: dict[Semaphore, dict[QueueName, JobQueue]] = {}
        # The job for which another has been refused.
        self.kept_for: dict[Semaphore, str] = {}
        self._contenders: JobQueues[Semaphore] = JobQueues()
        self._gangs: dict[str, _Contender] = {}
        # Those that could not start have left the contenders. The first so many may have better prospects now.
        self._unfit: OrderedDict[str, WaitingJob] = OrderedDict()
        self._to_reconsider = 0

    def waiting_queues(self, now: float) -> Iterator[tuple[WaitReason, JobQueue]]:
        """Yield each queue of waiters with its reason. Cycles may run between two."""
        for semaphore, queues in self.waiters.copy().items():
            is_shut = self._places(semaphore) <= 0 or semaphore in self.kept_for
            for queue in filter(None, list(queues.values())):
                if is_shut:
                    yield semaphore.kind, queue
                else:
                    # At an open semaphore, the first of each queue has been woken and lacks room.
                    yield (
                        WaitReason.CAPACITY if self._has_token(semaphore, queue.first, now) else WaitReason.RATE,
                        queue,
                    )

    # Joining and leaving.

    def contend(self, jobs: Sequence[WaitingJob]) -> None:
        """Take a job, or a gang that is whole."""
        first = jobs[0]
        if (first.gang and first.gang.id in self._gangs) or not (awaited := _awaited(jobs)):
            return
        if first.gang:
            self._gangs[first.gang.id] = _Contender(jobs, awaited)
        for semaphore in awaited:
            self._contenders.add(semaphore, first)

    def withdraw(self, job: WaitingJob) -> list[Semaphore]:
        """Return the semaphores at which that may let another by."""
        gang = self._gangs.pop(job.gang.id, None) if job.gang else None
        jobs = gang.members if gang else [job]
        self._unfit.pop(unit_of(job), None)
        for semaphore in _to_pass(jobs):
            self._contenders.discard(semaphore, jobs[0])
            self._unpark(semaphore, job)
        return self.affected_by(jobs)

    def affected_by(self, jobs: Sequence[WaitingJob]) -> list[Semaphore]:
        shared = (Semaphore(WaitReason.MUTEX, key, shared=True) for job in jobs for key in job.spec.waits_for)
        return [each for each in (*_to_pass(jobs), *shared) if each in self.waiters or each in self.kept_for]

    def park(self, semaphore: Semaphore, job: WaitingJob) -> None:
        queues, name = self.waiters.setdefault(semaphore, {}), queue_name(job)
        if name in queues:
            queues[name].add(job)
        else:
            queues[name] = JobQueue(job)

    def reconsider(self) -> None:
        self._to_reconsider = len(self._unfit)

    def readmit_some(self) -> bool:
        """Let some of those that are to be reconsidered contend again, and say whether there are more."""
        if not self._to_reconsider:
            return False
        self._to_reconsider = min(self._to_reconsider, len(self._unfit))
        for _ in range(min(self._to_reconsider, AT_ONCE)):
            self._to_reconsider -= 1
            first = self._unfit.popitem(last=False)[1]
            for semaphore in self._contender(first).awaited:
                self._contenders.add(semaphore, first)
        return self._to_reconsider > 0

    # Who may pass.

    def blocker(self, jobs: Sequence[WaitingJob], now: float) -> Semaphore | None:
        """Name a semaphore that has too few places for a job or a gang, or keeps them for another. Rates aside."""
        if not (jobs[0].gang or has_semaphores(jobs[0])):
            return None
        return next((each for each, places in _to_pass(jobs).items() if self._blocks(each, jobs, places, now)), None)

    def rivals_for_full_limits(self, jobs: Sequence[WaitingJob], now: float) -> list[WaitingJob] | None:
        """If only full limits block these jobs, return the earlier jobs that a freed place would be kept for."""
        rivals = []
        for semaphore, places in _to_pass(jobs).items():
            if semaphore.kind is WaitReason.LIMIT and self._places(semaphore) < places:
                rivals.append(self._keeper(semaphore, jobs, places, now))
            elif self._blocks(semaphore, jobs, places, now):
                return None
        return list(filter(None, rivals))

    def wake_next(self, semaphore: Semaphore, now: float) -> Iterator[WaitingJob | None]:
        """Unpark the first waiter of each queue that may now pass: one that fits nowhere must not stop the rest.

        Yield None for a queue that stays, so that the caller can stop between any two.
        """
        self.kept_for.pop(semaphore, None)
        if semaphore not in self.waiters or self._places(semaphore) <= 0:
            return
        for queue in sorted(self.waiters[semaphore].values(), key=attrgetter("first_rank")):
            job = queue.first
            if not queue or (semaphore in self.kept_for and _takes([job], semaphore) and not job.spec.sent_by):
                yield None
            elif self._has_token(semaphore, job, now) and not self._blocks(semaphore, [job], 1, now):
                self._unpark(semaphore, job)
                yield job
            elif semaphore.kind is WaitReason.LIMIT and semaphore not in self.kept_for:
                return
            else:
                yield None

    def wake_to_preempt(self, limit: Semaphore) -> WaitingJob | None:
        """Unpark a full limit's first waiter, if it outranks a preemptible job that has a place."""
        if limit not in self.waiters or self._places(limit) > 0:
            return None
        job = min(self.waiters[limit].values(), key=attrgetter("first_rank")).first
        users = self._cluster.limit_users.get(limit.key, {}).values()
        if not any(user.preemptible and user.priority < job.priority for user in users):
            return None
        self._unpark(limit, job)
        return job

    def top_priority(self, key: str) -> float:
        """The highest priority that waits for a key, which its holders inherit."""
        queues = self.waiters.get(Semaphore(WaitReason.MUTEX, key), {}).values()
        return max((queue.first.priority for queue in queues), default=-math.inf)

    def _blocks(self, semaphore: Semaphore, jobs: Sequence[WaitingJob], places: int, now: float) -> bool:
        if self._places(semaphore) < places:
            return True
        if keeper := _takes(jobs, semaphore) and self._keeper(semaphore, jobs, places, now):
            self.kept_for[semaphore] = keeper.id
        return bool(keeper)

    def _keeper(self, semaphore: Semaphore, jobs: Sequence[WaitingJob], places: int, now: float) -> WaitingJob | None:
        """Find an earlier job that needs what these would take, and is owed it."""
        left = 0 if semaphore.shared else self._places(semaphore) - places
        if left == math.inf or (left > 0 and not self._gangs):
            return None
        awaited = Semaphore(semaphore.kind, semaphore.key)
        for earlier in self._contenders.before(awaited, jobs[0], LOOKAHEAD):
            contender = self._contender(earlier)
            if contender.awaited[awaited] <= left or self._waits_for_sender(contender, jobs[0]):
                continue
            if not self._prospects.could_start(contender.members):
                self._unfit[unit_of(earlier)] = earlier
                for each in contender.awaited:
                    self._contenders.discard(each, earlier)
            elif self._is_owed(contender, semaphore, jobs[0], now):
                return earlier
        return None

    def _waits_for_sender(self, contender: _Contender, job: WaitingJob) -> bool:
        """The sender may be blocked on the job, and then what is kept from that would never be of use."""
        for semaphore, places in contender.awaited.items() if job.spec.sent_by else ():
            index = self._cluster.limit_users if semaphore.kind is WaitReason.LIMIT else self._cluster.holders
            holders = index.get(semaphore.key, {}).values()
            if self._places(semaphore) < places and any(holder.job in job.spec.sent_by for holder in holders):
                return True
        return False

    def _is_owed(self, contender: _Contender, semaphore: Semaphore, passer: WaitingJob, now: float) -> bool:
        jobs, first = contender.members, contender.members[0]
        if now - first.ready_at >= self._patience or precedence(first) > precedence(passer):
            # A key that it only waits for is kept last, since that shuts out holders that could all run at once.
            taken = ((each, places) for each, places in contender.awaited.items() if _takes(jobs, each))
            return _takes(jobs, semaphore) or all(self._places(each) >= places for each, places in taken)
        # Until then, only a single job that lacks nothing but room has what it would take kept for it.
        if first.gang or semaphore.shared or not _takes(jobs, semaphore) or not within_quotas(self._cluster, jobs):
            return False
        return not any(self._is_parked(each, first) for each in _to_pass(jobs) if each != semaphore)

    def _contender(self, first: WaitingJob) -> _Contender:
        return self._gangs[first.gang.id] if first.gang else _Contender([first], _awaited([first]))

    def _places(self, semaphore: Semaphore) -> float:
        if semaphore.kind is WaitReason.LIMIT:
            return places_left(self._cluster, semaphore.key)
        return semaphore.shared or semaphore.key not in self._cluster.holders

    def _has_token(self, semaphore: Semaphore, job: WaitingJob, now: float) -> bool:
        limit = limit_of(self._cluster.config, semaphore.key) if semaphore.kind is WaitReason.LIMIT else None
        return not (limit and limit.rate) or self._tokens.has_token_for(
            job, LIMIT_RATE + semaphore.key, limit.rate, now
        )

    def _is_parked(self, semaphore: Semaphore, job: WaitingJob) -> bool:
        return job in self.waiters.get(semaphore, {}).get(queue_name(job), ())

    def _unpark(self, semaphore: Semaphore, job: WaitingJob) -> None:
        queues, name = self.waiters.get(semaphore), queue_name(job)
        if queues and name in queues and queues[name].discard(job) and not queues[name]:
            del queues[name]
            if not queues:
                del self.waiters[semaphore]
