"""The making of reservations, and their review as jobs and nodes come and go."""

import math
from collections.abc import Callable, Iterable, Sequence

from allotment.model.records import WaitingJob
from allotment.policy.placement.forecast import Opening
from allotment.scheduler.reservations.earliest_start import EarliestStart
from allotment.scheduler.reservations.reservation import Reservation
from allotment.scheduler.reservations.table import ReservationTable

# These count only the reservations that would come before a new one, so the first in order always gets its own.
MAX_WAITING = 32
MAX_ON_A_NODE = 2
MAX_NODES_SEARCHED = 256
# A search costs milliseconds on a large cluster, so they are rationed.
NODES_SEARCHED_A_SECOND = 20 * MAX_NODES_SEARCHED
SEARCHES_SAVED_UP_FOR = 3.0
# A start that has passed by this much is worked out again.
LATE_AFTER = 1.0
# A reservation looks at the other nodes again this often, and moves if that gains as much time.
RECONSIDER_AFTER = 10.0


class ReservationReview:
    """The only writer of reservations' nodes and times. `on_change` is called as one ends, moves or is put off."""

    def __init__(
        self, table: ReservationTable, search: EarliestStart, on_change: Callable[[Reservation], None]
    ) -> None:
        self._table = table
        self._search = search
        self._ledger = table.ledger
        self._on_change = on_change
        self._searched_until = -math.inf

    def begin_cycle(self, now: float) -> None:
        for each in list(self._table.in_order):
            each.stale = each.stale or (each.start is not None and each.start + LATE_AFTER <= now)
            if each.lapses_at <= now:
                self.drop(each.first.id)

    def next_due(self, reservation: Reservation) -> float:
        """When it lapses or is late. One that awaits only what it may preempt starts now, and is never late."""
        job, search, start = reservation.first, self._search, reservation.start
        if start is not None:
            for each in reservation.opening.awaited:
                if each.id not in search.leaving and not search.may_preempt(job, each):
                    return min(start + LATE_AFTER, reservation.lapses_at)
        return reservation.lapses_at

    def may_reserve(self, job: WaitingJob, now: float) -> bool:
        """Say whether the limits on searches and on reservations allow one for this job now."""
        return self._searched_until <= now and self._table.count_before(job) < MAX_WAITING + len(self._search.leaving)

    def reserve(self, jobs: Sequence[WaitingJob], now: float) -> bool:
        cost = min(len(self._ledger.usages), MAX_NODES_SEARCHED) / NODES_SEARCHED_A_SECOND
        self._searched_until = max(self._searched_until, now - SEARCHES_SAVED_UP_FOR) + cost
        if opening := self.find_opening(jobs, self.up_to_date(self._table.ahead_of_new(jobs[0]), now), now):
            self.assign(self._table.find_or_add(jobs), opening, now).chosen_at = now
        return opening is not None

    def find_opening(self, jobs: Sequence[WaitingJob], ahead: Sequence[Reservation], now: float) -> Opening | None:
        """Look among the most promising nodes that few others have reserved."""
        reserved: dict[str, int] = {}
        for each in ahead:
            for name in () if self._search.awaits_only_preempted(each) else each.nodes:
                reserved[name] = reserved.get(name, 0) + 1
        kinds = {(job.task, job.spec.queue_key): job for job in jobs}.values()
        most = None if jobs[0].gang else MAX_NODES_SEARCHED
        usages = {usage: None for job in kinds for usage in self._search.feasible.nearest_first(job, most)}
        open_usages = [usage for usage in usages if reserved.get(usage.name, 0) < MAX_ON_A_NODE]
        return self._search.soonest(jobs, open_usages, ahead, now)

    def assign(self, reservation: Reservation, opening: Opening, now: float) -> Reservation:
        start, guess = self._times(reservation.first, opening, now)
        # A start that becomes known lets short jobs in, and one that becomes unknown lets preemptible ones.
        was = reservation.start
        put_off = opening.awaited and (start != was if start is None or was is None else start > was)
        if reservation.nodes and (put_off or not {booking.node for booking in opening.bookings} <= reservation.nodes):
            self._on_change(reservation)
        self._table.unfile(reservation)
        reservation.move_to(opening, self._ledger)
        reservation.start, reservation.guess = start, guess
        self._table.file(reservation)
        in_order = self._table.in_order
        for later in in_order[in_order.index(reservation) + 1 :]:
            later.stale = later.stale or any(later.is_touched_by(b, self._ledger) for b in opening.bookings)
        return reservation

    def drop(self, job_id: str) -> None:
        if (reservation := self._table.by_job.get(job_id)) is None:
            return
        self._table.remove(reservation)
        for each in self._table.in_order:
            each.stale = each.stale or not each.nodes.isdisjoint(reservation.nodes)
        self._on_change(reservation)

    def up_to_date(self, reservations: Iterable[Reservation], now: float) -> list[Reservation]:
        """Bring these up to date, and return those that still stand."""
        return [each for each in list(reservations) if self.review(each, now)]

    def review(self, reservation: Reservation, now: float) -> bool:
        """Fit a reservation to what is on its nodes now, so that it keeps whatever frees. Say if it still stands."""
        if self._table.by_job.get(reservation.first.id) is not reservation:
            return False
        reconsider = now - reservation.chosen_at >= RECONSIDER_AFTER and not self._search.awaits_only_preempted(
            reservation
        )
        if not reservation.stale and not reconsider:
            return True
        jobs, in_order = reservation.jobs, self._table.in_order
        ahead = [] if in_order[0] is reservation else self.up_to_date(in_order[: in_order.index(reservation)], now)
        nodes = self._ledger.usages
        usages = list({nodes[each.node]: None for each in reservation.opening.bookings if each.node in nodes})
        opening = self._search.soonest(jobs, usages, ahead, now) if usages else None
        if reconsider or not opening:
            reservation.chosen_at = now
            has_choice = jobs[0].gang or len(usages) < len(self._ledger.usages)
            other = self.find_opening(jobs, ahead, now) if has_choice else None
            if not opening or (other and self._gains(jobs[0], opening, other, now)):
                opening = other
        if opening:
            self.assign(reservation, opening, now)
        else:
            self.drop(jobs[0].id)
        return opening is not None

    def _times(self, job: WaitingJob, opening: Opening, now: float) -> tuple[float | None, float]:
        start = now
        for each in opening.awaited:
            if (end := self._search.known_end(job, each, now)) is None:
                return None, self._search.guessed_start(job, opening, now)
            if end > start:
                start = end
        return start, start

    def _gains(self, job: WaitingJob, present: Opening, other: Opening, now: float) -> bool:
        (start, guess), (other_start, other_guess) = self._times(job, present, now), self._times(job, other, now)
        return other_guess < guess - RECONSIDER_AFTER and (start is None or other_start is not None)
