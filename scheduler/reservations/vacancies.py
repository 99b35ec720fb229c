"""A summary of the free room on the nodes that have changed, which is all that could help a queue that lacks room."""

from collections.abc import Iterator, Sequence, Set

import numpy as np

from allotment.model.quantities import Amounts
from allotment.model.records import NodeState
from allotment.policy.placement.node_usage import NodeUsage
from allotment.scheduler.cluster.columns import Column
from allotment.scheduler.cluster.ledger import Ledger
from allotment.scheduler.queue.job_queue import position, precedence
from allotment.scheduler.queue.room_waiters import Vacancy
from allotment.scheduler.reservations.reservation import Reservation
from allotment.scheduler.reservations.review import ReservationReview
from allotment.scheduler.reservations.room_forecast import RoomForecast
from allotment.scheduler.reservations.table import ReservationTable

# Past this many nodes that each have the most of something, the rest are merged into one that has the most of all.
MAX_VACANCIES = 12
# So few are quicker to list than to compare.
FEW_NODES = 2


def find_vacancies(
    ledger: Ledger, nodes: Set[str], table: ReservationTable, review: ReservationReview, now: float
) -> list[Vacancy]:
    """A reserved node gives two: all that is free, for those who may use it, and what is spare, for any job."""
    reserved, spare = [], {}
    for name in sorted(table.by_node.keys() & nodes):
        if not (usage := ledger.usages.get(name)) or not _is_open(usage):
            continue
        if here := [each for each in review.up_to_date(table.by_node.get(name, ()), now) if name in each.nodes]:
            here.sort(key=table.in_order.index)
            reserved.append(_reserved(_free(usage), here, now))
            spare[name] = RoomForecast(ledger, usage, here).spare()
    # A node with no process to spare has nothing.
    names = [name for name in nodes if name in ledger.rows and spare.get(name, {}) is not None]
    if len(nodes) <= FEW_NODES:
        usages = filter(_is_open, map(ledger.usages.__getitem__, names))
        return [*[Vacancy(spare.get(usage.name) or _free(usage)) for usage in usages], *reserved]
    rows = np.array([ledger.rows[name] for name in names], np.intp)
    rows = np.sort(rows[ledger.open[rows]])
    if not len(rows) or not ledger.free:
        return [Vacancy({})] * bool(len(rows)) + reserved
    free = np.maximum(ledger.state[: len(ledger.free), rows], 0)
    for name, left in spare.items():
        if left:
            free[:, np.searchsorted(rows, ledger.rows[name])] = [left.get(resource, 0) for resource in ledger.free]
    return [*_roomiest(ledger, free), *reserved]


def _reserved(amounts: Amounts, here: Sequence[Reservation], now: float) -> Vacancy:
    """It is for the jobs that one of these reservations, which are in order, does not hold against."""
    length, lowest = 0.0, precedence(here[-1].first)
    positions: dict[str, int] = {}
    for each in here:
        if each.start is not None and each.start - now > length:
            length = each.start - now
        if precedence(job := each.first) == lowest:
            positions[job.spec.tenant] = max(position(job), positions.get(job.spec.tenant, position(job)))
    return Vacancy(amounts, length, (lowest, positions))


def _is_open(usage: NodeUsage) -> bool:
    return usage.node.state is NodeState.READY and usage.jobs < usage.node.spec.processes


def _free(usage: NodeUsage) -> Amounts:
    return {resource: amount if amount > 0 else 0 for resource, amount in usage.free.items()}


def _roomiest(ledger: Ledger, free: Column) -> Iterator[Vacancy]:
    """Leave out each node that has no more of anything than another."""
    resources = list(ledger.free)
    scale = np.array([1 / ledger.largest[resource] for resource in resources])
    for count in range(MAX_VACANCIES + 1):
        if not free.shape[1]:
            return
        best = free[:, (scale @ free).argmax()] if count < MAX_VACANCIES else free.max(axis=1)
        yield Vacancy(dict(zip(resources, best.tolist(), strict=True)))
        free = free[:, (free > best[:, None]).any(axis=0)]
