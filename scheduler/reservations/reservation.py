"""A reservation: room that is kept for a job or a gang as it frees, and the rule for who may use it meanwhile."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from allotment.model.quantities import Amounts
from allotment.model.records import Booking, WaitingJob
from allotment.policy.placement.cluster_usage import ClusterUsage
from allotment.policy.placement.forecast import Opening, coexists, supposing
from allotment.policy.placement.limits import places_left
from allotment.policy.placement.node_usage import GroupUsage
from allotment.scheduler.queue.job_queue import position, precedence


@dataclass(eq=False, slots=True)
class Reservation:
    """Room kept for `jobs`. `opening` is where they will go, `start` is when if known, and `guess` in any case."""

    jobs: Sequence[WaitingJob]
    number: int
    first: WaitingJob = field(init=False)
    opening: Opening = field(init=False)
    start: float | None = None
    guess: float = 0.0
    chosen_at: float = 0.0
    lapses_at: float = math.inf
    stale: bool = False
    nodes: set[str] = field(default_factory=set)
    groups: set[GroupUsage] = field(default_factory=set)
    tenants: set[str] = field(default_factory=set)
    # The limits at which it awaits a place.
    limits: set[str] = field(default_factory=set)
    awaited: set[str] = field(default_factory=set)
    has_topology: bool = False
    # Whether it also keeps part of a quota, a limit or a topology domain.
    is_wide: bool = False
    # When each job that backfilled on its estimate should end.
    promises: dict[str, float] = field(default_factory=dict)
    overrun: bool = False

    def __post_init__(self) -> None:
        self.first = self.jobs[0]

    @property
    def place(self) -> tuple[int, int]:
        """A reservation holds against those that come after it in this order, so no two can block each other."""
        return -precedence(self.first), self.number

    def move_to(self, opening: Opening, cluster: ClusterUsage) -> None:
        bookings = opening.bookings
        self.opening, self.stale = opening, False
        self.awaited = {booking.id for booking in opening.awaited}
        self.nodes, self.has_topology = set(), False
        for booking in bookings:
            self.nodes.update((booking.node, booking.controller or booking.node))
            self.has_topology = self.has_topology or bool(booking.topology)
        if not (cluster.has_group_limits or cluster.quotas or cluster.limit_users or self.is_wide or self.has_topology):
            return
        self.groups = {group for name in self.nodes for group in cluster.usages[name].limits}
        self.tenants = {booking.tenant for booking in bookings} & cluster.quotas.keys()
        freed = {key for booking in opening.awaited for key in booking.limits if places_left(cluster, key) < math.inf}
        self.limits = {key for booking in bookings for key in booking.limits} & freed
        self.is_wide = bool(self.groups or self.tenants or self.limits or self.has_topology)

    def outranks(self, job: WaitingJob) -> bool:
        """For a job with no reservation of its own."""
        if (ours := precedence(self.first)) != (theirs := precedence(job)):
            return ours > theirs
        return self.first.spec.tenant != job.spec.tenant or position(self.first) < position(job)

    def shares_a_place(self, booking: Booking) -> bool:
        """Whether it matters to this reservation which node the booking is on."""
        return (
            booking.node in self.nodes
            or booking.controller in self.nodes
            or self.has_topology
            or bool(booking.topology)
        )

    def is_touched_by(self, booking: Booking, cluster: ClusterUsage) -> bool:
        if self.shares_a_place(booking) or booking.tenant in self.tenants or booking.id in self.awaited:
            return True
        if not self.limits.isdisjoint(booking.limits):
            return True
        usages = (cluster.usages.get(name or "") for name in (booking.node, booking.controller)) if self.groups else ()
        return any(usage and not self.groups.isdisjoint(usage.limits) for usage in usages)

    def trusts_estimate(self, booking: Booking, now: float) -> bool:
        """Say whether a job should be gone by the reserved start. One overrun ends all such trust."""
        self.overrun = self.overrun or (bool(self.promises) and min(self.promises.values()) <= now)
        return not self.overrun and self._ends_in_time(booking, booking.estimate, now)

    def is_sure_of(self, booking: Booking, now: float, grace: float) -> bool:
        """Say whether a job will be gone by the reserved start, or could be made to go."""
        yields = booking.preemptible and booking.priority < self.first.priority
        in_time = self.start is None or now + grace < self.start
        return (yields and in_time) or self._ends_in_time(booking, booking.timeout, now)

    def _ends_in_time(self, booking: Booking, length: float | None, now: float) -> bool:
        return bool(length and not booking.endless and self.start is not None and now + length <= self.start)


def spare_on(name: str, free: Amounts, here: Sequence[Reservation], gone: Iterable[Booking] = ()) -> dict[str, int]:
    """What is left on a node once its reservations have started, and the `gone` bookings have ended as well."""
    spare = defaultdict(int, free)
    ended = {booking.id: booking for each in here for booking in each.opening.awaited} | {b.id: b for b in gone}
    started = [booking for each in here for booking in each.opening.bookings]
    for sign, bookings in ((1, list(ended.values())), (-1, started)):
        for booking in bookings:
            for resource, amount in booking.needs.items() if booking.node == name else ():
                spare[resource] += sign * amount
    return spare


def delayed_by(booking: Booking, reservations: Sequence[Reservation], cluster: ClusterUsage) -> list[Reservation]:
    """Return the reservations that could not start on time if this booking were added, and stayed."""
    touched = [each for each in reservations if each.is_touched_by(booking, cluster)]
    delayed, tenants = [], {tenant for each in touched for tenant in each.tenants}
    limits = {key for each in touched for key in each.limits}
    with ExitStack() as future:
        for each in sorted(touched, key=lambda each: each.guess):
            if booking.id in each.awaited:
                break
            future.enter_context(supposing(cluster, each.opening.awaited, each.opening.bookings))
            if not coexists(cluster, booking, tenants, limits):
                delayed.append(each)
    return delayed
