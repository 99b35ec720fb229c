"""A queue for each shape of job, and the order in which the queues get their turns.

Jobs of one shape have the same task, needs, rules and tenant. One refusal therefore stands for the whole queue."""

import heapq
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum, auto
from itertools import count, islice

from allotment.model.config import ClusterConfig
from allotment.model.reasons import WaitReason
from allotment.model.records import WaitingJob
from allotment.scheduler.queue.fair_share import FairShare
from allotment.scheduler.queue.job_queue import (
    AT_ONCE,
    FEW_TENANTS,
    ORDER_BITS,
    JobQueue,
    QueueName,
    position,
    precedence,
    queue_name,
)
from allotment.scheduler.queue.positions import Positions
from allotment.scheduler.queue.room_waiters import WOKEN_AT_ONCE, RoomWaiters, Vacancy
from allotment.scheduler.queue.tenant_heap import Place, TenantHeap


class Until(IntEnum):
    """What a parked queue waits for."""

    # Enough free room on some node.
    ROOM = auto()
    # Any release or change of a node, since it was refused by a rule that reaches beyond one node.
    ANY_CHANGE = auto()
    # Its task's rate_limit, or any rate of a gang.
    TOKEN = auto()
    # A gang that is not whole, or lacks a key.
    GANG_READY = auto()


class ShapeQueue(JobQueue):
    """The waiting jobs of one shape.

    `parked` is None while it is awake. `reason` says what refused it last. It is None for a placement rule, as which
    one is worked out only on request. Of one tenant's queues, that with the lowest `place` goes first.
    """

    __slots__ = ("listed", "name", "overtaken", "parked", "place", "reason", "subject", "tenant")

    def __init__(self, name: QueueName, job: WaitingJob) -> None:
        JobQueue.__init__(self, job)
        self.name = name
        self.tenant = job.spec.tenant
        self.subject: str | None = None
        self.place = self.first_rank
        self.parked: Until | None = None
        self.reason: WaitReason | None = WaitReason.QUEUED
        # How it is listed among the queues that may be owed a reservation.
        self.listed: tuple[int, bool] | None = None
        # A job that was first until one went back in front of it, after a preemption, a failed attempt or a delay.
        self.overtaken: WaitingJob | None = None

    def longest_waiting(self, job: WaitingJob) -> WaitingJob:
        """This job or the one that it has overtaken, which must not lose the time that it has waited."""
        other = self.overtaken
        if other and other.ready_at < job.ready_at and precedence(other) == precedence(job) and other in self:
            return other
        return job

    def next_jobs(self) -> list[WaitingJob]:
        """The first job, or its whole gang."""
        return self.jobs() if self.first.gang else [self.first]


# The room that parked queues have not yet been offered, and the priority above which a job may preempt.
FreedRoom = tuple[Sequence[Vacancy], float]
FindRoom = Callable[[], FreedRoom]


class ShapeQueues:
    """All shape queues. Those that are awake are in a heap for each tenant, and the rest are parked."""

    def __init__(self, fair_share: FairShare, positions: Positions) -> None:
        self._fair_share = fair_share
        self.positions = positions
        self.by_name: dict[QueueName, ShapeQueue] = {}
        # The number of queues that each has.
        self.tenants: dict[str, int] = {}
        self._short_of_room: RoomWaiters[ShapeQueue] = RoomWaiters(fair_share)
        self._parked: dict[Until, OrderedDict[QueueName, ShapeQueue]] = {until: OrderedDict() for until in Until}
        self.parked_by_subject: dict[str | None, dict[ShapeQueue, None]] = {}
        # So many of the first that are parked are still to be woken.
        self.to_wake: dict[Until, int] = {}
        self._alone: set[str] = set()
        # An entry is out of date once its queue is parked, or has another job first.
        self._heads: dict[str, list[tuple[int, int, ShapeQueue]]] = {}
        # For a tenant with more queues that freed room may help, the rank of the last that was woken.
        self._woken_up_to: dict[str, int] = {}
        self._tenants = TenantHeap()
        self._entries = count()
        self._awake = 0
        self._has_new_room = False

    @property
    def has_work(self) -> bool:
        return self._awake > 0 or self._has_new_room or bool(self._woken_up_to or self.to_wake)

    @property
    def has_known_order(self) -> bool:
        """Say whether all that could go next is awake and of few tenants, so that `take_while` can tell the order."""
        return len(self._heads) <= FEW_TENANTS and not (self._has_new_room or self._woken_up_to)

    def queue_of(self, job: WaitingJob) -> ShapeQueue:
        return self.by_name[self._name(job)]

    def find_queue(self, job: WaitingJob) -> ShapeQueue | None:
        return self.by_name.get(self._name(job))

    def add(self, job: WaitingJob) -> None:
        name = self._name(job) if self._alone else queue_name(job)
        if (queue := self.by_name.get(name)) is None:
            queue = self.by_name[name] = ShapeQueue(name, job)
            if not (queues := self.tenants.get(queue.tenant, 0)):
                self._fair_share.add_tenant(queue.tenant)
            self.tenants[queue.tenant] = queues + 1
            self._awake += 1
        else:
            first = queue.first
            queue.add(job)
            if queue.first is job:
                queue.overtaken = queue.longest_waiting(first)
        # A new first job may be owed a reservation that the last one was not.
        if queue.first is job or job.gang:
            self.wake_queue(queue)

    def discard(self, job: WaitingJob) -> None:
        queue = self.by_name.get(self._name(job))
        self._alone.discard(job.id)
        if queue is None:
            return
        first = queue.first
        if not queue.discard(job):
            return
        if not queue.by_rank:
            self._close(queue)
        elif queue.first is not first:
            self.wake_queue(queue)

    def take_while(self, queue: ShapeQueue, wanted: Callable[[WaitingJob], bool], most: int) -> list[WaitingJob]:
        """Take out the jobs that come next, from `queue`'s first up to one that is not wanted.

        It needs `has_known_order`. Each job counts towards its tenant's share at once, so the caller must book them.
        """
        if not (most and wanted(queue.first)):
            return []
        others = [self._head_of(tenant) for tenant in list(self._heads) if tenant != queue.tenant]
        order = sorted([(self._place_among_tenants(head), head) for head in others if head is not None])
        taken, changed, rank_after = [], self._tenants.changed, self._fair_share.projection()
        while True:
            taken.append(job := queue.first)
            queue.pop_first()
            changed[tenant := queue.tenant] = None
            if queue.by_rank:
                heapq.heapreplace(self._heads[tenant], (self._place(queue), next(self._entries), queue))
            else:
                heapq.heappop(self._heads[tenant])
                self._close(queue)
            head = self._head_of(tenant)
            if order and head is not None:
                place = head.place >> ORDER_BITS, rank_after(job, head.first), head.place, tenant
                head = heapq.heappushpop(order, (place, head))[1]
            elif order:
                head = heapq.heappop(order)[1]
            if head is None or len(taken) == most or not wanted(head.first):
                break
            queue = head
        if self._alone:
            self._alone.difference_update([job.id for job in taken])
        return taken

    def set_apart(self, job: WaitingJob) -> None:
        """Give a job a queue to itself, so that the one behind it gets a try."""
        self.discard(job)
        self._alone.add(job.id)
        self.add(job)

    def park(
        self, queue: ShapeQueue, until: Until, reason: WaitReason | None, length: float = 0.0, was_tried: bool = True
    ) -> None:
        """Offer no more of this queue until it may do better. The last two are as for RoomWaiters."""
        if queue.parked:
            self._unpark(queue)
        queue.parked, queue.reason, queue.subject = until, reason, queue.first.subject
        self.parked_by_subject.setdefault(queue.subject, {})[queue] = None
        if until is Until.ROOM:
            self._short_of_room.add(queue, queue.first, length, was_tried)
        else:
            self._parked[until][queue.name] = queue
        self._awake -= 1

    def wake_queue(self, queue: ShapeQueue) -> None:
        if queue.parked:
            self._unpark(queue)
        heapq.heappush(self._heads.setdefault(queue.tenant, []), (self._place(queue), next(self._entries), queue))
        self._tenants.changed[queue.tenant] = None

    def wake(self, until: Until) -> None:
        """It takes effect through `wake_some`."""
        if parked := len(self._parked[until]):
            self.to_wake[until] = parked

    def wake_some(self) -> None:
        until, left = self.to_wake.popitem()
        for queue in list(islice(self._parked[until].values(), min(left, AT_ONCE))):
            self.wake_queue(queue)
        if left > AT_ONCE:
            self.to_wake[until] = left - AT_ONCE

    def set_order(self, config: ClusterConfig) -> None:
        if self.positions.set_config(config):
            for queue in self.by_name.values():
                self.wake_queue(queue)

    def update_position(self, queue: ShapeQueue) -> bool:
        """Say whether its first job has moved."""
        return self.positions.update(queue.first, queue.longest_waiting(queue.first).ready_at)

    def note_shorter_estimate(self, task: str, estimate: float) -> None:
        """A task's estimate is new or has fallen, so its queues may now fit in reserved room."""
        self._short_of_room.shorten(task, estimate)

    def note_new_room(self) -> None:
        self._short_of_room.note_change()
        self._has_new_room = len(self._short_of_room) > 0

    def in_order(self, reranked: Sequence[str], find_room: FindRoom) -> Iterator[ShapeQueue]:
        """Yield the queue whose first job is next. The caller must take that job out or park the queue."""

        def place(tenant: str) -> "Place | None":
            queue = self._first_awake(tenant, find_room)
            return None if queue is None else self._place_among_tenants(queue)

        tenants, unwoken, batch = self._tenants, None, min(max(len(reranked) // 2, 1), AT_ONCE)
        for tenant in (*reranked, *self._woken_up_to):
            if tenant in self._heads:
                tenants.changed[tenant] = None
        if self._has_new_room:
            self._woken_up_to.clear()
            unwoken = self._wake_tenants(batch, find_room)
            tenants.changed |= dict.fromkeys(self._woken_up_to)
        left_out = tenants.begin_cycle(self._heads)
        while tenants.changed or tenants or unwoken:
            if len(tenants.changed) == 1 and not (tenants or unwoken):
                tenant = next(iter(tenants.changed))
            elif (tenant_first := tenants.pop(place, unwoken)) is not None:
                tenant = tenant_first
            elif unwoken:
                unwoken = self._wake_tenants(batch := min(2 * batch, AT_ONCE), find_room)
                continue
            else:
                return
            if (queue := self._first_awake(tenant, find_room)) is None:
                del tenants.changed[tenant]
            elif queue.place >> ORDER_BITS > left_out:
                return
            else:
                yield queue

    def _place_among_tenants(self, queue: ShapeQueue) -> Place:
        return queue.place >> ORDER_BITS, self._fair_share.rank_of(queue.first), queue.place, queue.tenant

    def _wake_tenants(self, most: int, find_room: FindRoom) -> Place | None:
        """Wake the queues of the first tenants that freed room may help. If there are more, return their best place."""
        woken, has_more = self._short_of_room.helped_by(*find_room(), most + 1)
        if len(woken) > 1:
            woken.sort(key=lambda queues: self._place_among_tenants(queues[0]))
        self._wake_all(woken[:most])
        self._has_new_room = has_more or len(woken) > most
        return self._place_among_tenants(woken[: most + 1][-1][0]) if self._has_new_room else None

    def _head_of(self, tenant: str) -> ShapeQueue | None:
        heads = self._heads.get(tenant)
        while heads:
            place, _, queue = heads[0]
            if queue.parked is None and queue.place == place and queue.by_rank:
                return queue
            heapq.heappop(heads)
        self._heads.pop(tenant, None)
        return None

    def _first_awake(self, tenant: str, find_room: FindRoom) -> ShapeQueue | None:
        while True:
            queue = self._head_of(tenant)
            woken_up_to = self._woken_up_to.get(tenant)
            if woken_up_to is None or (queue is not None and queue.place <= woken_up_to):
                return queue
            del self._woken_up_to[tenant]
            self._wake_all(self._short_of_room.helped_by(*find_room(), 1, tenant)[0])

    def _wake_all(self, by_tenant: list[list[ShapeQueue]]) -> None:
        for queues in by_tenant:
            for queue in queues:
                self.wake_queue(queue)
            if len(queues) == WOKEN_AT_ONCE:
                self._woken_up_to[queues[-1].tenant] = queues[-1].place

    def _place(self, queue: ShapeQueue) -> int:
        if self.positions.in_use or queue.first.position:
            self.update_position(queue)
            queue.place = position(queue.first) - (precedence(queue.first) << ORDER_BITS)
        else:
            queue.place = queue.first_rank
        return queue.place

    def _close(self, queue: ShapeQueue) -> None:
        if queue.parked:
            self._unpark(queue)
        self._awake -= 1
        del self.by_name[queue.name]
        if queues := self.tenants[queue.tenant] - 1:
            self.tenants[queue.tenant] = queues
        else:
            del self.tenants[queue.tenant]
            self._fair_share.remove_tenant(queue.tenant)

    def _name(self, job: WaitingJob) -> QueueName:
        return f"job:{job.id}" if job.id in self._alone else queue_name(job)

    def _unpark(self, queue: ShapeQueue) -> None:
        assert queue.parked is not None
        if queue.parked is Until.ROOM:
            self._short_of_room.remove(queue)
        else:
            del self._parked[queue.parked][queue.name]
        del (alike := self.parked_by_subject[queue.subject])[queue]
        if not alike:
            del self.parked_by_subject[queue.subject]
        queue.parked = None
        self._awake += 1
