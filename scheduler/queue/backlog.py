"""The engine's part that has every waiting job, and answers "which job is next"."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice

from allotment.model.quantities import format_duration
from allotment.model.reasons import EndReason, WaitReason
from allotment.model.records import Booking, Expiry, JobEnded, JobState, WaitingJob
from allotment.policy.placement.limits import LIMIT_RATE, rates_of
from allotment.policy.sizing.sizer import Sizer
from allotment.scheduler.cluster.feasible_nodes import FeasibleNodes
from allotment.scheduler.cluster.ledger import NodeChange
from allotment.scheduler.cluster.prospects import Prospects
from allotment.scheduler.queue.fair_share import FairShare
from allotment.scheduler.queue.held_jobs import HeldJobs
from allotment.scheduler.queue.job_queue import AT_ONCE, rank
from allotment.scheduler.queue.learning import Learning
from allotment.scheduler.queue.pause_review import PauseReview
from allotment.scheduler.queue.positions import Positions
from allotment.scheduler.queue.prerequisites import Prerequisites
from allotment.scheduler.queue.priority_inheritance import PriorityInheritance
from allotment.scheduler.queue.rates import Rates
from allotment.scheduler.queue.semaphores import Semaphore, SemaphoreWaiters, has_semaphores, held_by
from allotment.scheduler.queue.shape_queues import FreedRoom, ShapeQueue, ShapeQueues, Until
from allotment.scheduler.queue.timers import Timers
from allotment.scheduler.queue.token_turns import TokenTurns

# A queue timeout waits for a full pass, so that the job has had its chance, but no longer than this.
TIMEOUT_PATIENCE = 1.0
MAX_TURNS_SHOWN = 1000


class Backlog:
    """All waiting jobs. Each is `held`, in one of the `queues`, or parked on one of the `semaphores`.

    `changed_nodes` are those whose room has not yet been offered to the queues that are parked for lack of it.
    """

    def __init__(self, feasible: FeasibleNodes, prospects: Prospects, patience: float) -> None:
        """After `patience` seconds, all that a job needs of keys, limits and rates is kept for it."""
        ledger = self._ledger = feasible.ledger
        self.feasible = feasible
        self.jobs: dict[str, WaitingJob] = {}
        self.held = HeldJobs()
        sizer = Sizer(ledger)
        self.fair_share = FairShare(ledger)
        self.queues = ShapeQueues(self.fair_share, Positions(sizer))
        self.rates = Rates()
        self.tokens = TokenTurns(ledger, self.rates, prospects, patience)
        self.semaphores = SemaphoreWaiters(ledger, self.tokens, prospects, patience)
        self.learning = Learning(ledger, sizer, self.queues, prospects)
        self.changed_nodes: set[str] = set()
        self._has_changes = False
        self._prospects = prospects
        self._prerequisites = Prerequisites()
        self._inheritance = PriorityInheritance()
        self._pausing = PauseReview(self.jobs, self.held)
        self._arrived: dict[str, WaitingJob] = {}
        self._semaphores_to_wake: dict[Semaphore, None] = {}
        self._waking: Iterator[WaitingJob | None] | None = None
        # Limits whose first waiter may yet preempt for a place.
        self._contested: dict[Semaphore, None] = {}
        self._expiries = Timers()
        self._queue_timeouts = Timers()
        ledger.subscribe(NodeChange.LAYOUT, lambda: self.note_change(ledger.rows))

    @property
    def next_wake(self) -> float:
        return -math.inf if self.queues.has_work else self.next_change

    @property
    def next_change(self) -> float:
        """When the queues may next change by more than a placement, if no event comes first."""
        if self._has_changes or self._has_jobs_in_hand or self._ledger.outdated or self.learning.has_work:
            return -math.inf
        timers = self.held.delays.next_due, self._expiries.next_due, self._queue_timeouts.next_due
        return min(self._prerequisites.next_wake, self.tokens.next_wake, *timers)

    @property
    def turns(self) -> dict[str, str]:
        """For `why`: the job for which each key, limit or rate has refused another."""
        kept = islice(self.semaphores.kept_for.items(), MAX_TURNS_SHOWN)
        turns = {f"{'key' if semaphore.shared else semaphore.kind}:{semaphore.key}": job for semaphore, job in kept}
        return turns | {f"token:{name}": job for name, job in islice(self.tokens.kept_for.items(), MAX_TURNS_SHOWN)}

    @property
    def unqueued_precedence(self) -> float:
        """While `advance` has more to do, no job that it has yet to queue has a higher precedence than this."""
        return math.inf if self._has_jobs_in_hand else max(self.held.precedences, default=math.inf)

    # What events do to it.

    def admit(self, job: WaitingJob) -> None:
        self.jobs[job.id] = job
        if job.expires_at is not None:
            self._expiries.set(job.id, job.expires_at)
        if job.after and self._prerequisites.hold(job):
            self.held.add(job, WaitReason.PREREQUISITE)
            self._inheritance.release(job.id)
            self._inheritance.hold(job.id, job.spec.priority, self._prerequisites.awaited_by(job))
        elif self._let_in(job):
            self._arrived[job.id] = job

    def forget(self, job_id: str) -> None:
        if (job := self.jobs.pop(job_id, None)) is None:
            return
        self._take_out(job)
        self._arrived.pop(job_id, None)
        if job.after:
            self._prerequisites.forget(job_id)
        if job.expires_at is not None or job.spec.queue_timeout is not None:
            self._cancel_timers(job_id)

    def note_ended(self, event: JobEnded) -> None:
        """A workflow that has started no longer waits, but lends its priority to its jobs until this."""
        if job := self.jobs.get(event.id):
            self._forget_ended(job)
        if self._inheritance.held:
            self._inheritance.release(event.id)
        self._prerequisites.ended(event)

    def note_change(self, nodes: Iterable[str]) -> None:
        """Something has happened on these nodes that may let a parked queue go on."""
        self.changed_nodes.update(nodes)
        self._has_changes = True

    def note_released(self, booking: Booking) -> None:
        self.changed_nodes.add(booking.node)
        if booking.controller:
            self.changed_nodes.add(booking.controller)
        self._has_changes = True
        if booking.holds or booking.limits:
            self._wake(held_by(booking))
        if booking.shown:
            self.learning.note_released(booking)

    def note_refused(self, job: WaitingJob) -> None:
        """Its placement did not hold, so it waits again and has spent no token."""
        for name, rate in rates_of(self._ledger, job).items():
            self.rates.give_back(name, rate)
        self.admit(job)

    def note_new_limits(self) -> None:
        self._pausing.set(self._ledger.pauses)
        self.queues.set_order(self._ledger.config)
        self._wake(self.semaphores.waiters)
        self.queues.wake(Until.TOKEN)

    # What a cycle asks of it, in order.

    def take_expired(self, now: float, limit: int) -> list[Expiry]:
        """End the jobs that must not start any more."""
        due, message = self._expiries.take_due(now, limit), "it expired before it started"
        ended = [Expiry(self.jobs[job_id], JobState.CANCELLED, EndReason.EXPIRED, message) for job_id in due]
        for expiry in ended:
            self._forget_ended(expiry.job)
        for expiry in self._prerequisites.take_ended(now, limit):
            self._forget_ended(expiry.job)
            ended.append(expiry)
        return ended

    def has_expired(self, now: float) -> bool:
        return self._expiries.next_due <= now

    def advance(self, now: float) -> bool:
        """Move into the queues some of the jobs whose time has come, and say whether there may be more."""
        if self._prospects.refresh():
            self.semaphores.reconsider()
            self.tokens.reconsider()
            self.wake_kept_semaphores()
        more_contenders = self.semaphores.readmit_some()
        for job in self._pausing.take_misplaced() if self._pausing.unreviewed else ():
            if job.id not in self._arrived:
                self._take_out(job)
                self._queue_or_delay(job, now)
        self._queue_released(now)
        self._pass_on_priorities(now)
        self._queue_arrivals(now)
        for job_id in self.held.delays.take_due(now, AT_ONCE):
            self.held.remove(job := self.jobs[job_id])
            self._queue_or_delay(job, now)
        self._wake_for_changes(now)
        self.wake_waiters(now)
        more_held = self._prerequisites.may_release_more or self._inheritance.has_changes
        is_due = min(self.held.delays.next_due, self.tokens.next_wake) <= now
        return more_contenders or more_held or is_due or self._has_jobs_in_hand

    def in_order(self, now: float, find_room: Callable[[float], FreedRoom]) -> Iterator[ShapeQueue]:
        """Yield the queue whose first job is next. The caller must take that job out or park the queue."""
        return self.queues.in_order(self.fair_share.begin_cycle(now), lambda: find_room(now))

    def park_on(self, semaphore: Semaphore, job: WaitingJob) -> None:
        self.queues.discard(job)
        self.semaphores.park(semaphore, job)
        self._wake(other for other in self.semaphores.affected_by([job]) if other != semaphore)
        if semaphore.kind is WaitReason.LIMIT and self._ledger.preemptible:
            self._contested[semaphore] = None

    def wake_kept_semaphores(self) -> None:
        """The jobs that they are kept for may no longer be able to run."""
        self._wake(self.semaphores.kept_for)

    def wake_waiters(self, now: float) -> bool:
        """Wake some of the queues and the waiters that may now go on, and say whether there are more."""
        if self._waking or self._semaphores_to_wake:
            self._waking, steps = self._waking or self._woken(now), 0
            for job in islice(self._waking, AT_ONCE):
                steps += 1
                if job:
                    self.queues.add(job)
            if steps < AT_ONCE:
                self._waking = None
        if self.queues.to_wake:
            self.queues.wake_some()
        return bool(self._waking or self.queues.to_wake)

    def note_placed(self, job: WaitingJob, now: float) -> bool:
        """Say whether it took a token."""
        self.forget(job.id)
        for name, rate in (rates := rates_of(self._ledger, job)).items():
            self.rates.take(name, rate, rank(job), now)
        return bool(rates)

    def take_while(self, first: ShapeQueue, wanted: Callable[[WaitingJob], bool], most: int) -> list[WaitingJob]:
        """Forget the jobs that come next, as ShapeQueues does. None that is wanted may wait for a key or a limit."""
        jobs = self.queues.take_while(first, wanted, most)
        for job in jobs:
            del self.jobs[job.id]
            if job.expires_at is not None or job.spec.queue_timeout is not None:
                self._cancel_timers(job.id)
        return jobs

    def end_cycle(self, now: float) -> None:
        if not self.queues.has_work and not self._has_changes:
            self.changed_nodes.clear()
        self.fair_share.end_cycle(now)

    def take_timed_out(self, now: float, limit: int) -> list[Expiry]:
        ended = []
        for job_id in self._queue_timeouts.take_due(now - TIMEOUT_PATIENCE if self.queues.has_work else now, limit):
            job = self.jobs[job_id]
            within = format_duration(job.spec.queue_timeout or 0)
            ended.append(Expiry(job, JobState.FAILED, EndReason.QUEUE_TIMEOUT, f"not placed within {within}"))
            self._forget_ended(job)
        return ended

    def priority_of(self, booking: Booking) -> float:
        """A running job's priority, with what it inherits from the jobs that wait for it or for its keys."""
        from_keys = map(self.semaphores.top_priority, booking.holds)
        return max([self._inheritance.of(booking.job, booking.priority), *from_keys])

    @property
    def _has_jobs_in_hand(self) -> bool:
        is_waking = self._semaphores_to_wake or self._waking or self.queues.to_wake
        return bool(self._arrived or is_waking or self._pausing.unreviewed)

    def _queue_released(self, now: float) -> None:
        for job in self._prerequisites.take_ready(now):
            self._take_out(job)
            self._inheritance.release(job.id)
            self.jobs[job.id] = job
            if self._let_in(job):
                self._queue_or_delay(job, now)

    def _pass_on_priorities(self, now: float) -> None:
        for job_id in self._inheritance.take_changed():
            is_queued = job_id in self.jobs and job_id not in self.held.reasons and job_id not in self._arrived
            if is_queued and self._inherited_priority(job := self.jobs[job_id]) != job.priority:
                self._take_out(job)
                self._queue_or_delay(job, now)

    def _queue_arrivals(self, now: float) -> None:
        arrived = self._arrived
        for job in list(islice(arrived.values(), AT_ONCE)):
            del arrived[job.id]
            self._queue_or_delay(job, now)
        if not arrived:
            # A dict keeps its size until it is cleared.
            arrived.clear()

    def _wake_for_changes(self, now: float) -> None:
        if due := self.tokens.take_due(now):
            limits = (name.removeprefix(LIMIT_RATE) for name in due if name.startswith(LIMIT_RATE))
            self._wake(Semaphore(WaitReason.LIMIT, key) for key in limits)
            self.queues.wake(Until.TOKEN)
        if due or self._has_changes:
            self.queues.wake(Until.GANG_READY)
            for limit in list(self._contested):
                if job := self.semaphores.wake_to_preempt(limit):
                    self.queues.add(job)
                else:
                    del self._contested[limit]
        if self._has_changes:
            self._has_changes = False
            self.queues.note_new_room()
            # A change on one node can lift a rule on any other.
            self.queues.wake(Until.ANY_CHANGE)

    def _woken(self, now: float) -> Iterator[WaitingJob | None]:
        while self._semaphores_to_wake:
            semaphore = self._semaphores_to_wake.popitem()[0]
            if semaphore in self.semaphores.kept_for:
                self.queues.wake(Until.GANG_READY)
            yield from self.semaphores.wake_next(semaphore, now)
            yield None

    def _let_in(self, job: WaitingJob) -> bool:
        """Say whether it may queue once it is due, and if not hold it."""
        if job.spec.queue_timeout is not None:
            self._queue_timeouts.set(job.id, job.ready_at + job.spec.queue_timeout)
        if not job.resolved:
            self.held.add(job, WaitReason.UNREGISTERED)
        elif not (job.gang.quorum if job.gang else not job.spec.gang):
            self.held.add(job, WaitReason.GANG)
        else:
            return True
        return False

    def _queue_or_delay(self, job: WaitingJob, now: float) -> None:
        if job.ready_at > now or (self._ledger.pauses and self._ledger.pauses.holding(job.task, job.spec)):
            self.held.add(job, WaitReason.DELAYED if job.ready_at > now else WaitReason.PAUSED)
            return
        if job.id in self._inheritance.pulls or job.inherited is not None:
            priority = self._inherited_priority(job)
            job = self.jobs[job.id] = replace(job, inherited=priority if priority > job.spec.priority else None)
        self.queues.add(job)
        if (job.spec.waits_for or job.spec.limits) and not job.gang:
            self.semaphores.contend([job])

    def _take_out(self, job: WaitingJob) -> None:
        if job.id in self.held.reasons:
            self.held.remove(job)
        elif job.id not in self._arrived:
            self.queues.discard(job)
            if job.gang or has_semaphores(job):
                self._wake(self.semaphores.withdraw(job))
            if self.tokens.turns:
                self.tokens.withdraw(job)

    def _forget_ended(self, job: WaitingJob) -> None:
        self.forget(job.id)
        # A running job that had inherited its priority may now be open to preemption.
        if self._ledger.preemptible and (job.after or job.spec.waits_for):
            self._has_changes = True

    def _wake(self, semaphores: Iterable[Semaphore]) -> None:
        self._semaphores_to_wake |= dict.fromkeys(semaphores)

    def _cancel_timers(self, job_id: str) -> None:
        self._expiries.cancel(job_id)
        self._queue_timeouts.cancel(job_id)

    def _inherited_priority(self, job: WaitingJob) -> int:
        return self._inheritance.of(job.id, job.spec.priority)
