"""The scheduling algorithm: one pass over the waiting jobs, which places each in its turn or parks its queue.

Like jobs share a queue, and only its first job is tried. A queue that is parked costs nothing until what it waits
for has happened, so a cycle's time does not depend on the size of the backlog. When much happens at once, the
cycle stops as its time runs out, and the next goes on from there.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from allotment.model.reasons import WaitReason
from allotment.model.records import Booking, Expiry, Placement, Preemption, Shape, WaitingJob
from allotment.policy.placement.fits import Fit
from allotment.policy.placement.limits import LIMIT_RATE, within_quotas
from allotment.policy.placement.rules import depends_only_on_room
from allotment.scheduler.cluster.ledger import Ledger
from allotment.scheduler.fastpath.batch_placer import BatchPlacer
from allotment.scheduler.placement.placer import Placer
from allotment.scheduler.queue.backlog import Backlog
from allotment.scheduler.queue.job_queue import precedence
from allotment.scheduler.queue.semaphores import Semaphore
from allotment.scheduler.queue.shape_queues import ShapeQueue, Until
from allotment.scheduler.reservations.reservations import Reservations

# A plan is committed by one script, which holds up all of Redis.
MAX_PLAN_ITEMS = 500
# The rest of a cycle's 50 ms is for the job in hand, and for bringing the reservations up to date.
PLACING_TIME = 0.03


@dataclass(slots=True)
class Plan:
    """The decisions of one cycle, for the leader to commit. `clocks` are those of the rates that have changed."""

    placements: list[Placement] = field(default_factory=list)
    expiries: list[Expiry] = field(default_factory=list)
    preemptions: list[Preemption] = field(default_factory=list)
    clocks: dict[str, float] = field(default_factory=dict)

    @property
    def items(self) -> int:
        return len(self.placements) + len(self.preemptions)


def _finish(step: Callable[[float], bool], now: float, out_of_time: Callable[[], bool]) -> bool:
    """Repeat a step for as long as it has more to do, and say whether there was time for it all."""
    while step(now):
        if out_of_time():
            return False
    return True


class Cycle:
    """One run of the algorithm over the engine's parts, at the time `now`."""

    def __init__(
        self,
        ledger: Ledger,
        backlog: Backlog,
        placer: Placer,
        reservations: Reservations,
        batch_placer: BatchPlacer | None,
        now: float,
    ) -> None:
        self._ledger = ledger
        self._backlog = backlog
        self._placer = placer
        self._reservations = reservations
        self._batch_placer = batch_placer
        self._now = now
        self._plan = Plan()
        # Room only shrinks within a cycle, so one refusal holds for the like jobs of every tenant.
        self._without_room: set[Shape] = set()
        self._unplaceable_gangs: set[Hashable] = set()

    def run(self, out_of_time: Callable[[], bool]) -> Plan:
        backlog, reservations, plan, now = self._backlog, self._reservations, self._plan, self._now
        self._ledger.refresh()

        # 1. End the jobs that must not start any more. Nothing is placed until all of them are out of the way.
        self._end(backlog.take_expired(now, MAX_PLAN_ITEMS))
        if plan.expiries and backlog.has_expired(now):
            return plan

        # 2. Queue the jobs that are new, whose delay is over, whose parents have ended, or whose key or token has come.
        reservations.begin_cycle(now)
        self._placer.ranker.begin_cycle()
        for job in backlog.learning.review_some():
            self._note_resized(job)
        all_queued = _finish(backlog.advance, now, out_of_time)

        # 3. Give each queue that is awake its turn: by priority, then fair share, then order of submission. If some
        # jobs are still to be queued, only those go that outrank them all.
        unqueued, shortcut = -math.inf if all_queued else backlog.unqueued_precedence, self._batch_placer
        for queue in backlog.in_order(now, reservations.find_room):
            if not all_queued and precedence(queue.first) <= unqueued:
                break
            if all_queued and shortcut and (batch := shortcut.place(queue, MAX_PLAN_ITEMS - plan.items, now)):
                plan.placements += batch
            else:
                self._take_turn(queue)
            if not _finish(backlog.wake_waiters, now, out_of_time) or plan.items >= MAX_PLAN_ITEMS or out_of_time():
                break
        backlog.end_cycle(now)

        # 4. Fail the jobs that have waited too long, and stop those that are in the way of a reservation.
        if all_queued:
            self._end(backlog.take_timed_out(now, MAX_PLAN_ITEMS))
        plan.preemptions += reservations.end_cycle(now)
        plan.clocks = backlog.rates.take_changed()
        return plan

    def _take_turn(self, queue: ShapeQueue) -> None:
        """Place the queue's first job, or its whole gang. Otherwise park the queue, or take that job out of it."""
        backlog, jobs, now = self._backlog, queue.next_jobs(), self._now
        if backlog.learning.size_all(jobs):
            self._note_resized(jobs[0])
        if jobs[0].gang and not self._gather(jobs):
            backlog.queues.park(queue, Until.GANG_READY, WaitReason.GANG)
            self._reservations.drop(jobs[0].id)
        elif semaphore := backlog.semaphores.blocker(jobs, now):
            self._wait_for_place(queue, semaphore)
        elif rate := backlog.tokens.blocker(jobs, now):
            self._wait_for_token(queue, jobs, rate)
        elif not within_quotas(self._ledger, jobs):
            backlog.wake_kept_semaphores()
            self._block(queue, Until.ANY_CHANGE, WaitReason.QUOTA)
        elif jobs[0].gang:
            self._try_gang(queue, jobs)
        else:
            self._try_job(queue, jobs[0])

    def _note_resized(self, job: WaitingJob) -> None:
        """To the policy's mix of recent jobs, it is a job of another shape."""
        self._placer.ranker.note_arrival(job)
        self._reservations.note_resized(job)

    def _gather(self, members: Sequence[WaitingJob]) -> bool:
        """Say whether a gang is whole and its earlier processes are gone. If so it contends for keys and limits."""
        if not all(m.gang and m.gang.quorum == len(members) and m.gang.id not in self._ledger.gangs for m in members):
            return False
        self._backlog.semaphores.contend(members)
        return True

    def _wait_for_place(self, queue: ShapeQueue, semaphore: Semaphore) -> None:
        """A job that waits for a key or a limit keeps no room and no token, unless it preempts for its place."""
        backlog, job = self._backlog, queue.first
        if (preemptions := self._reservations.preempt_for_places(queue, self._now)) is not None:
            self._plan.preemptions += preemptions
            return
        if job.gang:
            backlog.queues.park(queue, Until.GANG_READY, WaitReason.GANG)
        else:
            backlog.park_on(semaphore, job)
        backlog.tokens.withdraw(job)
        self._reservations.drop(job.id)

    def _wait_for_token(self, queue: ShapeQueue, jobs: Sequence[WaitingJob], rate: str) -> None:
        """A task's rate holds for its whole queue, and a limit's only for the jobs that name it."""
        backlog, job = self._backlog, jobs[0]
        backlog.tokens.note_lacks_token(jobs, rate, job in self._reservations.table, self._now)
        if rate.startswith(LIMIT_RATE) and not job.gang:
            backlog.park_on(Semaphore(WaitReason.LIMIT, rate.removeprefix(LIMIT_RATE)), job)
        else:
            backlog.queues.park(queue, Until.TOKEN, WaitReason.RATE)
        self._reservations.note_lacks_token(jobs, rate, self._now)

    def _try_job(self, queue: ShapeQueue, job: WaitingJob) -> None:
        ranker, reservations = self._placer.ranker, self._reservations
        is_refused = self._without_room and job.shape in self._without_room
        if is_refused or (fit := ranker.best(job)) is None:
            if depends_only_on_room(self._ledger, job) or ranker.lacks_only_room(job):
                self._without_room.add(job.shape)
                self._block(queue, Until.ROOM, WaitReason.CAPACITY)
            else:
                self._block(queue, Until.ANY_CHANGE, None)
            return

        # The job fits, but must not starve the blocked jobs that it is about to pass.
        reservations.reserve_before(job, self._now)
        booking = self._placer.best_booking(job, fit, self._now)
        if reservations.table.is_unaffected_by(booking):
            self._place(job, fit, booking)
        elif not self._backfill([job]):
            only_room = depends_only_on_room(self._ledger, job) and not reservations.table.wide
            self._block(queue, Until.ROOM if only_room else Until.ANY_CHANGE, WaitReason.RESERVED)

    def _try_gang(self, queue: ShapeQueue, members: Sequence[WaitingJob]) -> None:
        """Place all of a gang's members or park its queue, so that no gang holds room while it waits for more."""
        reservations, now = self._reservations, self._now
        ahead = reservations.backfill.ahead_of(members[0], now)
        demand = (*((job.task, job.spec.queue_key, job.spec.holds, job.spec.waits_for) for job in members), *ahead)
        if demand not in self._unplaceable_gangs:
            # Room is reserved for others only if the gang would really pass them.
            if reservations.blocked and reservations.backfill.find(members, ahead, now):
                reservations.reserve_before(members[0], now)
            if self._backfill(members):
                return
        self._unplaceable_gangs.add(demand)
        self._block(queue, Until.ANY_CHANGE, WaitReason.GANG)

    def _backfill(self, jobs: Sequence[WaitingJob]) -> bool:
        """Place the jobs where they delay no reservation that comes before them. Say whether there was such a place."""
        backfill = self._reservations.backfill
        ahead = backfill.ahead_of(jobs[0], self._now)
        solution = backfill.find(jobs, ahead, self._now)
        for job, fit, booking in solution or ():
            backfill.note_placement(job, booking, ahead, self._now)
            self._place(job, fit, booking)
        return bool(solution)

    def _place(self, job: WaitingJob, fit: Fit, booking: Booking) -> None:
        is_paced = self._backlog.note_placed(job, self._now)
        booking.paced = is_paced and bool(booking.learned)
        self._placer.book(booking, fit)
        self._reservations.drop(job.id)
        self._reservations.note_booked(booking)
        self._plan.placements.append(Placement(job, booking, fit.usage.node.version, fit.choice))

    def _block(self, queue: ShapeQueue, until: Until, reason: WaitReason | None) -> None:
        """Park a queue that got no node. Its first job may preempt others now, or be given a reservation later."""
        self._backlog.tokens.note_lacks_room(queue.next_jobs(), self._now)
        self._plan.preemptions += self._reservations.block(queue, until, reason, self._now)

    def _end(self, expiries: Iterable[Expiry]) -> None:
        for expiry in expiries:
            self._reservations.drop(expiry.job.id)
            self._plan.expiries.append(expiry)
