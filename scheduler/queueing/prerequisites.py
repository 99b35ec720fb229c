"""Hold each job until the jobs that it comes after have ended."""

import math
from collections.abc import Collection

from allotment.model.records import Expiry, JobEnded, WaitingJob


class Prerequisites:
    @property
    def next_wake(self) -> float:
        """When `take_ready` or `take_ended` has something to give."""
        return math.inf

    def hold(self, job: WaitingJob) -> bool:
        """Say whether a job that has begun to wait must be kept from the queue, and if so keep it."""
        return False

    def forget(self, job_id: str) -> None:
        """A job no longer waits. It may not have been held."""

    def ended(self, event: JobEnded) -> None:
        """Any job has ended."""

    def awaited_by(self, job: WaitingJob) -> Collection[str]:
        """The ids of the unfinished jobs that a held job comes after. They inherit its priority."""
        return ()

    def take_ready(self, now: float) -> list[str]:
        """The ids of held jobs that may now join the queue."""
        return []

    def take_ended(self, now: float, limit: int) -> list[Expiry]:
        """Held jobs that will never run."""
        return []
