"""The scheduler itself: events and the time go in, and a plan comes out. It does no I/O and reads no clock."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from allotment.model.config import ClusterConfig, Policy
from allotment.model.placing.gangs import find_places
from allotment.model.placing.offers import Offer, bookings_for
from allotment.model.placing.room import Room
from allotment.model.quantities import format_duration
from allotment.model.records import (
    Booking,
    BookingReleased,
    Event,
    Expiry,
    JobEnded,
    JobState,
    Node,
    NodeRemoved,
    Placement,
    Preemption,
    WaitingJob,
)
from allotment.scheduler.placement.chooser import Chooser
from allotment.scheduler.placement.ledger import Ledger
from allotment.scheduler.queueing.mutexes import KeyWaiters
from allotment.scheduler.queueing.shapes import ShapeQueues
from allotment.scheduler.queueing.timers import Timers

# A plan is committed by one script, which holds up all of Redis.
MAX_PLAN_ITEMS = 500
# A queue timeout waits for a full pass, so that the job has had its chance, but no longer than this.
TIMEOUT_PATIENCE = 1.0


@dataclass(slots=True)
class Plan:
    placements: list[Placement] = field(default_factory=list)
    expiries: list[Expiry] = field(default_factory=list)
    preemptions: list[Preemption] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Queued:
    """Waiting jobs that are like `job`, and wait for one reason. The one that has waited longest began at `oldest`."""

    reason: str
    job: WaitingJob
    count: int
    oldest: float
    jobs: Iterable[WaitingJob]


class Engine:
    """A plan takes effect in memory at once. Call `undo` for each placement that Redis then refuses."""

    def __init__(
        self, policy: Policy, new_booking_id: Callable[[], str], keep_alive: Callable[[], None] = lambda: None
    ) -> None:
        """`keep_alive` is called throughout a gang's search, which cannot be cut short and may take seconds."""
        self._keep_alive = keep_alive
        self.ledger = Ledger()
        self.waiting: dict[str, WaitingJob] = {}
        self._new_booking_id = new_booking_id
        self._chooser = Chooser(self.ledger, policy)
        self._queues = ShapeQueues()
        self._key_waiters = KeyWaiters()
        self._delays = Timers()
        self._expiries = Timers()
        self._queue_timeouts = Timers()
        self._nodes_with_news: set[str] = set()

    def apply(self, events: Iterable[Event]) -> None:
        for event in events:
            match event:
                case WaitingJob():
                    if event.id not in self.waiting:
                        self._chooser.note_arrival(event)
                    self._forget(event.id)
                    self._admit(event)
                case JobEnded():
                    self._forget(event.id)
                case Booking():
                    self._release(event.id)
                    self.ledger.book(event)
                case BookingReleased():
                    self._release(event.id)
                case Node():
                    self.ledger.set_node(event)
                    self._nodes_with_news.add(event.spec.name)
                case NodeRemoved():
                    self.ledger.remove_node(event.name)
                case ClusterConfig():
                    self.ledger.set_config(event)

    def plan(self, now: float, out_of_time: Callable[[], bool] = lambda: False) -> Plan:
        """Run one cycle. One that is cut short resumes where it stopped, and `next_wake` says so."""
        plan = Plan()
        for job_id in self._expiries.take_due(now, MAX_PLAN_ITEMS):
            plan.expiries.append(self._expire(job_id, JobState.CANCELLED, "expired", "it expired before it started"))
        if plan.expiries and self._expiries.next_due <= now:
            return plan
        for job_id in self._delays.take_due(now):
            self._queues.add(self.waiting[job_id])
        self._wake_parked_shapes()

        unplaceable_gangs: set[Hashable] = set()
        for job in self._queues.in_order():
            plan.placements += self._try_gang(job, unplaceable_gangs) if job.gang else self._try_job(job)
            if len(plan.placements) >= MAX_PLAN_ITEMS or out_of_time():
                break

        timed_out_by = now - TIMEOUT_PATIENCE if self._queues.has_work else now
        for job_id in self._queue_timeouts.take_due(timed_out_by, MAX_PLAN_ITEMS):
            limit = format_duration(self.waiting[job_id].spec.queue_timeout or 0)
            plan.expiries.append(self._expire(job_id, JobState.FAILED, "queue_timeout", f"not placed within {limit}"))
        return plan

    def census(self, now: float) -> Iterator[Queued]:
        for job in self.waiting.values():
            yield Queued("delayed" if job.ready_at > now else "capacity", job, 1, job.ready_at, [job])

    def refresh(self) -> None:
        """Bring the ledger up to date with the nodes and the configuration."""
        if self.ledger.refresh():
            self._chooser.forget_nodes()
            self._nodes_with_news.update(self.ledger.rows)

    def undo(self, placement: Placement) -> None:
        self._release(placement.booking.id)
        self._admit(placement.job)

    @property
    def next_wake(self) -> float:
        """When a cycle could next do something, if no event comes first."""
        if self._queues.has_work or self._nodes_with_news or self.ledger.outdated:
            return -math.inf
        return min(timers.next_due for timers in (self._delays, self._expiries, self._queue_timeouts))

    def _try_job(self, job: WaitingJob) -> list[Placement]:
        key = next(iter(job.spec.waits_for), None)
        if key and key in self.ledger.holders:
            self._queues.discard(job)
            self._key_waiters.park(key, job)
            return []
        if offer := next(self._chooser.offers(job), None):
            return [self._place(job, offer, bookings_for(self.ledger, job, offer, self._new_booking_id())[0])]
        self._queues.park(job, self._chooser.lacks_only_room(job))
        return []

    def _try_gang(self, first: WaitingJob, unplaceable: set[Hashable]) -> list[Placement]:
        """A gang is booked whole or not at all, so gangs never hold room while they wait for each other."""
        assert first.gang is not None
        members = self._queues.beside(first)
        demand = tuple((member.shape, member.spec.waits_for) for member in members)
        whole = all(member.gang and member.gang.quorum == len(members) for member in members)
        # After a restart it also waits until its earlier processes are gone.
        if whole and first.gang.id not in self.ledger.gangs and demand not in unplaceable:
            if solution := find_places(self.ledger, members, self._member_offers, self._new_booking_id):
                return [self._place(*found) for found in solution]
            unplaceable.add(demand)
        self._queues.park(first, lacks_only_room=False)
        return []

    def _member_offers(self, member: WaitingJob, among: Sequence[Room] | None) -> Iterator[Offer]:
        self._keep_alive()
        return self._chooser.offers(member, among)

    def _place(self, job: WaitingJob, offer: Offer, booking: Booking) -> Placement:
        self.ledger.book(booking)
        self._chooser.note_placement(offer.room)
        self._forget(job.id)
        return Placement(job, booking, offer.room.node.version, offer.choice)

    def _wake_parked_shapes(self) -> None:
        ledger, changed = self.ledger, self._nodes_with_news
        self.refresh()
        if changed:
            rows = [row for name in changed if (row := ledger.rows.get(name)) is not None and ledger.open[row]]
            self._queues.wake({resource: int(free[rows].max(initial=0)) for resource, free in ledger.free.items()})
            changed.clear()

    def _admit(self, job: WaitingJob) -> None:
        self.waiting[job.id] = job
        if job.resolved and (job.gang.quorum if job.gang else not job.spec.gang):
            self._delays.set(job.id, job.ready_at)
        if job.expires_at is not None:
            self._expiries.set(job.id, job.expires_at)
        if job.spec.queue_timeout is not None:
            self._queue_timeouts.set(job.id, job.ready_at + job.spec.queue_timeout)

    def _forget(self, job_id: str) -> None:
        if (job := self.waiting.pop(job_id, None)) is None:
            return
        self._queues.discard(job)
        for timers in (self._delays, self._expiries, self._queue_timeouts):
            timers.cancel(job_id)
        for key in job.spec.waits_for:
            self._key_waiters.discard(key, job)
            self._call_waiters(key)

    def _expire(self, job_id: str, state: JobState, reason: str, message: str) -> Expiry:
        expiry = Expiry(self.waiting[job_id], state, reason, message)
        self._forget(job_id)
        return expiry

    def _release(self, booking_id: str) -> None:
        if (booking := self.ledger.bookings.get(booking_id)) is None:
            return
        self.ledger.release(booking)
        self._nodes_with_news.update((booking.node, booking.controller or booking.node))
        for key in booking.holds:
            self._call_waiters(key)

    def _call_waiters(self, key: str) -> None:
        if key not in self.ledger.holders:
            for job in self._key_waiters.call_next(key):
                self._queues.add(job)
