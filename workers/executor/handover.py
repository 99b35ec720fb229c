"""A fast path: the commit itself passes the booking to the next job, which saves the node's trip to Redis."""

import math
import time
from collections.abc import Callable

from allotment.store.jobs.attempts import ReleaseInCommit, Usage
from allotment.workers.executor.protocol import StartJob
from allotment.workers.host.metering import LEAST_SAMPLED_AGE, OwnMeter

# The successor counts as running from the commit on, so settling and the task's hooks must not hold it up.
BRIEF_HOOKS = 0.01


class HandoverPolicy:
    """The rule for when a commit offers a handover. `usage` is the current job's, if it was measured for one."""

    def __init__(self, meter: OwnMeter, at_limit: Callable[[], bool]) -> None:
        self.usage: Usage | None = None
        self._meter = meter
        self._at_limit = at_limit
        self._slow_hooks: dict[str, bool] = {}
        self._began_at = 0.0

    def begin(self) -> None:
        self.usage, self._began_at = None, time.monotonic()

    def offer(self, start: StartJob) -> ReleaseInCommit | None:
        """Only for a job so short that the node has not sampled it, and has had little time to change its mind."""
        is_short = time.monotonic() - self._began_at < LEAST_SAMPLED_AGE
        if not (start.next_token and is_short) or self._slow_hooks.get(start.claim.job.task, True):
            return None
        self.usage = self._meter.read()
        # A job is claimed only once a process is ready for it, or it would be lost with a node that never started it.
        return None if self._at_limit() else ReleaseInCommit(start.next_token, self.usage)

    def end(self, start: StartJob, committed_at: float | None) -> None:
        hooks = math.inf if committed_at is None else time.monotonic() - committed_at
        self._slow_hooks[start.claim.job.task] = hooks > BRIEF_HOOKS
