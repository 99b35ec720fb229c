"""A line for each shape of job. One refusal stands for the whole line, so a cycle's cost ignores the backlog."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator
from enum import Enum, auto
from itertools import count

from allotment.model.quantities import Amounts
from allotment.model.records import WaitingJob
from allotment.scheduler.queueing.line import Line, LineName, Rank, line_name, rank
from allotment.scheduler.queueing.shares import Standing


class Until(Enum):
    """What a parked line waits for."""

    ROOM = auto()
    NEWS = auto()
    TOKEN = auto()
    # A gang that is not whole, or lacks a key.
    GATE = auto()


class ShapeLine(Line):
    """`parked` is None while it is awake. `reason` is a code of `why`, and says what refused it last."""

    __slots__ = ("listed", "name", "parked", "reason", "tenant")

    def __init__(self, name: LineName, tenant: str) -> None:
        super().__init__()
        self.name = name
        self.tenant = tenant
        self.parked: Until | None = None
        self.reason = "queued"
        # How it is listed among the lines that may be owed a reservation.
        self.listed: tuple[Rank, bool] | None = None


class ShapeQueues:
    def __init__(self) -> None:
        self.lines: dict[LineName, ShapeLine] = {}
        self.tenants: Counter[str] = Counter()
        self._parked: dict[Until, dict[LineName, ShapeLine]] = {until: {} for until in Until}
        self._alone: set[str] = set()
        # An entry is out of date once its line is parked, or has another job first.
        self._heads: dict[str, list[tuple[Rank, int, ShapeLine]]] = {}
        self._tenants_with_news: dict[str, None] = {}
        self._entries = count()
        self._awake = 0

    @property
    def has_work(self) -> bool:
        return self._awake > 0

    def line_of(self, job: WaitingJob) -> ShapeLine:
        return self.lines[self._name(job)]

    def find_line(self, job: WaitingJob) -> ShapeLine | None:
        return self.lines.get(self._name(job))

    def add(self, job: WaitingJob) -> None:
        name = self._name(job)
        if (line := self.lines.get(name)) is None:
            line = self.lines[name] = ShapeLine(name, job.spec.tenant)
            self.tenants[line.tenant] += 1
            self._awake += 1
        line.add(job)
        # A new first job may have a claim that the last one lacked.
        if job.gang or line.first() is job:
            self.wake_line(line)

    def discard(self, job: WaitingJob) -> bool:
        """Say whether it was queued."""
        line = self.lines.get(self._name(job))
        self._alone.discard(job.id)
        if line is None:
            return False
        was_first = line.first().id == job.id
        if not line.discard(job):
            return False
        if not line:
            self._unpark(line)
            self._awake -= 1
            del self.lines[line.name]
            self.tenants[line.tenant] -= 1
            if not self.tenants[line.tenant]:
                del self.tenants[line.tenant]
        elif was_first:
            self.wake_line(line)
        return True

    def set_apart(self, job: WaitingJob) -> None:
        """Give a job a line to itself, so that the one behind it gets a try."""
        self.discard(job)
        self._alone.add(job.id)
        self.add(job)

    def park(self, line: ShapeLine, until: Until, reason: str) -> None:
        """Offer no more of this line until it may do better."""
        self._unpark(line)
        line.parked, line.reason = until, reason
        self._parked[until][line.name] = line
        self._awake -= 1

    def wake_line(self, line: ShapeLine) -> None:
        self._unpark(line)
        heapq.heappush(self._heads.setdefault(line.tenant, []), (rank(line.first()), next(self._entries), line))
        self._tenants_with_news[line.tenant] = None

    def wake(self, until: Until, helped: Callable[[WaitingJob], bool] = lambda job: True) -> None:
        for line in [line for line in self._parked[until].values() if helped(line.first())]:
            self.wake_line(line)

    def wake_for_room(self, room: Amounts, preempting_above: float) -> None:
        """`room` is the most that any changed node has. A job above that priority may make room for itself."""

        def helped(job: WaitingJob) -> bool:
            needs = job.spec.needs.items()
            return job.priority > preempting_above or all(amount <= room.get(name, 0) for name, amount in needs)

        self.wake(Until.ROOM, helped)

    def in_order(self, standing: Callable[[WaitingJob], Standing]) -> Iterator[ShapeLine]:
        """Yield the line whose first job is next. The caller must take that job out or park the line."""
        tenants: list[tuple[int, Standing, int, str]] = []
        self._tenants_with_news = dict.fromkeys(self._heads)

        def place(tenant: str) -> tuple[int, Standing, int, str] | None:
            if (line := self._first_awake(tenant)) is None:
                return None
            precedence, order = rank(job := line.first())
            return precedence, standing(job), order, tenant

        while True:
            for entry in filter(None, map(place, self._tenants_with_news)):
                heapq.heappush(tenants, entry)
            self._tenants_with_news.clear()
            if not tenants:
                return
            entry = heapq.heappop(tenants)
            self._tenants_with_news[entry[-1]] = None
            if (not tenants or place(entry[-1]) == entry) and (line := self._first_awake(entry[-1])):
                yield line

    def _first_awake(self, tenant: str) -> ShapeLine | None:
        heads = self._heads.get(tenant)
        while heads:
            place, _, line = heads[0]
            if line and line.parked is None and rank(line.first()) == place:
                return line
            heapq.heappop(heads)
        self._heads.pop(tenant, None)
        return None

    def _name(self, job: WaitingJob) -> LineName:
        return f"job:{job.id}" if job.id in self._alone else line_name(job)

    def _unpark(self, line: ShapeLine) -> None:
        if line.parked:
            del self._parked[line.parked][line.name]
            line.parked = None
            self._awake += 1
