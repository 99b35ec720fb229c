"""The first step of an ending: the commit, which stores the outcome in Redis if the attempt's token is still good."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from celery.exceptions import SoftTimeLimitExceeded

from allotment.model.payload import Blob
from allotment.model.records import JobState
from allotment.store.connection import retry_until_available
from allotment.store.jobs import attempts
from allotment.store.jobs.attempts import FinalState, SettleInCommit
from allotment.store.jobs.new_job import NewJob
from allotment.workers.executor.extensions.base import JobExtension
from allotment.workers.executor.handover import HandoverPolicy
from allotment.workers.executor.protocol import Phase, StartJob


class Superseded(BaseException):
    """The attempt may no longer end its job. Not an Exception, so that it unwinds Celery's tracer past every hook."""


class Committer:
    """The commit of one attempt, and how far the attempt has come towards it."""

    def __init__(
        self,
        start: StartJob,
        extension: JobExtension,
        tell: Callable[[Phase], None],
        handover: HandoverPolicy | None,
        gate: AbstractContextManager[object],
    ) -> None:
        self.start = start
        self.body_begun = self.body_over = False
        self.soft_limit_is_due = False
        self.stop_requested = False
        self.settled = self.settled_in_commit = self.succeeded = False
        self.committed_at: float | None = None
        self.successor: Sequence[bytes] = ()
        self._extension = extension
        self._tell = tell
        self._handover = handover
        self._gate = gate

    @property
    def committed(self) -> bool:
        return self.committed_at is not None

    def begin_body(self) -> None:
        """A soft limit that came before is raised now, where it fails the task and not its process."""
        self.body_begun = True
        if self.soft_limit_is_due:
            self.soft_limit_is_due = False
            raise SoftTimeLimitExceeded

    def commit(
        self,
        final_state: FinalState,
        outcome: Blob,
        jobs: Sequence[NewJob] = (),
        shortcut: SettleInCommit | None = None,
    ) -> None:
        """Commit, however long Redis is away. Raises Superseded if refused.

        `jobs` are stored with the outcome. Settle next, and then call `begin_hooks`.
        """
        self.body_over = True
        # A body that catches the signal and returns has not done its work.
        if self.stop_requested:
            raise Superseded
        self._tell(Phase.COMMITTING)
        final_state = self._extension.amend_final_state(final_state, outcome)
        succeeded = final_state.state is JobState.SUCCEEDED
        shortcut = shortcut if succeeded else None
        handover = self._handover.offer(self.start) if succeeded and self._handover else None
        store, claim = self._extension.store, self.start.claim
        with self._gate:
            committed = retry_until_available(
                lambda: attempts.commit(store, claim, final_state, outcome, jobs, shortcut, handover)
            )
        if not committed:
            raise Superseded
        self.committed_at, self.successor, self.succeeded = time.monotonic(), committed.successor, succeeded
        self.settled_in_commit = committed.settled

    def begin_hooks(self) -> None:
        self._tell(Phase.SETTLED)
