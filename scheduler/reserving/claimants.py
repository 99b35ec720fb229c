"""The lines that were refused and have no reservation, and which of them are owed one before a job passes."""

import heapq
from collections.abc import Iterator
from itertools import count

from allotment.model.records import WaitingJob
from allotment.scheduler.queueing.line import Rank, precedence, rank
from allotment.scheduler.queueing.shapes import ShapeLine
from allotment.scheduler.queueing.shares import Shares
from allotment.scheduler.reserving.reservations import Reservations


class Claimants:
    def __init__(self, shares: Shares, reservations: Reservations, patience: float) -> None:
        self._shares = shares
        self._reservations = reservations
        self._patience = patience
        self._heaps: dict[str, list[tuple[Rank, int, ShapeLine]]] = {}
        self._set_aside: dict[ShapeLine, None] = {}
        self._entries = count()

    def add(self, line: ShapeLine) -> None:
        if line.listed != (place := rank(line.first())):
            line.listed = place
            heapq.heappush(self._heaps.setdefault(line.tenant, []), (place, next(self._entries), line))

    def set_aside(self, line: ShapeLine) -> None:
        """No room could be reserved for it. It is not offered again until `recall`, or until it has a new first job."""
        line.listed = rank(line.first())
        self._set_aside[line] = None

    def recall(self) -> None:
        lines, self._set_aside = self._set_aside, {}
        for line in lines:
            line.listed = None
            if line and line.parked:
                self.add(line)

    def owed(self, passer: WaitingJob, now: float) -> Iterator[ShapeLine]:
        """Take out, one by one, the lines whose first jobs `passer` must not delay."""
        for tenant, heap in list(self._heaps.items()):
            while heap:
                place, _, line = heap[0]
                current = line and line.parked and rank(line.first()) == place
                if current and not self._is_owed(line.first(), passer, now):
                    break
                heapq.heappop(heap)
                if line.listed == place:
                    line.listed = None
                if current:
                    yield line
            if not heap:
                del self._heaps[tenant]

    def _is_owed(self, job: WaitingJob, passer: WaitingJob, now: float) -> bool:
        if (ours := precedence(job)) != (theirs := precedence(passer)):
            return ours > theirs
        overdue, shares = now - job.ready_at >= self._patience, self._shares
        if job.spec.tenant == passer.spec.tenant:
            return overdue and job.order < passer.order
        reserved = self._reservations.of_tenant(job.spec.tenant)
        comes_first = (shares.standing(job, reserved), job.order) < (shares.standing(passer), passer.order)
        return comes_first and (overdue or shares.is_owed(job.spec.tenant, passer.spec.tenant, reserved))
