"""The blocked jobs that have no reservation, and the rule for which are owed one before another job passes them."""

import heapq
from collections import Counter, OrderedDict
from collections.abc import Iterator
from itertools import count

from allotment.model.reasons import WaitReason
from allotment.model.records import WaitingJob
from allotment.scheduler.queue.fair_share import FairShare
from allotment.scheduler.queue.job_queue import AT_ONCE, FEW_TENANTS, ORDER_BITS, SLACK, position, precedence
from allotment.scheduler.queue.positions import has_lined_up
from allotment.scheduler.queue.shape_queues import ShapeQueue
from allotment.scheduler.reservations.review import ReservationReview
from allotment.scheduler.reservations.table import ReservationTable

_Key = tuple[str, bool]


def _listing(queue: ShapeQueue) -> tuple[int, bool]:
    return queue.place, queue.reason is WaitReason.QUOTA


class BlockedJobs:
    """Parked queues in the order of their first jobs. After `patience` seconds, equals may no longer pass one."""

    def __init__(
        self, fair_share: FairShare, table: ReservationTable, review: ReservationReview, patience: float
    ) -> None:
        self._fair_share = fair_share
        self._table = table
        self._review = review
        self.patience = patience
        # By tenant, and by whether it is the tenant's quota that they wait on, which no other tenant can take.
        self.listed: OrderedDict[_Key, list[tuple[int, int, ShapeQueue]]] = OrderedDict()
        # A heap of the same by precedence, with the job that was first then. It is kept only while tenants are many.
        self._by_precedence: list[tuple[int, int, str, WaitingJob]] | None = None
        self._set_aside: dict[ShapeQueue, None] = {}
        self._unfit: dict[ShapeQueue, None] = {}
        self._to_reconsider: OrderedDict[ShapeQueue, None] = OrderedDict()
        self._entries = count()
        # No fewer than all of those hold.
        self._size = 0

    def __bool__(self) -> bool:
        return bool(self.listed)

    def add(self, queue: ShapeQueue) -> None:
        if queue.listed != (listing := _listing(queue)):
            place, on_quota = queue.listed = listing
            entry = next(self._entries)
            heapq.heappush(self.listed.setdefault((queue.tenant, on_quota), []), (place, entry, queue))
            if self._by_precedence is None:
                self._index_precedences()
            elif not on_quota:
                heapq.heappush(self._by_precedence, (place >> ORDER_BITS, entry, queue.tenant, queue.first))
            self._size += 1

    def set_aside(self, queue: ShapeQueue, until_nodes_change: bool) -> None:
        """No room could be reserved for it. It is not tried again until it is reconsidered, or has a new first job."""
        queue.listed = _listing(queue)
        (self._unfit if until_nodes_change else self._set_aside)[queue] = None

    def reconsider(self) -> None:
        """A reservation has changed."""
        self._to_reconsider |= self._set_aside
        self._set_aside = {}
        self._relist_some()

    def reconsider_all(self) -> None:
        """A node has changed."""
        self._set_aside |= self._unfit
        self._unfit = {}
        self.reconsider()

    def begin_cycle(self, queues: int) -> None:
        """Entries that are out of date never surface behind a queue that goes on waiting, so they are swept."""
        self._relist_some()
        if self._size <= 2 * queues + SLACK:
            return
        self._set_aside, self._unfit = (dict.fromkeys(filter(None, each)) for each in (self._set_aside, self._unfit))
        listed, self.listed = self.listed, OrderedDict()
        for (tenant, on_quota), heap in listed.items():
            if latest := {each[2]: each for each in heap if each[2] and each[2].listed == (each[0], on_quota)}:
                self.listed[tenant, on_quota] = sorted(latest.values())
        self._index_precedences()
        self._size = len(self._set_aside) + len(self._unfit) + sum(map(len, self.listed.values()))

    def take_owed(self, passer: WaitingJob, now: float) -> Iterator[ShapeQueue]:
        """Take out, one by one, the queues whose first jobs `passer` must not delay. The next passer gets any rest."""
        steps = 0
        for tenant, on_quota in self._rivals_of(passer, now):
            if (steps := steps + 1) > AT_ONCE:
                return
            if (heap := self.listed.get((tenant, on_quota))) is None:
                continue
            while heap and (not on_quota or tenant == passer.spec.tenant):
                if (steps := steps + 1) > AT_ONCE:
                    return
                place, _, queue = heap[0]
                current = queue and queue.parked and _listing(queue) == (place, on_quota)
                if current and not (
                    self._review.may_reserve(queue.first, now) and self._is_owed(queue.first, passer, now)
                ):
                    break
                heapq.heappop(heap)
                if queue.listed == (place, on_quota):
                    queue.listed = None
                if current:
                    yield queue
            if not heap:
                del self.listed[tenant, on_quota]

    def may_be_owed(self, passer: WaitingJob, now: float) -> bool:
        """Return False only if `take_owed` would do nothing. The answer does not depend on what is booked."""
        for (tenant, on_quota), heap in self.listed.items():
            if not heap or tenant != passer.spec.tenant:
                return True
            place, _, queue = heap[0]
            if not (queue and queue.parked and _listing(queue) == (place, on_quota)):
                return True
            if self._is_owed(queue.first, passer, now) and self._review.may_reserve(queue.first, now):
                return True
        return False

    def _rivals_of(self, passer: WaitingJob, now: float) -> Iterator[_Key]:
        """Of many tenants: all with more urgent jobs, the passer's own, and one other in turn."""
        if len(self.listed) <= FEW_TENANTS:
            yield from list(self.listed)
            return
        urgent, may_reserve = self._by_precedence, self._review.may_reserve
        while urgent and -urgent[0][0] > precedence(passer) and may_reserve(urgent[0][3], now):
            yield (first := urgent[0])[2], False
            if urgent[0] is first and may_reserve(first[3], now):
                heapq.heappop(urgent)
        yield from ((passer.spec.tenant, False), (passer.spec.tenant, True))
        if self.listed and may_reserve(passer, now):
            self.listed.move_to_end(key := next(iter(self.listed)))
            yield key

    def _index_precedences(self) -> None:
        self._by_precedence = None
        if len(self.listed) > FEW_TENANTS:
            entries = (each for (_, on_quota), heap in self.listed.items() if not on_quota for each in heap)
            self._by_precedence = sorted((place >> ORDER_BITS, n, q.tenant, q.first) for place, n, q in entries)

    def _relist_some(self) -> None:
        for _ in range(min(len(self._to_reconsider), AT_ONCE)) if self._to_reconsider else ():
            queue = self._to_reconsider.popitem(last=False)[0]
            queue.listed = None
            if queue and queue.parked:
                self.add(queue)

    def _is_owed(self, job: WaitingJob, passer: WaitingJob, now: float) -> bool:
        if (ours := precedence(job)) != (theirs := precedence(passer)):
            return ours > theirs
        overdue, shares = now - job.ready_at >= self.patience, self._fair_share
        if job.spec.tenant == passer.spec.tenant:
            return overdue and position(job) < position(passer) and has_lined_up(job, now)
        if not (overdue or shares.has_had_less(job.spec.tenant, passer.spec.tenant)):
            return False
        # Reserved room is not in use yet. Counted in full, it leaves tenants of large jobs short; for less, more idles.
        gain = self._table.gain_of(job.spec.tenant)
        reserved = Counter({resource: amount * 3 // 4 for resource, amount in gain.items()})
        comes_first = (shares.rank_of(job, reserved), position(job)) < (shares.rank_of(passer), position(passer))
        return comes_first and (overdue or shares.has_less(job.spec.tenant, passer.spec.tenant, reserved))
