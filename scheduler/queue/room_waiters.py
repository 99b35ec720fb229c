"""The queues that are parked for lack of room, indexed so that freed room wakes only the next few that it fits."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from operator import and_, or_
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from allotment.model.quantities import Amounts
from allotment.model.records import WaitingJob
from allotment.policy.placement.refusals import is_short
from allotment.scheduler.cluster.columns import Mask, Rows, Scores
from allotment.scheduler.queue.fair_share import FairShare
from allotment.scheduler.queue.job_queue import FEW_TENANTS, position, precedence

T = TypeVar("T")
WOKEN_AT_ONCE = 16
MIN_SLOTS = 64
# The table's first rows: precedence, position, tenant, task, size, and the count of changes when it was refused.
_FIELDS = 6
# A size is a share of the cluster, in these units.
_SIZE_UNIT = 2**-40
_STANDARD = ("cpu", "memory", "gpu", "disk")
_ROW_OF = {resource: row for row, resource in enumerate(_STANDARD, _FIELDS)}
_CUSTOM = _FIELDS + len(_STANDARD)
_Key = Callable[[Rows], NDArray[Any]]


class Vacancy(NamedTuple):
    """Free amounts on one node. If they are reserved, a job must be within `length`, or come `before`, to have them.

    That is a precedence to exceed. A job that only equals it must be no later than the position given for its tenant.
    """

    amounts: Amounts
    length: float = math.inf
    before: tuple[int, Mapping[str, int]] | None = None


class RoomWaiters(Generic[T]):
    """Parked queues, with their first jobs' needs and ranks as NumPy columns.

    Tasks and custom resources appear only as the hashes of their names, so nothing is kept for each name.
    """

    def __init__(self, fair_share: FairShare) -> None:
        self._fair_share = fair_share
        self._slots: dict[T, int] = {}
        self._items: list[T] = []
        # A row for each field and standard resource, then a name and an amount for each of a job's custom ones.
        self._table: NDArray[np.int64] = np.zeros((_CUSTOM, MIN_SLOTS), np.int64)
        self._length: NDArray[np.float64] = np.zeros(MIN_SLOTS)
        self._changes = 0
        # For each standard resource that some queue needs, an amount that every queue needs at least.
        self._least: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._items)

    def note_change(self) -> None:
        """Room has changed, so every refusal so far is open to question."""
        self._changes += 1

    def add(self, item: T, job: WaitingJob, length: float, was_tried: bool) -> None:
        """`length` is how long the job would be in the way of a reservation.

        Unless it `was_tried` just now, it may not yet have been offered the room that has last been freed.
        """
        slot, needs = len(self._items), job.spec.needs
        tenants = self._fair_share.rows
        size = int(min(self._fair_share.size_of(job), 1) / _SIZE_UNIT) if len(tenants) > 1 else 0
        refused_at = self._changes if was_tried else -1
        column = [precedence(job), position(job), tenants[job.spec.tenant], hash(job.task), size, refused_at]
        column += [0] * len(_STANDARD)
        least = self._least
        for resource, amount in needs.items():
            if resource in _ROW_OF:
                column[_ROW_OF[resource]] = amount
                least.setdefault(resource, 0 if slot else amount)
            else:
                column += hash(resource), amount
        for resource in least:
            if (amount := column[_ROW_OF[resource]]) < least[resource]:
                least[resource] = amount
        rows, slots = self._table.shape
        if slot == slots or len(column) > rows:
            self._resize(rows := max(rows, len(column)), max(slots, 2 * slot))
        self._slots[item] = slot
        self._items.append(item)
        self._table[:, slot], self._length[slot] = column + [0] * (rows - len(column)), length

    def remove(self, item: T) -> None:
        slot, moved = self._slots.pop(item), self._items.pop()
        if (last := len(self._items)) != slot:
            self._items[slot], self._slots[moved] = moved, slot
            self._table[:, slot], self._length[slot] = self._table[:, last], self._length[last]
        if not last:
            self._least = {}
        if len(self._length) > max(4 * last, MIN_SLOTS):
            customs = int(self._table[_CUSTOM + 1 :: 2, :last].any(axis=1).sum())
            self._resize(_CUSTOM + 2 * customs, max(2 * last, MIN_SLOTS))
            self._slots = dict(self._slots)

    def shorten(self, task: str, length: float) -> None:
        """The task's jobs may now take no longer than this. One that does is only woken in vain."""
        _, _, _, tasks, _, _ = self._table[:_FIELDS]
        np.minimum(self._length, length, out=self._length, where=tasks == hash(task))

    def helped_by(
        self, vacancies: Sequence[Vacancy], preempting_above: float, most: int, tenant: str | None = None
    ) -> tuple[list[list[T]], bool]:
        """For each tenant, or just this one, list in order the first few queues that may now do better.

        A list of WOKEN_AT_ONCE may have more behind it. Of many tenants it lists at `most` so many, by their standings,
        and says whether it has left any out.
        """
        vacancies = [each for each in vacancies if not is_short(self._least, each.amounts)]
        if not vacancies and preempting_above == math.inf:
            return [], False
        slots, has_more = self._helped(vacancies, preempting_above), False
        precedences, positions, tenants, rows = self._table[0], self._table[1], self._table[2], self._fair_share.rows
        in_order: tuple[_Key, _Key] = (lambda some: -precedences[some], positions.take)
        if tenant is not None:
            slots = _first(slots[tenants[slots] == rows.get(tenant, -1)], WOKEN_AT_ONCE, in_order)
        elif len(rows) == 1:
            slots = _first(slots, WOKEN_AT_ONCE, in_order)
        elif len(rows) > FEW_TENANTS and len(slots) > most:
            served = self._fair_share.standings[:, 2]
            keys = in_order[0], self._ranks, lambda some: served[tenants.take(some)], in_order[1]
            is_chosen = np.zeros(len(served), np.bool_)
            is_chosen[tenants[_first(slots, most, keys)]] = True
            helped, slots = len(slots), slots[is_chosen[tenants[slots]]]
            has_more = len(slots) < helped
        if len(slots) < 2:
            return [[self._items[slot]] for slot in slots.tolist()], has_more
        slots = slots[np.lexsort((positions[slots], -precedences[slots], tenants[slots]))]
        by_tenant: dict[int, list[T]] = {}
        for owner, slot in zip(tenants[slots].tolist(), slots.tolist(), strict=True):
            if len(own := by_tenant.setdefault(owner, [])) < WOKEN_AT_ONCE:
                own.append(self._items[slot])
        return list(by_tenant.values()), has_more

    def _ranks(self, slots: Rows) -> Scores:
        """As FairShare ranks their first jobs."""
        owners, standings = self._table[2].take(slots), self._fair_share.standings
        ranks: Scores = standings[:, 0][owners] + standings[:, 1][owners] * self._table[4].take(slots) * _SIZE_UNIT
        return ranks

    def _helped(self, vacancies: Sequence[Vacancy], preempting_above: float) -> Rows:
        table, rows = self._table[:, : len(self._items)], self._fair_share.rows
        precedences = table[0]
        options: list[Mask] = [precedences > 2 * preempting_above + 1] if preempting_above < math.inf else []
        for amounts, length, before in vacancies:
            conditions = [table[_ROW_OF[resource]] <= amounts.get(resource, 0) for resource in self._least]
            if before:
                # It passes if its precedence is higher, and on the same if it is its tenant's and comes earlier.
                outranks = precedences
                for tenant, last in before[1].items():
                    earlier = table[1] <= last
                    outranks = outranks + (earlier & (table[2] == rows.get(tenant, -1)) if len(rows) > 1 else earlier)
                conditions.append((outranks > before[0]) | (self._length[: len(precedences)] <= length))
            if len(table) > _CUSTOM:
                conditions.append(_custom_needs_met(table[_CUSTOM::2], table[_CUSTOM + 1 :: 2], amounts))
            options.append(reduce(and_, conditions) if conditions else np.ones(len(precedences), np.bool_))
        slots: Rows = (reduce(or_, options) & (table[_FIELDS - 1] < self._changes)).nonzero()[0]
        return slots

    def _resize(self, rows: int, slots: int) -> None:
        count, kept = len(self._items), min(rows, len(self._table))
        table, length = np.zeros((rows, slots), np.int64), np.zeros(slots)
        table[:kept, :count], length[:count] = self._table[:kept, :count], self._length[:count]
        self._table, self._length = table, length


def _custom_needs_met(names: NDArray[np.int64], needs: NDArray[np.int64], free: Amounts) -> NDArray[np.bool_]:
    met = needs == 0
    for resource, amount in free.items():
        if amount and resource not in _STANDARD:
            met |= (names == hash(resource)) & (needs <= amount)
    return np.asarray(met.all(axis=0))


def _first(slots: Rows, most: int, keys: Iterable[_Key]) -> Rows:
    """Pick the lowest slots by these keys, in no order and without a sort."""
    if len(slots) <= most:
        return slots
    picked = []
    for key in keys:
        values = key(slots)
        is_tied: Mask = values == values[values.argmin()]
        if np.count_nonzero(is_tied) < most:
            last = np.partition(values, most - 1)[most - 1]
            picked.append(slots[values < last])
            most, is_tied = most - len(picked[-1]), values == last
        if len(slots := slots[is_tied]) == most:
            break
    return np.concatenate((*picked, slots[:most]))
