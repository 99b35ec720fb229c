"""A fast path: as a job ends, the next one that the dispatcher has lined up starts in its booking and its process."""

import math
import time
from typing import Any

from allotment.store.nodes.membership import Successor
from allotment.workers.agent.attempt_lifecycle import AttemptLifecycle
from allotment.workers.pool.attempt import Attempt, new_token
from allotment.workers.pool.child import ChildProcess
from allotment.workers.pool.kept_memory import SIGNIFICANT

REPORT_PERIOD = 0.05


class LifecycleWithSuccessors(AttemptLifecycle):
    """An AttemptLifecycle that asks for a successor with each release. Only the dispatcher says who may be one."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.report_at = math.inf
        self._settled: list[str] = []

    def release_ended(self) -> None:
        """A job that passed its booking on has no release to say that it is settled. Those are told in batches."""
        super().release_ended()
        if self._settled and (time.monotonic() >= self.report_at or not self._attempts):
            self._membership.settled(*self._settled)
            self._settled, self.report_at = [], math.inf

    def _release(self, attempt: Attempt) -> None:
        child = attempt.freed_child
        # A job is claimed once a process is ready for it, and one that has just grown may have to be replaced.
        has_grown = attempt.memory is not None and attempt.memory.kept >= SIGNIFICANT
        if child and (child.busy or child.exiting or has_grown or not self._wants_successor()):
            child = None
        done = attempt.done
        # The answer to a heartbeat says nothing of a successor that the node does not hold yet, so Redis is asked.
        if done and done.successor and done.settled and not attempt.reported:
            successor: Successor | None = self._membership.read_successor(done.successor)
            if done.settled_apart:
                self._settled.append(attempt.booking.job)
                self.report_at = min(self.report_at, time.monotonic() + REPORT_PERIOD)
        else:
            successor = self._free_booking(attempt, new_token() if child else None)
        self._forget(attempt)
        if successor:
            self._take(successor, child)

    def _next_token(self) -> str | None:
        return new_token()

    def _wants_successor(self) -> bool:
        """A job that is invited may want the process that a successor would take."""
        invited = any(attempt.invited for attempt in self._attempts.values())
        return self._supervisor.lease_is_trusted and not (invited or self.stopping)

    def _take(self, successor: Successor, child: ChildProcess | None) -> None:
        """With no child to hand, it waits for a process as if it had been invited."""
        booking, claim = successor.booking, successor.claim
        attempt = self._attempts[booking.id] = Attempt(booking, claim.job.task, self._settings, claim.token)
        if child and any(each.memory.is_heavy for each in self._pool.children):
            # The booking that it takes over says nothing of what processes keep.
            child = next(
                each for each in self._pool.assign(self._attempts.values()) if each.attempt is attempt
            ).ready_child
        if child:
            self._start(attempt, claim, successor.payload, child)
        elif self.stopping:
            attempt.decline()
        else:
            self._mailbox.ring()
