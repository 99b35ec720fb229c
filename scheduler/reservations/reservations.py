"""The engine's part for jobs that find no room: it parks them, and reserves room or preempts others for them."""

import math
from collections.abc import Callable, Sequence

from allotment.model.queue_status import ReservationStatus
from allotment.model.reasons import WaitReason
from allotment.model.records import Booking, Preemption, WaitingJob
from allotment.policy.placement.limits import full_limits, rates_of
from allotment.scheduler.cluster.ledger import NodeChange
from allotment.scheduler.placement.placer import Placer
from allotment.scheduler.queue.backlog import Backlog
from allotment.scheduler.queue.room_waiters import Vacancy
from allotment.scheduler.queue.shape_queues import ShapeQueue, Until
from allotment.scheduler.queue.token_turns import TOKEN_PATIENCE
from allotment.scheduler.reservations.backfill import Backfill
from allotment.scheduler.reservations.blocked_jobs import BlockedJobs
from allotment.scheduler.reservations.earliest_start import EarliestStart
from allotment.scheduler.reservations.preemption import Preemptor
from allotment.scheduler.reservations.reservation import Reservation
from allotment.scheduler.reservations.review import ReservationReview
from allotment.scheduler.reservations.table import ReservationTable
from allotment.scheduler.reservations.vacancies import find_vacancies


class Reservations:
    """All reservations, and the blocked jobs that have none yet.

    A blocked job gets one only when another is about to pass it, so a cluster that starves nobody pays for no search.
    """

    def __init__(self, backlog: Backlog, placer: Placer, reserve_after: float, grace: float) -> None:
        ledger = self._ledger = backlog.feasible.ledger
        self._backlog = backlog
        self._queues = backlog.queues
        self._search = EarliestStart(backlog.feasible, placer, backlog.priority_of)
        self.table = ReservationTable(ledger)
        self._review = ReservationReview(self.table, self._search, self._on_change)
        self._preemptor = Preemptor(self.table, self._search, self._review, grace)
        self.backfill = Backfill(self.table, self._review, placer, grace)
        self.blocked = BlockedJobs(backlog.fair_share, self.table, self._review, reserve_after)
        ledger.subscribe(NodeChange.STATE, self.blocked.reconsider_all)
        self.drop, self.note_booked, self.end_cycle = (
            self._review.drop,
            self.table.note_booked,
            self._preemptor.take_due,
        )

    @property
    def next_wake(self) -> float:
        wake = math.inf
        for each in self.table.in_order:
            wake = min(wake, self._review.next_due(each), self._preemptor.due(each))
        return wake

    def status(self) -> list[ReservationStatus]:
        return [
            ReservationStatus(
                jobs=[job.id for job in each.jobs],
                nodes=sorted({booking.node for booking in each.opening.bookings}),
                start=each.start,
                preempting=[b.job for b in each.opening.awaited if b.id in self._search.leaving],
                wide=each in self.table.wide,
            )
            for each in self.table.in_order
        ]

    def drop_paused(self) -> None:
        for each in list(self.table.in_order):
            if any(self._ledger.pauses.holding(job.task, job.spec) for job in each.jobs):
                self.drop(each.first.id)

    def begin_cycle(self, now: float) -> None:
        self.table.note_overruns(now)
        self._review.begin_cycle(now)
        self.blocked.begin_cycle(len(self._queues.by_name))

    def find_room(self, now: float) -> tuple[list[Vacancy], float]:
        """Return the room on the nodes that have changed, and the priority above which a job may preempt."""
        vacancies = find_vacancies(self._ledger, self._backlog.changed_nodes, self.table, self._review, now)
        return vacancies, self._lowest_preemptible

    def block(self, queue: ShapeQueue, until: Until, reason: WaitReason | None, now: float) -> list[Preemption]:
        """Park a queue whose first job got no node, and return the jobs to preempt for it."""
        if own := self.table.by_job.get(queue.first.id):
            own.lapses_at = math.inf
        if (preemptions := self._preempt_for(queue, self._goes_alone, now)) is None:
            self._park(queue, until, reason)
        return preemptions or []

    def preempt_for_places(self, queue: ShapeQueue, now: float) -> list[Preemption] | None:
        """Return the victims that free a place under a limit for the first job, and park it. None if none would."""
        job, backlog, users = queue.first, self._backlog, self._ledger.limit_users
        if job.priority <= self._lowest_preemptible:
            return None
        jobs, leaving = queue.next_jobs(), self._search.leaving
        holders = (booking for key in full_limits(self._ledger, jobs) for booking in users.get(key, {}).values())
        if not any(booking.id in leaving or self._search.may_preempt(job, booking) for booking in holders):
            return None
        # Nothing is stopped for a place that the job could not use, or that would go to another.
        rivals = backlog.semaphores.rivals_for_full_limits(jobs, now)
        if rivals is None or not all(rival in self.table for rival in rivals) or backlog.tokens.blocker(jobs, now):
            return None
        return self._preempt_for(queue, self._shares_no_token, now)

    def reserve_before(self, passer: WaitingJob, now: float) -> None:
        """Reserve room for the jobs that this one is about to pass, if they are owed it."""
        for queue in self.blocked.take_owed(passer, now) if self.blocked else ():
            jobs, until, reason = queue.next_jobs(), queue.parked, queue.reason
            if jobs[0] in self.table or until not in (Until.ROOM, Until.ANY_CHANGE):
                continue
            if not self._could_start(jobs, now):
                self.blocked.set_aside(queue, until_nodes_change=True)
            elif self._is_held_back(jobs, now):
                self._queues.wake_queue(queue)
            elif not self._review.reserve(jobs, now):
                self.blocked.set_aside(queue, until_nodes_change=False)
            else:
                # The job behind it was refused too, and may be owed another.
                if reason is not WaitReason.QUOTA and self._goes_alone(queue):
                    self._queues.set_apart(jobs[0])
                    self._park(queue, until, reason, was_tried=False)
                own = self._queues.queue_of(jobs[0])
                # By its position it has gone ahead of other reservations, which may be all that kept it out.
                if jobs[0].position and self.table.in_order[-1].first is not jobs[0]:
                    self._queues.wake_queue(own)
                else:
                    self._park(own, until, reason, was_tried=False)

    def note_lacks_token(self, jobs: Sequence[WaitingJob], rate: str, now: float) -> None:
        """A job keeps its room while it waits for a token that is near."""
        if not (own := self.table.by_job.get(jobs[0].id)):
            return
        if self._backlog.tokens.is_near(jobs, rate, now):
            own.lapses_at = min(own.lapses_at, math.nextafter(now + TOKEN_PATIENCE, math.inf))
        else:
            self.drop(jobs[0].id)

    def note_resized(self, job: WaitingJob) -> None:
        """A waiting job keeps its reservation, which is fitted to its new amounts."""
        if own := self.table.by_job.get(job.id):
            own.stale = True
            self._backlog.note_change(own.nodes)

    def note_released(self, booking: Booking) -> None:
        self._search.leaving.pop(booking.id, None)
        if self.table.in_order:
            self.table.note_released(booking)

    def note_preempted(self, booking: Booking) -> None:
        """An earlier leader has told this job to stop."""
        if booking.id in self._ledger.bookings:
            self._search.leaving[booking.id] = -math.inf

    @property
    def _lowest_preemptible(self) -> float:
        priorities = self._ledger.preemptible_priorities
        return min(priorities) if priorities else math.inf

    def _on_change(self, reservation: Reservation) -> None:
        """It has ended, moved or been put off, any of which may let other jobs in."""
        self._backlog.note_change(reservation.nodes)
        self.blocked.reconsider()
        if (job := self._backlog.jobs.get(reservation.first.id)) and (queue := self._queues.find_queue(job)):
            self.blocked.add(queue)

    def _park(self, queue: ShapeQueue, until: Until, reason: WaitReason | None, was_tried: bool = True) -> None:
        job, reserved = queue.first, queue.first in self.table
        length = min(job.spec.timeout or math.inf, self._backlog.learning.estimate(job) or math.inf)
        self._queues.park(queue, until, reason, 0.0 if reserved or job.spec.preemptible else length, was_tried)
        if not reserved:
            self.blocked.add(queue)

    def _preempt_for(
        self, queue: ShapeQueue, goes_alone: Callable[[ShapeQueue], bool], now: float
    ) -> list[Preemption] | None:
        job = queue.first
        if job.priority <= self._lowest_preemptible or not self._could_start(jobs := queue.next_jobs(), now):
            return None
        if (preemptions := self._preemptor.make_room_for(jobs, now)) is not None:
            if goes_alone(queue):
                self._queues.set_apart(job)
            self._queues.park(self._queues.queue_of(job), Until.ANY_CHANGE, WaitReason.PREEMPTING)
        return preemptions

    def _goes_alone(self, queue: ShapeQueue) -> bool:
        """Under a limit or a rate only so many could start, so room is found for one at a time."""
        return not queue.first.spec.limits and self._shares_no_token(queue)

    def _shares_no_token(self, queue: ShapeQueue) -> bool:
        """Say whether the first job has others behind it, which no gang or rate ties to it."""
        return len(queue) > 1 and not (queue.first.gang or rates_of(self._ledger, queue.first))

    def _is_held_back(self, jobs: Sequence[WaitingJob], now: float) -> bool:
        """Say whether jobs that lacked room have come to wait for a key, a limit or a distant token."""
        if self._backlog.semaphores.blocker(jobs, now):
            return True
        rate = self._backlog.tokens.blocker(jobs, now)
        return rate is not None and not self._backlog.tokens.is_near(jobs, rate, now)

    def _could_start(self, jobs: Sequence[WaitingJob], now: float) -> bool:
        """Say whether room would be of any use to these jobs."""
        patience = jobs[0].spec.queue_timeout
        return (patience is None or now < jobs[0].ready_at + patience) and self._backlog.feasible.could_start(jobs)
