"""A forecast of when bookings will end, and of which must end before a job can start."""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from allotment.model.records import Booking, WaitingJob
from allotment.policy.placement.cluster_usage import ClusterUsage
from allotment.policy.placement.limits import over_quota, places_left, quota_cost
from allotment.policy.placement.node_usage import NodeUsage
from allotment.policy.placement.rules import has_room_for
from allotment.policy.placement.topology import NODE, domain_of, level_for

Solve = Callable[[], Sequence[Booking] | None]


class Opening(NamedTuple):
    """A future placement: the bookings that waiting jobs would get, once the `awaited` ones are gone."""

    bookings: Sequence[Booking]
    awaited: Sequence[Booking]


def expected_end(booking: Booking, now: float) -> float | None:
    """An estimate that has been overrun says nothing more."""
    if booking.endless:
        return None
    began, first, last = booking.placed_at, booking.estimate, booking.timeout
    if not first or (last and last < first):
        first, last = last, first
    if first and now <= began + first:
        return began + first
    return began + last if last and now <= began + last else None


def coexists(cluster: ClusterUsage, booking: Booking, tenants: Collection[str], limits: Collection[str]) -> bool:
    """Say whether a booking could be added as it is. Only the quotas of `tenants`, and these `limits`, count."""
    if any(key in limits and places_left(cluster, key) <= 0 for key in booking.limits):
        return False
    if booking.tenant in tenants and over_quota(cluster, booking.tenant, quota_cost(cluster, booking.needs)):
        return False
    return has_room_for(cluster, booking)


@contextmanager
def supposing(cluster: ClusterUsage, gone: Iterable[Booking], added: Iterable[Booking] = ()) -> Iterator[None]:
    # By their ids, since a node may have resized one.
    released, booked = [cluster.bookings[each.id] for each in gone if each.id in cluster.bookings], list(added)
    for booking in released:
        cluster.release(booking)
    for booking in booked:
        cluster.book(booking)
    try:
        yield
    finally:
        for booking in booked:
            cluster.release(booking)
        for booking in released:
            cluster.book(booking)


def in_the_way(cluster: ClusterUsage, jobs: Sequence[WaitingJob], usages: Collection[NodeUsage]) -> list[Booking]:
    """Return the bookings that could keep these jobs off these nodes, through room, a limit, a quota or a rule."""
    groups = {group for usage in usages for group in usage.limits}
    levels = {level_for(rule.kind, rule.level) for job in jobs for rule in job.spec.rules.topology}
    levels |= cluster.topology.exclusive_domains.keys()
    domains = {(level, domain_of(usage, level)) for level in levels - {NODE} for usage in usages}
    near = list(usages)
    if groups or domains:
        near += [
            usage
            for usage in cluster.usages.values()
            if not groups.isdisjoint(usage.limits) or any((lv, domain_of(usage, lv)) in domains for lv in levels)
        ]
    found: dict[str, Booking] = {}
    for usage in near:
        found |= cluster.on_node.get(usage.name, {})
    for tenant in sorted({job.spec.tenant for job in jobs} & cluster.quotas.keys()):
        found |= cluster.of_tenant.get(tenant, {})
    for key in sorted({key for job in jobs for key in job.spec.limits}):
        if places_left(cluster, key) < math.inf:
            found |= cluster.limit_users.get(key, {})
    if cluster.control_cost:
        found |= {b.id: b for b in cluster.bookings.values() if b.controller != b.node}
    return list(found.values())


def time_to_room(usage: NodeUsage, job: WaitingJob, ends: Iterable[tuple[float, Booking]]) -> float:
    """When a node would have the amounts for a job, given its bookings in order of ending. No rule is applied."""
    wanted = {resource: min(amount, usage.usable.get(resource, 0)) for resource, amount in job.spec.needs.items()}
    short = {resource: amount - usage.free.get(resource, 0) for resource, amount in wanted.items()}
    time, processes_short = -math.inf, usage.jobs + 1 - usage.node.spec.processes
    for end, booking in ends:
        if processes_short <= 0 and all(amount <= 0 for amount in short.values()):
            return time
        time, processes_short = end, processes_short - 1
        short = {resource: amount - booking.needs.get(resource, 0) for resource, amount in short.items()}
    return time if processes_short <= 0 and all(amount <= 0 for amount in short.values()) else math.inf


def find_opening(
    cluster: ClusterUsage, pool: Sequence[Booking], solve: Solve, may_stay: Callable[[Booking], bool] = lambda _: True
) -> Opening | None:
    """Release the shortest start of `pool` that lets `solve` succeed, then spare each booking that can stay.

    The cluster is left as it was.
    """

    def solve_without(count: int) -> Sequence[Booking] | None:
        with supposing(cluster, pool[:count]):
            return solve()

    # Doubling first, as the pool may be long and its first few usually do.
    too_few, enough = -1, min(len(pool), 2)
    while solve_without(enough) is None:
        if enough == len(pool):
            return None
        too_few, enough = enough, min(len(pool), 4 * enough)
    enough = bisect_left(range(enough), True, too_few + 1, key=lambda count: solve_without(count) is not None)
    bookings = solve_without(enough)
    assert bookings is not None
    tenants, awaited = {booking.tenant for booking in bookings}, []
    limits = {key for booking in bookings for key in booking.limits}
    with supposing(cluster, pool[:enough], bookings):
        for booking in reversed(pool[:enough]):
            if coexists(cluster, booking, tenants, limits) and may_stay(booking):
                cluster.book(booking)
            else:
                awaited.append(booking)
    return Opening(bookings, awaited)
