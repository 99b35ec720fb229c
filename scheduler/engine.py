"""The scheduler itself: events and the time go in, and a plan comes out. It does no I/O and reads no clock."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from allotment.model.config import TASK_RATE, ClusterConfig, Policy
from allotment.model.outlook import Outlook
from allotment.model.placing.allowances import never_admitting, rates_of, within_quotas
from allotment.model.placing.gangs import Solution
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
    WaitingJob,
)
from allotment.scheduler.placement.chooser import Chooser
from allotment.scheduler.placement.ledger import Ledger
from allotment.scheduler.queueing.backlog import Backlog
from allotment.scheduler.queueing.census import Queued, take_census
from allotment.scheduler.queueing.keys import gates_of
from allotment.scheduler.queueing.reach import Reach
from allotment.scheduler.queueing.shapes import ShapeLine, Until
from allotment.scheduler.queueing.shares import Shares
from allotment.scheduler.reserving.claimants import Claimants
from allotment.scheduler.reserving.openings import Openings
from allotment.scheduler.reserving.reservation import Reservation
from allotment.scheduler.reserving.reservations import Reservations
from allotment.scheduler.seating import Seating

# A plan is committed by one script, which holds up all of Redis.
MAX_PLAN_ITEMS = 500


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
        self._reservations = Reservations(self._openings, grace, self._unreserved)
        self._claimants = Claimants(self._shares, self._reservations, reserve_after)
        self._seating = Seating(ledger, self._chooser, self._reservations, new_booking_id, keep_alive)
        self._reserve_after = reserve_after
        self._nodes_with_news: set[str] = set()
        self._nodes_changed = self._has_news = False
        self._unplaceable_gangs: set[Hashable] = set()
        self.waiting = self._backlog.jobs

    def apply(self, events: Iterable[Event]) -> None:
        for event in events:
            match event:
                case WaitingJob():
                    if event.id not in self.waiting:
                        self._chooser.note_arrival(event)
                    self._forget(event.id)
                    self._backlog.admit(event)
                case JobEnded():
                    self._forget(event.id)
                    self._backlog.prerequisites.ended(event)
                    self._seating.estimates.learn(event)
                case Booking():
                    self._release(event.id)
                    self._book(event)
                case BookingReleased():
                    self._release(event.id)
                case Preemption() if event.booking.id in self.ledger.bookings:
                    self._openings.leaving[event.booking.id] = -math.inf
                case Node():
                    self.ledger.set_node(event)
                    self._nodes_with_news.add(event.spec.name)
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
        self._wake_parked_lines()
        self._unplaceable_gangs.clear()

        for line in self._queues.in_order(self._shares.standing):
            self._try(line, plan, now)
            backlog.call_waiters(now)
            if len(plan.placements) + len(plan.preemptions) >= MAX_PLAN_ITEMS or out_of_time():
                break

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
            self._nodes_with_news.update(self.ledger.rows)
        elif not self._nodes_changed:
            return
        self._nodes_changed, self._has_news = False, True
        self._reach.forget_nodes()
        self._reservations.forget_nodes()
        self._claimants.recall()
        self._backlog.call(self._backlog.keys.gates_kept)

    @property
    def next_wake(self) -> float:
        """When a cycle could next do something, if no event comes first."""
        if self._has_news or self._nodes_with_news or self.ledger.outdated:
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
        jobs = line.jobs() if line.first().gang else [line.first()]
        if self._is_gated(line, jobs, now):
            return None
        if not within_quotas(self.ledger, jobs):
            self._backlog.call(self._backlog.keys.gates_kept)
            return self._refuse(line, jobs, "quota", plan, now)
        ahead = self._reservations.before(jobs[0], now)
        if (solution := self._find(jobs, ahead, now)) and self._reserve_for_those_passed(jobs[0], now):
            ahead = self._reservations.before(jobs[0], now)
            solution = self._seating.find(jobs, ahead, now)
        if solution:
            return self._place(solution, ahead, plan, now)
        if jobs[0].gang:
            reason = "gang"
        elif self._chooser.lacks_only_room(jobs[0]):
            reason = "capacity"
        else:
            reason = "reserved" if ahead and next(self._chooser.offers(jobs[0]), None) else "rule"
        return self._refuse(line, jobs, reason, plan, now)

    def _is_gated(self, line: ShapeLine, jobs: Sequence[WaitingJob], now: float) -> bool:
        """If the jobs must wait for something other than room, park them and say so."""
        backlog, job = self._backlog, jobs[0]
        rates = self.ledger.config.task_rates
        if rates and not all(
            backlog.rates.has_token(TASK_RATE + j.task, rates[j.task], now) for j in jobs if j.task in rates
        ):
            self._queues.park(line, Until.TOKEN, "rate")
            return True
        if job.gang:
            whole = all(member.gang and member.gang.quorum == len(jobs) for member in jobs)
            # After a restart it also waits until its earlier processes are gone.
            if whole and job.gang.id not in self.ledger.gangs and not backlog.keys.gang_blocker(jobs, now):
                return False
            self._queues.park(line, Until.GATE, "gang")
        elif (job.spec.waits_for or job.spec.limits) and (gate := backlog.keys.blocker(job, now)):
            overdue = len(gates_of(job)) > 1 and now - job.ready_at >= self._reserve_after
            backlog.park(gate, job, keeps_turns=overdue)
        else:
            return False
        self._reservations.drop(job.id)
        return True

    def _find(self, jobs: Sequence[WaitingJob], ahead: Sequence[Reservation], now: float) -> Solution | None:
        if not jobs[0].gang:
            return self._seating.find(jobs, ahead, now)
        demand = (*((job.task, job.spec.likeness, job.spec.holds, job.spec.waits_for) for job in jobs), *ahead)
        if demand not in self._unplaceable_gangs and (solution := self._seating.find(jobs, ahead, now)):
            return solution
        self._unplaceable_gangs.add(demand)
        return None

    def _reserve_for_those_passed(self, passer: WaitingJob, now: float) -> bool:
        """Say whether any room was reserved."""
        reserved = False
        for line in self._claimants.owed(passer, now):
            jobs = line.jobs() if line.first().gang else [line.first()]
            if jobs[0] in self._reservations or line.parked not in (Until.ROOM, Until.NEWS):
                continue
            if not jobs[0].gang and self._backlog.keys.blocker(jobs[0], now):
                self._queues.wake_line(line)
            elif self._could_start(jobs, now) and self._reservations.reserve(jobs, now):
                reserved = True
                self._let_next_try(line)
            else:
                self._claimants.set_aside(line)
        return reserved

    def _let_next_try(self, line: ShapeLine) -> None:
        """The job behind one that has its reservation was refused too, and may be owed another."""
        job, until, reason = line.first(), line.parked, line.reason
        if until and reason != "quota" and self._goes_alone(line):
            self._queues.set_apart(job)
            for each in (self._queues.line_of(job), line):
                self._queues.park(each, until, reason)
            self._claimants.add(line)

    def _goes_alone(self, line: ShapeLine) -> bool:
        """Under a limit or a rate only so many could start, so room is found for one at a time."""
        job = line.first()
        return len(line) > 1 and not (job.gang or job.spec.limits or rates_of(self.ledger.config, job))

    def _could_start(self, jobs: Sequence[WaitingJob], now: float) -> bool:
        """Say whether room would be of any use to these jobs."""
        patience, ledger = jobs[0].spec.queue_timeout, self.ledger
        if patience is not None and jobs[0].ready_at + patience <= now:
            return False
        allowed = within_quotas(ledger, jobs, alone=True) and not never_admitting(ledger.config, jobs)
        return allowed and all(map(self._reach.has_a_node, jobs))

    def _refuse(self, line: ShapeLine, jobs: Sequence[WaitingJob], reason: str, plan: Plan, now: float) -> None:
        job = jobs[0]
        may_preempt = job.priority > self._lowest_preemptible and self._could_start(jobs, now)
        if may_preempt and (preemptions := self._reservations.preempt_for(jobs, now)) is not None:
            plan.preemptions += preemptions
            if self._goes_alone(line):
                self._queues.set_apart(job)
            return self._queues.park(self._queues.line_of(job), Until.NEWS, "preempting")
        self._queues.park(line, Until.ROOM if reason == "capacity" else Until.NEWS, reason)
        if job not in self._reservations:
            self._claimants.add(line)
        return None

    def _place(self, solution: Solution, ahead: Sequence[Reservation], plan: Plan, now: float) -> None:
        for job, offer, booking in solution:
            self._forget(job.id)
            self._reservations.note_backfill(booking, ahead, now)
            self._book(booking)
            self._chooser.note_placement(offer.room)
            for name, rate in rates_of(self.ledger.config, job).items():
                plan.clocks[name] = self._backlog.rates.take(name, rate, now)
            plan.placements.append(Placement(job, booking, offer.room.node.version, offer.choice))

    @property
    def _lowest_preemptible(self) -> float:
        return min(self.ledger.preemptible_priorities, default=math.inf)

    def _wake_parked_lines(self) -> None:
        ledger, changed = self.ledger, self._nodes_with_news
        if changed:
            rows = [row for name in changed if (row := ledger.rows.get(name)) is not None and ledger.open[row]]
            room = {resource: int(free[rows].max(initial=0)) for resource, free in ledger.free.items()}
            self._queues.wake_for_room(room, self._lowest_preemptible)
        # A change on one node can lift a rule on any other.
        if changed or self._has_news:
            self._queues.wake(Until.NEWS)
            self._queues.wake(Until.GATE)
        changed.clear()
        self._has_news = False

    def _unreserved(self, reservation: Reservation) -> None:
        self._has_news = True
        self._claimants.recall()
        if (job := self.waiting.get(reservation.first.id)) and (line := self._queues.find_line(job)):
            self._claimants.add(line)

    def _expire(self, expiry: Expiry, plan: Plan) -> None:
        self._reservations.drop(expiry.job.id)
        plan.expiries.append(expiry)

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
        self._nodes_with_news.update((booking.node, booking.controller or booking.node))
        self._reservations.released(booking)
        self._backlog.released(booking)
