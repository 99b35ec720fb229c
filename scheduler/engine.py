"""The scheduler itself: events and the time go in, and a plan comes out. It does no I/O and reads no clock."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from allotment.model.config import TASK_RATE, ClusterConfig, Policy
from allotment.model.outlook import Outlook
from allotment.model.placing.allowances import rates_of, within_quotas
from allotment.model.placing.offers import Offer
from allotment.model.records import (
    Booking,
    BookingReleased,
    Event,
    Expiry,
    JobEnded,
    Node,
    NodeRemoved,
    Placement,
    Preemption,
    RateClocks,
    Succession,
    WaitingJob,
)
from allotment.scheduler.placement.chooser import Chooser
from allotment.scheduler.placement.ledger import Ledger
from allotment.scheduler.queueing.backlog import Backlog
from allotment.scheduler.queueing.census import Queued, take_census
from allotment.scheduler.queueing.estimates import Estimates
from allotment.scheduler.queueing.keys import gates_of
from allotment.scheduler.queueing.reach import Reach
from allotment.scheduler.queueing.room_waiters import Vacancy
from allotment.scheduler.queueing.shapes import ShapeLine, Until
from allotment.scheduler.queueing.shares import Shares
from allotment.scheduler.queueing.vacancies import Vacancies
from allotment.scheduler.reserving.claimants import Claimants
from allotment.scheduler.reserving.claims import Claims, jobs_at_front
from allotment.scheduler.reserving.openings import Openings
from allotment.scheduler.reserving.reservation import Reservation
from allotment.scheduler.reserving.reservations import Reservations
from allotment.scheduler.seating import Seating

# A plan is committed by one script, which holds up all of Redis.
MAX_PLAN_ITEMS = 500
CYCLE_BUDGET = 0.05
# The rest of the budget is for the job in hand, and for bringing the reservations up to date.
PLACING_TIME = 0.035


@dataclass(slots=True)
class Plan:
    """`clocks` are those of the rates that gave out a token."""

    placements: list[Placement] = field(default_factory=list)
    expiries: list[Expiry] = field(default_factory=list)
    preemptions: list[Preemption] = field(default_factory=list)
    clocks: dict[str, float] = field(default_factory=dict)


class Engine:
    """A plan takes effect in memory at once. Call `undo` for each placement that Redis then refuses."""

    def __init__(
        self,
        policy: Policy,
        new_booking_id: Callable[[], str],
        keep_alive: Callable[[], None] = lambda: None,
        reserve_after: float = 30.0,
        grace: float = 10.0,
    ) -> None:
        """`keep_alive` is called throughout a gang's search, which cannot be cut short and may take seconds."""
        ledger = self.ledger = Ledger()
        self._chooser = Chooser(ledger, policy)
        self._reach = Reach(ledger, self._chooser)
        self._backlog = Backlog(ledger, self._reach.could_run)
        self._queues = self._backlog.queues
        self._shares = Shares(ledger)
        self._openings = Openings(ledger, self._chooser, self._reach, self._backlog.priority_of, keep_alive)
        self._reservations = Reservations(self._openings, grace, self._reservation_changed)
        self._claimants = Claimants(self._shares, self._reservations, reserve_after)
        self._estimates = Estimates()
        self._claims = Claims(ledger, self._backlog, self._reach, self._estimates, self._reservations, self._claimants)
        self._seating = Seating(ledger, self._chooser, self._reservations, self._estimates, new_booking_id, keep_alive)
        self._vacancies = Vacancies(ledger, self._reservations)
        self._reserve_after = reserve_after
        self._nodes_changed = self._has_news = False
        self._unplaceable_gangs: set[Hashable] = set()
        self.waiting = self._backlog.jobs
        self.lines = self._queues.lines
        self.allowed = self._chooser.allowed

    def apply(self, events: Iterable[Event]) -> None:
        for event in events:
            match event:
                case WaitingJob():
                    if event.id in self.waiting:
                        self._forget(event.id)
                    else:
                        self._chooser.note_arrival(event)
                    self._backlog.admit(event)
                case BookingReleased():
                    self._release(event.id)
                case JobEnded():
                    if waiter := self.waiting.get(event.id):
                        self._forget(event.id)
                        self._note_gone(waiter)
                    self._backlog.ended(event)
                    if self._estimates.learn(event):
                        self._claims.note_shorter(event.task)
                case Succession(previous, booking):
                    self._forget(booking.job)
                    self._release(previous)
                    self._book(booking)
                case Booking():
                    self._release(event.id)
                    self._book(event)
                case Preemption() if event.booking.id in self.ledger.bookings:
                    self._openings.leaving[event.booking.id] = -math.inf
                case Node():
                    self.ledger.set_node(event)
                    self._vacancies.nodes.add(event.spec.name)
                    self._nodes_changed = True
                case NodeRemoved():
                    self.ledger.remove_node(event.name)
                case ClusterConfig():
                    self.ledger.set_config(event)
                    self._backlog.call(self._backlog.keys.gates_with_waiters)
                    self._queues.wake(Until.TOKEN)
                case RateClocks():
                    self._backlog.rates.restore(event.clocks)

    def plan(self, now: float, out_of_time: Callable[[], bool] = lambda: False) -> Plan:
        """Run one cycle. One that is cut short resumes where it stopped, and `next_wake` says so."""
        backlog, plan = self._backlog, Plan()
        self.refresh()
        for expiry in backlog.take_expired(now, MAX_PLAN_ITEMS):
            self._expire(expiry, plan)
        if plan.expiries and backlog.has_expired(now):
            return plan
        backlog.advance(now)
        self._reservations.begin_cycle(now)
        self._shares.begin_cycle(now, self._queues.tenants)
        self._chooser.begin_cycle()
        self._unplaceable_gangs.clear()
        if self._has_news:
            self._has_news = False
            self._queues.note_new_room()
            # A change on one node can lift a rule on any other.
            self._queues.wake(Until.NEWS)
            self._queues.wake(Until.GATE)

        def find_room() -> tuple[list[Vacancy], float]:
            return self._vacancies.find(now), self._claims.lowest_preemptible

        for line in self._queues.in_order(self._shares.standing, find_room):
            self._try(line, plan, now)
            backlog.call_waiters(now)
            if len(plan.placements) + len(plan.preemptions) >= MAX_PLAN_ITEMS or out_of_time():
                break
        if not self._queues.has_work and not self._has_news:
            self._vacancies.nodes.clear()

        for expiry in backlog.take_timed_out(now, MAX_PLAN_ITEMS):
            self._expire(expiry, plan)
        plan.preemptions += self._reservations.end_cycle(now)
        self._shares.end_cycle(now)
        return plan

    def undo(self, placement: Placement) -> None:
        self._release(placement.booking.id)
        self._backlog.admit(placement.job)

    def refresh(self) -> None:
        """Bring the ledger, and all that is derived from it, up to date with the nodes and the configuration."""
        if self.ledger.refresh():
            self._chooser.forget_nodes()
            self._shares.forget_nodes()
            self._vacancies.nodes.update(self.ledger.rows)
        elif not self._nodes_changed:
            return
        self._nodes_changed, self._has_news = False, True
        self._reach.forget_nodes()
        self._reservations.forget_nodes()
        self._claimants.recall()
        self._claims.forget_nodes()
        self._backlog.call(self._backlog.keys.gates_kept)

    @property
    def next_wake(self) -> float:
        """When a cycle could next do something, if no event comes first."""
        if self._has_news or self._nodes_changed or self.ledger.outdated:
            return -math.inf
        return min(self._backlog.next_wake, self._reservations.next_wake)

    @property
    def outlook(self) -> Outlook:
        return Outlook(self._reservations.shown(), self._backlog.keys.turns, self._backlog.rates.clocks)

    def census(self, now: float) -> Iterator[Queued]:
        self.refresh()
        return take_census(self._backlog, self.ledger, self._reach, now)

    def _try(self, line: ShapeLine, plan: Plan, now: float) -> None:
        """Place the line's first job, or its whole gang, or else take the job out or park the line."""
        job, ledger, jobs = line.first, self.ledger, jobs_at_front(line)
        if (job.gang or job.spec.waits_for or job.spec.limits or ledger.task_rates) and self._is_gated(line, jobs, now):
            return
        if ledger.quotas and not within_quotas(ledger, jobs):
            self._backlog.call(self._backlog.keys.gates_kept)
            plan.preemptions += self._claims.refuse(line, Until.NEWS, "quota", now)
        elif job.gang:
            self._try_gang(line, jobs, plan, now)
        elif offer := self._chooser.best(job):
            self._try_offer(line, offer, plan, now)
        elif self._depends_only_on_room(job) or self._chooser.lacks_only_room(job):
            plan.preemptions += self._claims.refuse(line, Until.ROOM, "capacity", now)
        else:
            plan.preemptions += self._claims.refuse(line, Until.NEWS, "rule", now)

    def _try_offer(self, line: ShapeLine, offer: Offer, plan: Plan, now: float) -> None:
        job = line.first
        if self._claimants:
            self._claims.reserve_before(job, now)
        booking = self._seating.book(job, offer, now)
        if self._reservations.leave_alone(booking):
            self._place(job, offer, booking, plan, now)
        elif not self._place_around_reservations([job], plan, now):
            until = Until.ROOM if self._depends_only_on_room(job) and not self._reservations.wide else Until.NEWS
            plan.preemptions += self._claims.refuse(line, until, "reserved", now)

    def _try_gang(self, line: ShapeLine, members: Sequence[WaitingJob], plan: Plan, now: float) -> None:
        """A gang is booked whole or not at all, so gangs never hold room while they wait for each other."""
        ahead = self._reservations.before(members[0], now)
        demand = (*((job.task, job.spec.likeness, job.spec.holds, job.spec.waits_for) for job in members), *ahead)
        # Room is reserved for others only if the gang would really pass them.
        if demand not in self._unplaceable_gangs and self._claimants and self._seating.find(members, ahead, now):
            self._claims.reserve_before(members[0], now)
        if demand in self._unplaceable_gangs or not self._place_around_reservations(members, plan, now):
            self._unplaceable_gangs.add(demand)
            plan.preemptions += self._claims.refuse(line, Until.NEWS, "gang", now)

    def _depends_only_on_room(self, job: WaitingJob) -> bool:
        ledger, rules = self.ledger, job.spec.rules
        shared = ledger.has_group_limits or ledger.control_cost or ledger.topology.claims
        return not (shared or rules.topology or rules.oversize)

    def _is_gated(self, line: ShapeLine, jobs: Sequence[WaitingJob], now: float) -> bool:
        """If the jobs must wait for something other than room, park them and say so."""
        backlog, job = self._backlog, jobs[0]
        rates = self.ledger.task_rates
        if rates and not all(
            backlog.rates.has_token(TASK_RATE + j.task, rates[j.task], now) for j in jobs if j.task in rates
        ):
            self._queues.park(line, Until.TOKEN, "rate")
        elif job.gang:
            whole = all(member.gang and member.gang.quorum == len(jobs) for member in jobs)
            # After a restart it also waits until its earlier processes are gone.
            if whole and job.gang.id not in self.ledger.gangs:
                if not backlog.keys.gang_blocker(jobs, now):
                    return False
                if now - job.ready_at >= self._reserve_after:
                    self._claims.keep_turn(jobs, now)
            self._queues.park(line, Until.GATE, "gang")
        elif (job.spec.waits_for or job.spec.limits) and (gate := backlog.keys.blocker(job, now)):
            overdue = len(gates_of(job)) > 1 and now - job.ready_at >= self._reserve_after
            backlog.park(gate, job, keeps_turns=overdue)
        else:
            return False
        self._claims.gated(job, now)
        return True

    def _place_around_reservations(self, jobs: Sequence[WaitingJob], plan: Plan, now: float) -> bool:
        ahead = self._reservations.before(jobs[0], now)
        solution = self._seating.find(jobs, ahead, now)
        for job, offer, booking in solution or ():
            self._reservations.note_backfill(booking, ahead, now)
            self._place(job, offer, booking, plan, now)
        return bool(solution)

    def _place(self, job: WaitingJob, offer: Offer, booking: Booking, plan: Plan, now: float) -> None:
        self._forget(job.id)
        self._book(booking)
        self._chooser.note_placement(offer.room)
        for name, rate in rates_of(self.ledger, job).items() if job.spec.limits or self.ledger.task_rates else ():
            plan.clocks[name] = self._backlog.rates.take(name, rate, now)
        plan.placements.append(Placement(job, booking, offer.room.node.version, offer.choice))

    def _reservation_changed(self, reservation: Reservation) -> None:
        self._has_news = True
        self._vacancies.nodes.update(reservation.nodes)
        self._claimants.recall()
        if (job := self.waiting.get(reservation.first.id)) and (line := self._queues.find_line(job)):
            self._claimants.add(line)

    def _expire(self, expiry: Expiry, plan: Plan) -> None:
        self._reservations.drop(expiry.job.id)
        self._note_gone(expiry.job)
        plan.expiries.append(expiry)

    def _note_gone(self, waiter: WaitingJob) -> None:
        """A running job that had inherited its priority may now be open to preemption."""
        if self.ledger.preemptible and (waiter.after or waiter.spec.waits_for):
            self._has_news = True

    def _forget(self, job_id: str) -> None:
        self._backlog.forget(job_id)
        self._reservations.drop(job_id)

    def _book(self, booking: Booking) -> None:
        self.ledger.book(booking)
        self._reservations.booked(booking)

    def _release(self, booking_id: str) -> None:
        if (booking := self.ledger.bookings.get(booking_id)) is None:
            return
        self.ledger.release(booking)
        self._vacancies.nodes.add(booking.node)
        if booking.controller:
            self._vacancies.nodes.add(booking.controller)
        self._has_news = True
        self._reservations.released(booking)
        self._backlog.released(booking)
