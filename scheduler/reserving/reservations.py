"""All the reservations: making them, keeping them true as jobs come and go, and preempting for them."""

import math
from bisect import bisect_right, insort
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import count

from allotment.model.outlook import Reserved
from allotment.model.placing.forecast import Opening
from allotment.model.placing.room import Room
from allotment.model.quantities import Amounts
from allotment.model.records import Booking, Preemption, WaitingJob
from allotment.scheduler.queueing.line import precedence
from allotment.scheduler.queueing.room_waiters import Vacancy
from allotment.scheduler.reserving.openings import Openings
from allotment.scheduler.reserving.preemption import VictimSearch
from allotment.scheduler.reserving.reservation import Reservation, delayed_by

# Each limit counts only the reservations that would come before a new one, so the first in order always gets its own.
MAX_WAITING = 32
MAX_ON_A_NODE = 2
MAX_PREEMPTING = 256
# A reservation looks at the other nodes again this often, and moves if that gains as much time.
RECONSIDER_AFTER = 10.0
# A search costs milliseconds on a large cluster, so only so many nodes are looked at, and only so often.
MAX_NODES_SEARCHED = 256
NODES_SEARCHED_A_SECOND = 20 * MAX_NODES_SEARCHED
SEARCHES_SAVED_UP_FOR = 3.0
# A start that has passed by this much is worked out again.
LATE_AFTER = 1.0


class Reservations:
    def __init__(self, openings: Openings, grace: float, on_change: Callable[[Reservation], None]) -> None:
        """`on_change` is called as a reservation ends, moves or is put off, any of which may let other jobs in."""
        self.by_node: dict[str, list[Reservation]] = {}
        # Those that also keep part of a quota, a group's limit or a topology domain.
        self.wide: list[Reservation] = []
        self._searched_until = self._now = -math.inf
        self._openings = openings
        self._ledger = openings.ledger
        self._grace = grace
        self._on_change = on_change
        self._in_order: list[Reservation] = []
        self._by_job: dict[str, Reservation] = {}
        self._numbers = count()
        self._overran: list[tuple[Reservation, float]] = []

    def __contains__(self, job: WaitingJob) -> bool:
        return job.id in self._by_job

    @property
    def next_wake(self) -> float:
        late = (
            each.start + LATE_AFTER for each in self._in_order if each.start is not None and self._awaits_an_end(each)
        )
        return min([math.inf, *late, *map(self._eviction_time, self._in_order)])

    def gain_of(self, tenant: str) -> Counter[str]:
        """What its reservations will add to a tenant's use. One that waits for the tenant's own jobs adds less."""
        gain: Counter[str] = Counter()
        own = [each.opening for each in self._in_order if each.first.spec.tenant == tenant]
        for booking in (booking for opening in own for booking in opening.bookings):
            gain.update(booking.needs)
        for booking in {b.id: b for opening in own for b in opening.awaited if b.tenant == tenant}.values():
            gain.subtract(booking.needs)
        return +gain

    def shown(self) -> list[Reserved]:
        return [
            Reserved(
                jobs=[job.id for job in each.jobs],
                nodes=sorted({booking.node for booking in each.opening.bookings}),
                start=each.start,
                preempting=[b.job for b in each.opening.awaited if b.id in self._openings.leaving],
                wide=each in self.wide,
            )
            for each in self._in_order
        ]

    def leave_alone(self, booking: Booking) -> bool:
        """Say, without a search, that no reservation could mind this booking."""
        if not self._in_order:
            return True
        return not (self.wide or booking.topology or booking.node in self.by_node or booking.controller in self.by_node)

    def vacancy_on(self, name: str, free: Amounts, now: float) -> tuple[Vacancy, Amounts] | None:
        """If a node is reserved, return who might have what is free on it, and the most that any other job could."""
        here = [each for each in list(self.by_node.get(name, ())) if self._review(each, now) and name in each.nodes]
        if not here:
            return None
        spare = Counter(free)
        for booking in {b.id: b for each in here for b in each.opening.awaited if b.node == name}.values():
            spare.update(booking.needs)
        for booking in (booking for each in here for booking in each.opening.bookings if booking.node == name):
            spare.subtract(booking.needs)
        length = max(0.0 if each.start is None else max(each.start - now, 0) for each in here)
        last = max((-precedence(each.first), each.first.order) for each in here)
        return Vacancy(free, length, (-last[0], last[1])), spare

    def has_a_place(self, job: WaitingJob) -> bool:
        """Say whether a reservation may be sought for a job now."""
        if self._searched_until > self._now:
            return False
        ahead = bisect_right(self._in_order, -precedence(job), key=lambda each: each.place[0])
        return ahead < MAX_WAITING + len(self._openings.leaving)

    def before(self, job: WaitingJob, now: float) -> list[Reservation]:
        """Return the reservations that the job must not delay, brought up to date."""
        own, found = self._by_job.get(job.id), []
        for each in list(self._in_order):
            if each is own:
                break
            if (own or each.holds_against(job)) and self._review(each, now):
                found.append(each)
        return found

    def admits(self, booking: Booking, ahead: Sequence[Reservation], now: float) -> bool:
        return all(each.lends_to(booking, now, self._grace) for each in delayed_by(booking, ahead, self._ledger))

    def note_backfill(self, booking: Booking, ahead: Sequence[Reservation], now: float) -> None:
        """Call it before the booking is made."""
        for each in delayed_by(booking, ahead, self._ledger):
            if booking.estimate and not each.is_sure_of(booking, now, self._grace):
                each.promises[booking.id] = now + booking.estimate

    def booked(self, booking: Booking) -> None:
        for each in () if self.leave_alone(booking) else self._in_order:
            each.stale = each.stale or each.is_touched_by(booking, self._ledger)

    def released(self, booking: Booking) -> None:
        self._openings.leaving.pop(booking.id, None)
        # Under an exclusive key or a control cost, a reservation can await a booking on any node.
        if self.leave_alone(booking) and not self._ledger.topology.claims and not self._ledger.control_cost:
            return
        for each in self._in_order:
            each.stale = each.stale or each.is_touched_by(booking, self._ledger)
            if booking.id in each.promises:
                self._overran.append((each, each.promises.pop(booking.id)))

    def begin_cycle(self, now: float) -> None:
        for each, promised in self._overran:
            each.overrun = each.overrun or now > promised
        self._overran.clear()
        self._now = now
        for each in self._in_order:
            each.stale = each.stale or (each.start is not None and each.start + LATE_AFTER <= now)

    def forget_nodes(self) -> None:
        for each in self._in_order:
            each.stale = True

    def reserve(self, jobs: Sequence[WaitingJob], now: float) -> bool:
        cost = min(len(self._ledger.rooms), MAX_NODES_SEARCHED) / NODES_SEARCHED_A_SECOND
        self._searched_until = max(self._searched_until, now - SEARCHES_SAVED_UP_FOR) + cost
        ahead = self._before_new(jobs[0], now)
        if opening := self._openings.soonest(jobs, self._uncrowded(jobs, ahead), ahead, now):
            self._settle(self._by_job.get(jobs[0].id) or self._add(jobs), opening, now).chosen_at = now
        return opening is not None

    def preempt_for(self, jobs: Sequence[WaitingJob], now: float) -> list[Preemption] | None:
        """Return the new victims that make room for these jobs, or None if none can."""
        own = self._by_job.get(jobs[0].id)
        if own and self._review(own, now) and self._is_preempting(own):
            return []
        ahead = self.before(jobs[0], now) if jobs[0] in self else self._before_new(jobs[0], now)
        opening = VictimSearch(self._openings, jobs, ahead, now).run() if len(ahead) < MAX_PREEMPTING else None
        if not opening or not opening.awaited:
            return None
        own = self._by_job.get(jobs[0].id) or self._add(jobs)
        preemptions = self._evict(opening.awaited, own, now)
        self._settle(own, opening, now).chosen_at = now
        return preemptions

    def end_cycle(self, now: float) -> list[Preemption]:
        """Stop the preemptible jobs in reserved room one grace period before its start, so that it is not put off."""
        preemptions = []
        for each in list(self._in_order):
            if self._review(each, now) and self._eviction_time(each) <= now:
                each.stale = True
                if self._review(each, now) and self._eviction_time(each) <= now:
                    preemptions += self._evict(self._evictable(each), each, now)
        return preemptions

    def drop(self, job_id: str) -> None:
        if (reservation := self._by_job.get(job_id)) is None:
            return
        self._in_order.remove(reservation)
        for job in reservation.jobs:
            del self._by_job[job.id]
        for each in self._in_order:
            each.stale = each.stale or not each.nodes.isdisjoint(reservation.nodes)
        self._unfile(reservation)
        self._on_change(reservation)

    def _unfile(self, reservation: Reservation) -> None:
        for name in reservation.nodes:
            self.by_node[name].remove(reservation)
            if not self.by_node[name]:
                del self.by_node[name]
        if reservation in self.wide:
            self.wide.remove(reservation)

    def _add(self, jobs: Sequence[WaitingJob]) -> Reservation:
        reservation = Reservation(jobs, next(self._numbers))
        insort(self._in_order, reservation, key=lambda each: each.place)
        self._by_job |= {job.id: reservation for job in jobs}
        return reservation

    def _before_new(self, job: WaitingJob, now: float) -> list[Reservation]:
        first = [each for each in self._in_order if precedence(each.first) >= precedence(job)]
        return [each for each in first if self._review(each, now)]

    def _uncrowded(self, jobs: Sequence[WaitingJob], ahead: Sequence[Reservation]) -> list[Room]:
        reserved = Counter(name for each in ahead if not self._is_preempting(each) for name in each.nodes)
        kinds = {(job.task, job.spec.likeness): job for job in jobs}.values()
        most = None if jobs[0].gang else MAX_NODES_SEARCHED
        rooms = dict.fromkeys(room for job in kinds for room in self._openings.reach.nearest_first(job, most))
        return [room for room in rooms if reserved[room.name] < MAX_ON_A_NODE]

    def _settle(self, reservation: Reservation, opening: Opening, now: float) -> Reservation:
        start, guess = self._times(reservation.first, opening, now)
        put_off = start is not None and (reservation.start is None or start > reservation.start) and opening.awaited
        if reservation.nodes and (put_off or not {booking.node for booking in opening.bookings} <= reservation.nodes):
            self._on_change(reservation)
        self._unfile(reservation)
        reservation.move_to(opening, self._ledger)
        reservation.start, reservation.guess = start, guess
        for name in reservation.nodes:
            self.by_node.setdefault(name, []).append(reservation)
        if reservation.groups or reservation.tenants or reservation.has_topology:
            self.wide.append(reservation)
        for later in self._in_order[self._in_order.index(reservation) + 1 :]:
            later.stale = later.stale or any(later.is_touched_by(b, self._ledger) for b in opening.bookings)
        return reservation

    def _times(self, job: WaitingJob, opening: Opening, now: float) -> tuple[float | None, float]:
        guess = self._openings.guessed_start(job, opening, now)
        known = all(self._openings.known_end(job, booking, now) is not None for booking in opening.awaited)
        return guess if known else None, guess

    def _review(self, reservation: Reservation, now: float) -> bool:
        """Fit a reservation to what is on its nodes now, so that it keeps whatever frees. Say if it still stands."""
        if self._by_job.get(reservation.first.id) is not reservation:
            return False
        reconsider = now - reservation.chosen_at >= RECONSIDER_AFTER and not self._is_preempting(reservation)
        if not reservation.stale and not reconsider:
            return True
        jobs, openings = reservation.jobs, self._openings
        ahead = [each for each in self._in_order[: self._in_order.index(reservation)] if self._review(each, now)]
        names = dict.fromkeys(booking.node for booking in reservation.opening.bookings)
        rooms = [room for name in names if (room := self._ledger.rooms.get(name))]
        opening = openings.soonest(jobs, rooms, ahead, now) if rooms else None
        if reconsider or not opening:
            reservation.chosen_at = now
            other = openings.soonest(jobs, self._uncrowded(jobs, ahead), ahead, now)
            if not opening or (other and self._gains(jobs[0], opening, other, now)):
                opening = other
        if opening:
            self._settle(reservation, opening, now)
        else:
            self.drop(jobs[0].id)
        return opening is not None

    def _gains(self, job: WaitingJob, present: Opening, other: Opening, now: float) -> bool:
        (start, guess), (other_start, other_guess) = self._times(job, present, now), self._times(job, other, now)
        return other_guess < guess - RECONSIDER_AFTER and (start is None or other_start is not None)

    def _is_preempting(self, reservation: Reservation) -> bool:
        return bool(reservation.awaited) and all(each in self._openings.leaving for each in reservation.awaited)

    def _awaits_an_end(self, reservation: Reservation) -> bool:
        """One that awaits only what it may preempt has a start that is always now, and nothing to wake for."""
        job, openings = reservation.first, self._openings
        return any(b.id not in openings.leaving and not openings.yields_to(job, b) for b in reservation.opening.awaited)

    def _evictable(self, reservation: Reservation) -> list[Booking]:
        openings = self._openings
        staying = (booking for booking in reservation.opening.awaited if booking.id not in openings.leaving)
        return [b for b in staying if b.id in self._ledger.bookings and openings.yields_to(reservation.first, b)]

    def _eviction_time(self, reservation: Reservation) -> float:
        known = reservation.start is not None and self._ledger.preemptible and self._evictable(reservation)
        return reservation.guess - self._grace if known else math.inf

    def _evict(self, victims: Iterable[Booking], reservation: Reservation, now: float) -> list[Preemption]:
        preemptions, leaving = [], self._openings.leaving
        for booking in (peer for victim in victims for peer in self._openings.with_peers(victim)):
            if booking.id not in leaving:
                leaving[booking.id] = now + self._grace
                preemptions.append(Preemption(booking, reservation.first.id))
        return preemptions
