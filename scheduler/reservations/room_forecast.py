"""The search for an opening on one node by arithmetic alone, for when amounts and processes are all that count.

It finds what `find_opening` would, without booking and releasing in the ledger for each trial.
"""

from collections.abc import Iterable, Sequence
from operator import attrgetter

from allotment.model.gpu_memory import wants_a_device
from allotment.model.quantities import Amounts
from allotment.model.records import Booking, WaitingJob
from allotment.policy.placement.cluster_usage import ClusterUsage
from allotment.policy.placement.node_usage import NodeUsage
from allotment.policy.placement.rules import depends_only_on_room
from allotment.scheduler.reservations.reservation import Reservation

# No resource has this name.
_PROCESSES = ""
_GUESS = attrgetter("guess")


def only_amounts_count(cluster: ClusterUsage, job: WaitingJob, usage: NodeUsage, ahead: Sequence[Reservation]) -> bool:
    """Say whether a RoomForecast of this node tells the whole story for this job."""
    spec = job.spec
    if usage.devices or usage.oversize_jobs or spec.limits or spec.tenant in cluster.quotas:
        return False
    if wants_a_device(spec.needs) or not depends_only_on_room(cluster, job) or cluster.topology.has_members:
        return False
    for each in ahead:
        if each.is_wide or each.first.spec.rules.oversize or (usage.name in each.nodes and len(each.nodes) > 1):
            return False
    return True


class RoomForecast:
    """What is free on a node at each stage: now, and after each of the reservations on it has started."""

    def __init__(self, cluster: ClusterUsage, usage: NodeUsage, ahead: Sequence[Reservation]) -> None:
        node, free = usage.name, {**usage.free, _PROCESSES: usage.node.spec.processes - usage.jobs}
        self._stages = [free]
        # For each awaited booking, the first stage that it does not live to see.
        self._gone_by: dict[str, int] = {}
        self._starting = [each for each in ahead if node in each.nodes]
        self._starting.sort(key=_GUESS)
        for stage, each in enumerate(self._starting, 1):
            self._stages.append(free := free.copy())
            for awaited in each.opening.awaited:
                # By its id, since the node may have resized it.
                if awaited.id not in self._gone_by and (booking := cluster.bookings.get(awaited.id)):
                    self._gone_by[booking.id] = stage
                    if booking.node == node:
                        _add(free, booking.needs, 1)
            for booking in each.opening.bookings:
                if booking.node == node:
                    _add(free, booking.needs, -1)

    def spare(self) -> Amounts | None:
        """What is free at every stage, or None if no process is."""
        spare = self._stages[0].copy()
        for free in self._stages:
            for resource, amount in free.items():
                if amount <= spare[resource] or amount < 0:
                    spare[resource] = amount if amount > 0 else 0
        return spare if spare.pop(_PROCESSES) else None

    def delayed_by(self, needs: Amounts) -> list[Reservation]:
        """The reservations that could not start on time if a job with these needs were added, and stayed."""
        return [each for stage, each in enumerate(self._starting, 1) if not _fits(self._stages[stage], needs)]

    def awaited_by(self, needs: Amounts, pool: Iterable[Booking]) -> list[Booking] | None:
        """Give up the shortest start of `pool` that makes room, then spare each that can stay. Ask only once."""
        stages, gone_by, rest = self._stages, self._gone_by, iter(pool)
        gone: list[tuple[Booking, list[dict[str, int]]]] = []
        # A stage only gains from here on, so one that has room keeps it.
        for short in stages:
            while not _fits(short, needs):
                if (booking := next(rest, None)) is None:
                    return None
                gone.append((booking, seen := stages[: gone_by[booking.id]] if booking.id in gone_by else stages))
                for free in seen:
                    _add(free, booking.needs, 1)
        for free in stages:
            _add(free, needs, -1)
        awaited = []
        for booking, seen in reversed(gone):
            for free in seen:
                if not _fits(free, booking.needs):
                    awaited.append(booking)
                    break
            else:
                for free in seen:
                    _add(free, booking.needs, -1)
        return awaited


def _add(free: dict[str, int], needs: Amounts, sign: int) -> None:
    free[_PROCESSES] += sign
    for resource in needs:
        if resource in free:
            free[resource] += sign * needs[resource]


def _fits(free: dict[str, int], needs: Amounts) -> bool:
    for resource in needs:
        if needs[resource] > free.get(resource, 0):
            return False
    return free[_PROCESSES] > 0
