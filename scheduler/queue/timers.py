"""Named timers on a clock that the caller supplies."""

import heapq
import math

from allotment.scheduler.queue.job_queue import SLACK


class Timers:
    """A heap of due times by name, in which a timer can be moved or cancelled. `next_due` is the earliest."""

    def __init__(self) -> None:
        self.next_due = math.inf
        self._due: dict[str, float] = {}
        self._heap: list[tuple[float, str]] = []

    def set(self, name: str, due: float) -> None:
        if self._due.get(name) != due:
            self._due[name] = due
            heapq.heappush(self._heap, (due, name))
            self._settle()

    def cancel(self, name: str) -> None:
        if self._due.pop(name, None) is not None:
            self._settle()

    def due(self, name: str) -> float:
        return self._due.get(name, math.inf)

    def take_due(self, now: float, limit: float = math.inf) -> list[str]:
        taken: list[str] = []
        while self.next_due <= now and len(taken) < limit:
            taken.append(self._heap[0][1])
            self.cancel(taken[-1])
        return taken

    def _settle(self) -> None:
        """Entries that are out of date leave as they surface, or once they outnumber the rest."""
        heap, due = self._heap, self._due
        if len(heap) > 2 * len(due) + SLACK:
            heap[:] = zip(due.values(), due, strict=True)
            heapq.heapify(heap)
        while heap and due.get(heap[0][1]) != heap[0][0]:
            heapq.heappop(heap)
        self.next_due = heap[0][0] if heap else math.inf
