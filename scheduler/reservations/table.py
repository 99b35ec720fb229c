"""The table of standing reservations."""

import math
from bisect import bisect_right, insort
from collections import Counter
from collections.abc import Sequence
from operator import attrgetter

from allotment.model.records import Booking, WaitingJob
from allotment.scheduler.cluster.ledger import Ledger, NodeChange
from allotment.scheduler.queue.job_queue import precedence
from allotment.scheduler.reservations.reservation import Reservation


class ReservationTable:
    """Reservations in their order, by job and by node. It marks as `stale` each one that a change may affect."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.in_order: list[Reservation] = []
        self.by_job: dict[str, Reservation] = {}
        self.by_node: dict[str, list[Reservation]] = {}
        self.wide: list[Reservation] = []
        self._last_number = 0
        self._ended_promises: list[tuple[Reservation, float]] = []
        ledger.subscribe(NodeChange.STATE, self._mark_all_stale)

    def __contains__(self, job: WaitingJob) -> bool:
        return job.id in self.by_job

    def find_or_add(self, jobs: Sequence[WaitingJob]) -> Reservation:
        """A new one has no nodes until it is filed. It comes last of its priority, unless its job has a position."""
        if existing := self.by_job.get(jobs[0].id):
            return existing
        reservation = Reservation(jobs, jobs[0].position or self._last_number + 1)
        self._last_number = max(self._last_number, reservation.number)
        insort(self.in_order, reservation, key=lambda each: each.place)
        self.by_job |= {job.id: reservation for job in jobs}
        return reservation

    def remove(self, reservation: Reservation) -> None:
        self.in_order.remove(reservation)
        for job in reservation.jobs:
            del self.by_job[job.id]
        self.unfile(reservation)

    def file(self, reservation: Reservation) -> None:
        for name in reservation.nodes:
            self.by_node.setdefault(name, []).append(reservation)
        if reservation.is_wide:
            self.wide.append(reservation)

    def unfile(self, reservation: Reservation) -> None:
        for name in reservation.nodes:
            self.by_node[name].remove(reservation)
            if not self.by_node[name]:
                del self.by_node[name]
        if reservation in self.wide:
            self.wide.remove(reservation)

    def ahead_of(self, job: WaitingJob) -> list[Reservation]:
        """Those that the job must not delay."""
        if own := self.by_job.get(job.id):
            return self.in_order[: self.in_order.index(own)]
        return [each for each in self.in_order if each.outranks(job)]

    def ahead_of_new(self, job: WaitingJob) -> list[Reservation]:
        return self.in_order[: self.count_before(job)]

    def count_before(self, job: WaitingJob) -> int:
        """How many would come before a new one for this job."""
        return bisect_right(self.in_order, (-precedence(job), job.position or math.inf), key=attrgetter("place"))

    def is_unaffected_by(self, booking: Booking) -> bool:
        """Say, without a search, that no reservation could mind this booking."""
        if not self.in_order:
            return True
        return not (self.wide or booking.topology or booking.node in self.by_node or booking.controller in self.by_node)

    def note_booked(self, booking: Booking) -> None:
        for each in () if self.is_unaffected_by(booking) else self.in_order:
            each.stale = each.stale or each.is_touched_by(booking, self.ledger)

    def note_resized(self, booking: Booking) -> None:
        for each in self.in_order:
            each.stale = each.stale or each.is_touched_by(booking, self.ledger)

    def note_released(self, booking: Booking) -> None:
        ledger = self.ledger
        # Under an exclusive key or a control cost, a reservation can await a booking on any node.
        if self.is_unaffected_by(booking) and not (ledger.topology.exclusive_domains or ledger.control_cost):
            return
        for each in self.in_order:
            each.stale = each.stale or each.is_touched_by(booking, ledger)
            if booking.id in each.promises:
                self._ended_promises.append((each, each.promises.pop(booking.id)))

    def note_overruns(self, now: float) -> None:
        """A release has no time of its own, so the next cycle judges whether a backfilled job ended late."""
        for each, promised in self._ended_promises:
            each.overrun = each.overrun or now > promised
        self._ended_promises.clear()

    def gain_of(self, tenant: str) -> Counter[str]:
        """What its reservations will add to a tenant's use. One that waits for the tenant's own jobs adds less."""
        gain: Counter[str] = Counter()
        own = [each.opening for each in self.in_order if each.first.spec.tenant == tenant]
        for booking in (booking for opening in own for booking in opening.bookings):
            gain.update(booking.needs)
        for booking in {b.id: b for opening in own for b in opening.awaited if b.tenant == tenant}.values():
            gain.subtract(booking.needs)
        return +gain

    def _mark_all_stale(self) -> None:
        for each in self.in_order:
            each.stale = True
