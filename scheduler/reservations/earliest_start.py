"""The search for where a job or a gang could start soonest, without delaying the reservations ahead of it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import count, islice
from operator import itemgetter

from allotment.model.records import Booking, WaitingJob
from allotment.policy.placement.fits import Fit, any_fits, bookings_for
from allotment.policy.placement.forecast import Opening, expected_end, find_opening, in_the_way, time_to_room
from allotment.policy.placement.gangs import find_places
from allotment.policy.placement.limits import full_limits, within_quotas
from allotment.policy.placement.node_usage import NodeUsage
from allotment.scheduler.cluster.feasible_nodes import FeasibleNodes
from allotment.scheduler.placement.placer import Placer
from allotment.scheduler.reservations.reservation import Reservation, delayed_by
from allotment.scheduler.reservations.room_forecast import RoomForecast, only_amounts_count

NODES_COMPARED = 32
NODES_TRIED = 8
# A job of unknown length is guessed to need this much more, and twice what it has had.
UNKNOWN_REMAINDER = 300.0

# Whether a booking stays, its end, its id and itself. What is leaving is first, to spare further victims.
_Guess = tuple[bool, float, str, Booking]
_BOOKING = itemgetter(-1)


class EarliestStart:
    """A forecast of when bookings end. `leaving` has the preempted ones, each with when it will be gone."""

    def __init__(self, feasible: FeasibleNodes, placer: Placer, priority_of: Callable[[Booking], float]) -> None:
        self.leaving: dict[str, float] = {}
        self.ledger = feasible.ledger
        self.feasible = feasible
        self.priority_of = priority_of
        self._placer = placer
        self._ids = (f"reserved-{number}" for number in count())

    def may_preempt(self, job: WaitingJob, booking: Booking) -> bool:
        """Say whether the job may preempt this one. A gang goes whole, so every member must be open to it."""
        if not booking.preemptible:
            return False
        return all(each.preemptible and self.priority_of(each) < job.priority for each in self.with_peers(booking))

    def with_peers(self, booking: Booking) -> list[Booking]:
        peers = self.ledger.gangs.get(booking.gang or "", {})
        return [booking, *(peer for peer in peers.values() if peer.id != booking.id)]

    def awaits_only_preempted(self, reservation: Reservation) -> bool:
        return bool(reservation.awaited) and reservation.awaited <= self.leaving.keys()

    def known_end(self, job: WaitingJob, booking: Booking, now: float) -> float | None:
        """When the job can count on this booking being gone."""
        if booking.id in self.leaving:
            return max(self.leaving[booking.id], now)
        return now if booking.preemptible and self.may_preempt(job, booking) else expected_end(booking, now)

    def guessed_start(self, job: WaitingJob, opening: Opening, now: float) -> float:
        return max((end for end, _ in self._by_end(job, opening.awaited, now)), default=now)

    def soonest(
        self, jobs: Sequence[WaitingJob], usages: Sequence[NodeUsage], ahead: Sequence[Reservation], now: float
    ) -> Opening | None:
        """Look among `usages`, which are the most promising first."""
        first = jobs[0]
        if not usages:
            return None
        if first.gang or len(usages) == 1:
            return self._search(jobs, usages, ahead, now)
        by_end = partial(self._by_end, first, now=now)
        here = ((usage, list(self.ledger.on_node.get(usage.name, {}).values())) for usage in usages)
        times = ((time_to_room(usage, first, by_end(bookings)), usage) for usage, bookings in here)
        hopeful = sorted(islice(((time, usage) for time, usage in times if time < math.inf), NODES_COMPARED), key=_time)
        best: tuple[float, Opening] | None = None
        for at_best, usage in hopeful[:NODES_TRIED]:
            if best and best[0] <= at_best:
                break
            if opening := self._search(jobs, [usage], ahead, now):
                time = self.guessed_start(first, opening, now)
                best = min(best or (time, opening), (time, opening), key=_time)
        return best[1] if best else None

    def without(
        self,
        jobs: Sequence[WaitingJob],
        usages: Sequence[NodeUsage],
        ahead: Sequence[Reservation],
        pool: Sequence[Booking],
    ) -> Opening | None:
        """Find an opening by giving up the first bookings of `pool`."""
        solve = partial(self.solve, jobs, usages, ahead)
        return find_opening(self.ledger, pool, solve, lambda booking: not delayed_by(booking, ahead, self.ledger))

    def solve(
        self, jobs: Sequence[WaitingJob], usages: Sequence[NodeUsage], ahead: Sequence[Reservation]
    ) -> list[Booking] | None:
        """Return the bookings that the jobs could have now."""
        ledger, allowed = self.ledger, set(usages)

        def usable(job: WaitingJob, fit: Fit) -> list[Booking]:
            ways = bookings_for(ledger, job, fit, next(self._ids))
            return [booking for booking in ways if not delayed_by(booking, ahead, ledger)][:1]

        def fits(job: WaitingJob, among: Sequence[NodeUsage] | None) -> Iterator[Fit]:
            self._placer.keep_alive()
            within = usages if among is None else [usage for usage in among if usage in allowed]
            return (fit for fit in self._placer.ranker.fits(job, within) if not ahead or usable(job, fit))

        if not within_quotas(ledger, jobs) or full_limits(ledger, jobs):
            return None
        if not jobs[0].gang:
            return next(filter(None, (usable(jobs[0], fit) for fit in any_fits(ledger, jobs[0], usages))), None)
        solution = find_places(ledger, jobs, fits, lambda: next(self._ids))
        return [booking for _, _, booking in solution] if solution else None

    def _search(
        self, jobs: Sequence[WaitingJob], usages: Sequence[NodeUsage], ahead: Sequence[Reservation], now: float
    ) -> Opening | None:
        ledger, job, usage = self.ledger, jobs[0], usages[0]
        if len(usages) > 1 or not only_amounts_count(ledger, job, usage, ahead):
            pool = [guess[-1] for guess in self._guesses(job, in_the_way(ledger, jobs, usages), now)]
            return self.without(jobs, usages, ahead, pool)
        if not self.feasible.of(job)[usage.row] or (usage.overcommits and _exceeds(job, usage)):
            return None
        guesses = self._guesses(job, ledger.on_node.get(usage.name, {}).values(), now)
        if (awaited := RoomForecast(ledger, usage, ahead).awaited_by(job.spec.needs, map(_BOOKING, guesses))) is None:
            return None
        return Opening([Booking.of(job, next(self._ids), usage.name)], awaited)

    def _by_end(self, job: WaitingJob, bookings: Iterable[Booking], now: float) -> list[tuple[float, Booking]]:
        return [(end, booking) for _, end, _, booking in self._guesses(job, bookings, now)]

    def _guesses(self, job: WaitingJob, bookings: Iterable[Booking], now: float) -> list[_Guess]:
        """List in order the bookings that will end, each with a guess at when it and those before it will be gone."""
        guesses, unknown, leaving = [], [], self.leaving
        for booking in bookings:
            stays = booking.id not in leaving
            end = expected_end(booking, now) if stays and not booking.preemptible else self.known_end(job, booking, now)
            if end is not None:
                guesses.append((stays, end, booking.id, booking))
            elif not booking.endless:
                unknown.append((-booking.placed_at, booking.id, booking))
        for number, (_, _, booking) in enumerate(sorted(unknown), 1) if unknown else ():
            # The last of several takes longer than any one of them is likely to.
            end = now + UNKNOWN_REMAINDER * (1 + math.log(number)) + 2 * max(now - booking.placed_at, 0)
            guesses.append((True, end, booking.id, booking))
        guesses.sort()
        return guesses


def _exceeds(job: WaitingJob, usage: NodeUsage) -> bool:
    """Overcommit lets jobs share a resource, but one job cannot have more than there really is."""
    return any(n > usage.node.spec.capacity.get(name, 0) for name, n in job.spec.needs.items())


def _time(entry: tuple[float, object]) -> float:
    return entry[0]
