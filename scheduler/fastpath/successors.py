"""Successors: lists of the jobs that come next, from which a node starts one as soon as a slot frees.

A slot stays with its tenant and priority, and serves their jobs in order, whatever their sizes. While other tenants
wait, it serves only short jobs, for a turn, and then goes back to the engine, which alone judges shares. Nothing is
booked, and the engine remains free to place a listed job itself. This does no I/O.
"""

import heapq
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from operator import attrgetter
from typing import NamedTuple

from allotment.model.features import Feature, fields_with
from allotment.model.reasons import WaitReason
from allotment.model.records import BookingReleased, Event, Placement, Succession, WaitingJob
from allotment.model.spec import SPEC_FEATURES
from allotment.scheduler.cluster.ledger import NodeChange
from allotment.scheduler.fastpath.precedents import Precedents
from allotment.scheduler.fastpath.slot_kinds import FEATURES, JobKind, SlotKind, SlotKinds
from allotment.scheduler.fastpath.turns import Turns
from allotment.scheduler.queue.backlog import Backlog
from allotment.scheduler.queue.job_queue import precedence, rank
from allotment.scheduler.queue.shape_queues import ShapeQueue
from allotment.scheduler.reservations.reservations import Reservations
from allotment.store.leader.successor_lists import Heirs, SuccessorLists

# Beside a job that runs for longer than this, the trip through the dispatcher does not count, unless so many end in a
# second that the trips add up.
SHORT_JOB, BUSY_RATE = 1.0, 100
# A cycle that fills this many slots of a kind is likely to be followed by another that does.
MANY_PLACEMENTS = 8
LIFETIME = 1.0
LEAST_LENGTH, MAX_LENGTH = 48, 1024
MAX_LISTS = 32
TURN_MARGIN, SHORTEST_JOB = 1.5, 0.001
# Each list is checked against every queue in every cycle.
MAX_QUEUES = 400
# A new job with only these takes its turn by precedence and tenant, which Redis compares with the lists' own.
_ORDERED_FIELDS = fields_with(
    FEATURES | {Feature.TOPOLOGY, Feature.GANG, Feature.KEYS, Feature.LIMITS, Feature.REPLICA}, SPEC_FEATURES
)


@dataclass(slots=True)
class _List:
    """A list as it was written. `used` counts the successors that followed short jobs."""

    jobs: list[WaitingJob]
    basis: set[Hashable]
    used: int = 0


class _Candidates(NamedTuple):
    """The jobs of these queues may be listed, from `first` on, while their `order` is below `before`."""

    queues: Sequence[ShapeQueue]
    first: WaitingJob
    before: float
    is_contested: bool

    @property
    def basis(self) -> set[Hashable]:
        """A list is out of date once this has anything new."""
        return {self.is_contested, *(queue.first.spec.queue_key for queue in self.queues)}


class Successors:
    """The leader's lists of successors, and the bookings that may be passed to the jobs of each."""

    def __init__(self, backlog: Backlog, reservations: Reservations, term: str) -> None:
        self._backlog = backlog
        self._reservations = reservations
        self._kinds = SlotKinds(backlog.feasible, term)
        # By booking, with the time of its placement.
        self._slots: dict[str, tuple[SlotKind, float]] = {}
        self._slot_counts = Counter[SlotKind]()
        self._lists: dict[SlotKind, _List] = {}
        self._wanted: dict[SlotKind, None] = {}
        self._just_placed = Counter[SlotKind]()
        self._turns = Turns()
        self._precedents = Precedents()
        self._written_at = self._expires_at = -math.inf
        # The recent mean of the time for which a job that has a successor holds its slot.
        self._job_length = 4 * SHORTEST_JOB
        # A booking shows that its kind of job may use its node, but only until nodes or the configuration change.
        for known in (self._slots, self._slot_counts, self._precedents):
            backlog.feasible.ledger.subscribe(NodeChange.STATE, known.clear)

    def time_left(self, now: float) -> float:
        """How long the lists are safe from expiring and, at twice the pace so far, from running out."""
        age = now - self._written_at
        lasts = (age * (len(each.jobs) / each.used - 1) / 2 for each in self._lists.values() if each.used)
        return min([self._expires_at - now, *lasts]) if self._lists else 0.0

    def heirs_of(self, placements: Sequence[Placement], now: float) -> list[Heirs | None]:
        """Say which list's jobs may inherit each of these bookings, if any may. Call it before `line_up`."""
        queues = self._backlog.queues.by_name.values()
        firsts = (queue.first for queue in queues) if placements and len(queues) <= MAX_QUEUES else ()
        node_sets = {self._kinds.of_job(job).nodes for job in firsts}
        turn, reserved = self._turns.number(now), self._reservations.table.by_node
        heirs: list[Heirs | None] = []
        self._just_placed.clear()
        for placement in placements:
            booking = placement.booking
            # Only the engine can tell whether the next job may be let into another tenant's reservation too.
            is_lent = any(each.first.spec.tenant != booking.tenant for each in reserved.get(booking.node, ()))
            if kind := None if is_lent else self._kinds.of_slot(placement, node_sets, turn):
                self._slots[booking.id] = kind, booking.placed_at
                self._slot_counts[kind] += 1
                self._just_placed[kind] += 1
                self._precedents.note_placed(placement.job, kind)
                if self._wanted:
                    self._wanted[kind] = None
            heirs.append(kind and self._kinds.heirs(kind, booking.node))
        return heirs

    def refused(self, placement: Placement) -> None:
        """Redis has dropped the lists as well."""
        self._free(placement.booking.id)
        self._wanted |= dict.fromkeys(self._lists)

    def apply(self, events: Sequence[Event], now: float) -> None:
        self._precedents.apply(events)
        for event in events:
            if type(event) is Succession and (slot := self._slots.pop(event.previous, None)):
                (kind, placed_at), booking = slot, event.booking
                self._slots[booking.id] = kind, booking.placed_at
                if self._pays(kind, length := booking.placed_at - placed_at) and (listed := self._lists.get(kind)):
                    listed.used += 1
                    self._job_length += (max(length, SHORTEST_JOB) - self._job_length) / LEAST_LENGTH
            elif type(event) is BookingReleased and (slot := self._slots.get(event.id)):
                if self._pays(slot[0], now - slot[1]):
                    self._wanted[slot[0]] = None
                self._free(event.id)

    def line_up(self, now: float) -> SuccessorLists | None:
        """After a cycle, return the lists that should replace those in Redis, or None to leave them."""
        if now >= self._expires_at:
            self._lists = {}
        if self._precedents.are_new and not self._backlog.jobs and (opening := self._open_to_continuations(now)):
            return opening
        if not (self._lists or self._wanted):
            return None
        wanted, self._wanted = self._wanted, {}
        # Whatever falls due then may come before the successors, or end one of them. A cycle that was cut short
        # has still queued every job, and lists are what relieves a busy leader.
        expires_at = min(now + LIFETIME, self._backlog.next_change, self._reservations.next_wake)
        candidates = self._candidates([*self._lists, *wanted], self._turns.number(now)) if expires_at > now else {}
        if is_contested := any(each.is_contested for each in candidates.values()):
            expires_at = min(expires_at, self._turns.end(len(self._backlog.jobs), now))
        is_outdated = any(self._is_outdated(each, candidates.get(kind), now) for kind, each in self._lists.items())
        if not (is_outdated or wanted.keys() & candidates.keys() or (self._lists and expires_at < self._expires_at)):
            return None
        lasts = expires_at - now if is_contested else math.inf
        self._lists = {kind: _List(self._take(kind, each, lasts), each.basis) for kind, each in candidates.items()}
        self._written_at, self._expires_at = now, expires_at
        tenants = {kind.tenant for kind in candidates}
        return SuccessorLists(
            {self._kinds.name(kind): each.jobs for kind, each in self._lists.items()},
            expires_at,
            min((kind.precedence for kind in candidates), default=0),
            None if is_contested else tenants.pop() if len(tenants) == 1 else "",
            _ORDERED_FIELDS,
            self._backlog.learning.estimate,
            own_terms={self._kinds.name(kind) for kind in candidates if kind.terms is None},
        )

    def _open_to_continuations(self, now: float) -> SuccessorLists | None:
        """Redis itself makes sure that no other job waits."""
        precedents = []
        for slot, placed in self._precedents.take():
            self._backlog.learning.size(job := replace(placed))
            if self._is_short(job) and slot.serves(self._kinds.of_job(job)):
                precedents.append((self._kinds.name(slot), job))
        if not precedents:
            return None
        self._lists, self._wanted, estimate_of = {}, {}, self._backlog.learning.estimate
        highest = max(precedence(job) for _, job in precedents)
        return SuccessorLists({}, now + LIFETIME, highest, None, _ORDERED_FIELDS, estimate_of, precedents=precedents)

    def _pays(self, kind: SlotKind, length: float) -> bool:
        return length < max(SHORT_JOB, self._slot_counts[kind] / BUSY_RATE)

    def _free(self, booking_id: str) -> None:
        if slot := self._slots.pop(booking_id, None):
            self._slot_counts[slot[0]] -= 1
            if not self._slot_counts[slot[0]]:
                del self._slot_counts[slot[0]]

    def _candidates(self, kinds: Iterable[SlotKind], turn: int) -> dict[SlotKind, _Candidates]:
        """Say what each list could have."""
        queues = self._backlog.queues.by_name.values()
        if len(queues) > MAX_QUEUES:
            return {}
        waiting = [(queue, self._kinds.of_job(queue.first)) for queue in queues]
        in_use = dict.fromkeys(kind for kind in kinds if kind.turn == turn and kind in self._slot_counts)
        return {kind: found for kind in islice(in_use, MAX_LISTS) if (found := self._candidates_for(kind, waiting))}

    def _candidates_for(self, slot: SlotKind, waiting: Sequence[tuple[ShapeQueue, JobKind]]) -> _Candidates | None:
        own, before, is_contested = [], math.inf, False
        table = self._reservations.table
        wide = {job.id for reservation in table.wide for job in reservation.jobs}
        for queue, kind in waiting:
            if kind.precedence < slot.precedence:
                continue
            if slot.serves(kind):
                own.append(queue)
            elif queue.reason is WaitReason.CAPACITY and not kind.nodes & slot.nodes and queue.first.id not in wide:
                continue
            elif kind.precedence > slot.precedence or (kind.tenant != slot.tenant and queue.first.id in wide):
                return None
            elif kind.tenant != slot.tenant:
                is_contested = True
            else:
                before = min(before, queue.first.order)
        first = min(own, key=attrgetter("first_rank")).first if own else None
        # Under `order: shortest`, submission gives the order only within one queue.
        if first and first.position and (len(own) > 1 or before < math.inf):
            return None
        if not first or first.order >= before or (is_contested and not self._is_short(first)):
            return None
        return _Candidates(own, first, before, is_contested)

    def _is_short(self, job: WaitingJob) -> bool:
        return (self._backlog.learning.estimate(job) or math.inf) < SHORT_JOB

    def _is_outdated(self, listed: _List, candidates: _Candidates | None, now: float) -> bool:
        if not candidates or not candidates.basis <= listed.basis:
            return True
        if listed.jobs[-1].order >= candidates.before or rank(candidates.first) < rank(listed.jobs[0]):
            return True
        if candidates.is_contested:
            return len(listed.jobs) * (now - self._written_at) < listed.used * (self._expires_at - self._written_at)
        return 2 * listed.used >= len(listed.jobs) or bool(listed.used and now >= self._written_at + LIFETIME / 2)

    def _take(self, slot: SlotKind, candidates: _Candidates, lasts: float) -> list[WaitingJob]:
        """A list that `lasts` only for a turn is made long enough for all of it."""
        earlier = self._lists.get(slot)
        slots = self._slot_counts[slot]
        wanted = 6 * earlier.used if earlier else 0
        if lasts < math.inf:
            wanted = int(TURN_MARGIN * slots * lasts / self._job_length)
        first, table, size = candidates.first, self._reservations.table, self._backlog.learning.size
        verdicts: dict[Hashable, bool] = {}

        def follows(job: WaitingJob) -> bool:
            # A job that has room reserved is first in a queue of its own, which a cycle has sized.
            if job is not first and job not in table:
                size(job)
            if (alike := (id(job.spec), job.task, job.trial, job.inherited)) not in verdicts:
                is_in_time = not candidates.is_contested or self._is_short(job)
                verdicts[alike] = is_in_time and slot.serves(self._kinds.of_job(job))
            return verdicts[alike] and job.order < candidates.before

        in_order = heapq.merge(*(queue.in_order() for queue in candidates.queues), key=rank)
        jobs = list(islice(takewhile(follows, in_order), min(max(wanted, 2 * slots, LEAST_LENGTH), MAX_LENGTH)))
        # Nodes would take the first jobs while the next cycle places them, and each refusal drops the lists.
        placed = self._just_placed[slot]
        return jobs[min(3 * placed, len(jobs) // 2) :] if placed >= MANY_PLACEMENTS and not table.in_order else jobs
