"""Choose the preemptible jobs whose stopping makes room at the least loss."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from allotment.model.placing.forecast import Opening, in_the_way, supposing, time_to_room
from allotment.model.placing.room import Room
from allotment.model.records import Booking, WaitingJob
from allotment.scheduler.reserving.openings import NODES_COMPARED, Openings
from allotment.scheduler.reserving.reservation import Reservation

# The least loss is a covering problem, so the search for better than the greedy answer stops after this many trials.
MAX_TRIALS = 200


class Loss(NamedTuple):
    """Compared in this order: the highest priority that is stopped, the work thrown away, and how much is stopped."""

    priority: float
    work: float
    jobs: int
    size: float


class VictimSearch:
    def __init__(
        self, openings: Openings, jobs: Sequence[WaitingJob], ahead: Sequence[Reservation], now: float
    ) -> None:
        self._openings = openings
        self._ledger = openings.ledger
        self._jobs = jobs
        self._ahead = ahead
        self._now = now
        self._trials_left = MAX_TRIALS
        self._best: tuple[Loss, Opening] | None = None
        self._victims = {
            booking.id: openings.with_peers(booking)
            for booking in self._ledger.preemptible.values()
            if booking.id in openings.leaving or openings.yields_to(jobs[0], booking)
        }

    def run(self) -> Opening | None:
        """The opening awaits the victims, and any that were preempted already."""
        if not self._victims:
            return None
        found = []
        for rooms in self._places():
            pool = self._cheapest_first(in_the_way(self._ledger, self._jobs, rooms))
            if opening := self._openings.without(self._jobs, rooms, self._ahead, pool):
                found.append((self._consider(opening), rooms, pool))
        for _, rooms, pool in () if self._jobs[0].gang else sorted(found, key=lambda entry: entry[0]):
            self._improve(rooms, pool, [])
        return self._best[1] if self._best else None

    def _places(self) -> Iterable[Sequence[Room]]:
        job, ledger, reach = self._jobs[0], self._ledger, self._openings.reach
        if job.gang:
            return [list(dict.fromkeys(room for member in self._jobs for room in reach.nearest_first(member)))]

        def would_suffice(room: Room) -> bool:
            victims = (b for b in ledger.on_node.get(room.name, {}).values() if b.id in self._victims)
            return time_to_room(room, job, ((0.0, victim) for victim in victims)) <= 0

        # The nodes of the cheapest victims first. A victim elsewhere may still free a quota, a limit or a domain.
        mask, hosts = reach.of(job), (b.node for b in self._cheapest_first(ledger.preemptible.values()))
        names = [name for name in dict.fromkeys(hosts) if name in ledger.rows and mask[ledger.rows[name]]]
        rooms = dict.fromkeys([*(ledger.rooms[name] for name in names), *reach.nearest_first(job, NODES_COMPARED)])
        return [[room] for room in islice(filter(would_suffice, rooms), NODES_COMPARED)]

    def _cheapest_first(self, bookings: Iterable[Booking]) -> list[Booking]:
        victims = (booking for booking in bookings if booking.id in self._victims)
        return sorted(victims, key=lambda booking: (self._loss([booking]), booking.id))

    def _loss(self, awaited: Iterable[Booking]) -> Loss:
        openings, largest = self._openings, self._ledger.largest
        stopped = {peer.id: peer for b in awaited for peer in self._victims[b.id] if peer.id not in openings.leaving}
        priority, work, size = float("-inf"), 0.0, 0.0
        for booking in stopped.values():
            share = max((amount / largest.get(name, 1) for name, amount in booking.needs.items()), default=0)
            priority = max(priority, openings.priority_of(booking))
            work, size = work + share * max(self._now - booking.placed_at, 0), size + share
        return Loss(priority, round(work, 9), len(stopped), round(size, 9))

    def _consider(self, opening: Opening) -> Loss:
        loss = self._loss(opening.awaited)
        if self._best is None or loss < self._best[0]:
            self._best = loss, opening
        return loss

    def _improve(self, rooms: Sequence[Room], pool: Sequence[Booking], taken: list[Booking]) -> None:
        """Try each set of victims that costs less than the best so far."""
        passed_over = set()
        for index, victim in enumerate(pool):
            assert self._best is not None
            # Of two like victims, the cheaper has had its try.
            kind = (victim.node, tuple(victim.needs.items()), victim.gpus, victim.topology, victim.gang, victim.tenant)
            if kind in passed_over or self._loss([*taken, victim]) >= self._best[0]:
                continue
            if self._trials_left <= 0:
                return
            self._trials_left -= 1
            passed_over.add(kind)
            with supposing(self._ledger, [victim]):
                if bookings := self._openings.solve(self._jobs, rooms, self._ahead):
                    self._consider(Opening(bookings, [*taken, victim]))
                else:
                    self._improve(rooms, pool[index + 1 :], [*taken, victim])
