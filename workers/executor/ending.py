"""The end of a task's attempt, in two steps: commit the outcome to Redis, then settle it in Celery's result backend.

Left to itself, Celery's tracer would write the result and send what follows even for an attempt that was declared lost.
"""

import threading
from contextlib import nullcontext
from functools import partial
from traceback import format_exc
from typing import Any, Self

from kombu.utils.encoding import safe_repr

from allotment.broker_config.logs import logger
from allotment.celery_glue.installed_app import InstalledApp
from allotment.celery_glue.internals import backends, replays
from allotment.celery_glue.internals.interfaces import Task, TaskContext
from allotment.celery_glue.internals.tracer import Action, ErrorWrite
from allotment.celery_glue.producers import interceptor
from allotment.model.errors import Unavailable, Unreachable
from allotment.model.inheritance import set_senders
from allotment.model.payload import Blob
from allotment.model.reasons import EndReason, Requeue
from allotment.model.records import JobState
from allotment.store.connection import retry_until_available
from allotment.store.jobs import attempts
from allotment.store.jobs.attempts import FinalState, SettleInCommit
from allotment.store.nodes.membership import Interruption
from allotment.workers.executor import outcomes
from allotment.workers.executor.backend_shortcut import BackendShortcut
from allotment.workers.executor.committer import Committer
from allotment.workers.executor.continuations import Continuations
from allotment.workers.executor.error_limits import bounded, shortened
from allotment.workers.executor.outages import retry_through_outages
from allotment.workers.executor.settlement import Settlement


class TaskEnding:
    """The listener to Celery's tracer for one attempt. `cause` is set if the task ended with nothing to commit."""

    def __init__(self, installed: InstalledApp, task: Task, committer: Committer, max_result: int) -> None:
        self.cause: Interruption | None = None
        self._installed = installed
        self._task, self._backend = task, task.backend
        self._claim, self._from_client = committer.start.claim, committer.start.from_client
        self._committer = committer
        self._max_result = max_result
        self._continuations = Continuations(installed, committer)
        self._shortcut = BackendShortcut(self._backend, installed.store)
        self._ending = False
        # Held while another thread writes the task's state, so that no such write can land after the result.
        self._writing = threading.RLock()

    def __enter__(self) -> Self:
        set_senders(self._claim.job.id, self._claim.job.spec)
        if self._claim.job.replays:
            try:
                retry_through_outages(replays.forget_failure, self._backend, self._committer.start.request)
            except Exception:
                logger.exception("could not take the earlier failure of job %s out of its result", self._claim.job.id)
        self._interceptor_reset = interceptor.set(self._continuations)
        return self

    def __exit__(self, *exception: object) -> None:
        self._ending = True
        interceptor.reset(self._interceptor_reset)

    def on_begin(self) -> None:
        self._committer.begin_body()

    def on_send_continuations(self, send: Action) -> object:
        return self._continuations.collect(send)

    def on_success(self, result: object, context: TaskContext, stored: bool, write: Action, usual: bool) -> None:
        if self._committer.committed:
            write()
            return
        backend, from_client = self._backend, self._from_client
        wanted = stored or context.chord or from_client
        outcome = outcomes.of_result(backend, result, from_client, self._max_result) if wanted else Blob()
        if not backends.is_disabled(backend):
            outcome.head["children"] = backends.children_of(backend, context)
        self._add_unadopted(outcome)
        shortcut = self._shortcut.offer(self._claim.job.task_id, result, outcome, context, stored) if usual else None
        self._end(FinalState(JobState.SUCCEEDED), outcome, context, partial(self._shortcut.settle, write), shortcut)

    def on_failure(self, error: BaseException, traceback: str | None, context: TaskContext, write: ErrorWrite) -> None:
        error, traceback = bounded(self._backend, error), traceback and shortened(traceback)
        # The call comes from the settlement, or from another of the task's threads.
        if interceptor.get() is not self._continuations:
            write(error, traceback)
        elif not self._committer.committed:
            # A result that cannot be stored fails the job after its links were held back.
            self._continuations.keep_only_retry()
            if isinstance(error, Unreachable):
                final_state = FinalState(JobState.FAILED, EndReason.UNREACHABLE, str(error))
            else:
                final_state = FinalState(JobState.FAILED, EndReason.ERROR, safe_repr(error))
            outcome = outcomes.of_error(self._backend, error, traceback)
            self._end(final_state, outcome, context, partial(write, error, traceback))

    def on_retry(self, retry: Any, context: TaskContext, write: ErrorWrite | None) -> None:
        """The state is written before the commit, since after it the retry may end first, and its result be lost."""
        self._begin_ending()
        traceback = shortened(format_exc())
        if write:
            try:
                write(retry.exc and bounded(self._backend, retry.exc), traceback)
            except Exception as error:
                logger.warning("could not store that job %s will be retried: %r", self._claim.job.id, error)
        continued = any(job.task_id == self._claim.job.task_id for job in self._continuations.jobs)
        final_state = FinalState(JobState.FAILED, EndReason.RETRIED, str(retry), continued)
        self._end(final_state, self._add_unadopted(Blob({"traceback": traceback})), context, lambda: None)

    def on_ignore(self, replaced: bool, context: TaskContext) -> None:
        reason = EndReason.REPLACED if replaced else EndReason.IGNORED
        final_state = FinalState(JobState.SUCCEEDED, reason, continued=replaced and not self._continuations.unadopted)
        self._end(final_state, self._add_unadopted(Blob()), context, lambda: None)

    def on_reject(self, reason: object, requeue: bool) -> None:
        # Plain Celery can only put back a message that it has not acknowledged.
        again = Requeue.ALWAYS if requeue and self._task.acks_late else Requeue.NEVER
        self.cause = Interruption(EndReason.REJECTED, str(reason), again)

    def on_store_state(self, write: Action, from_thread: bool) -> object:
        """A job's progress waits out an outage, and is dropped once the attempt is lost and another may have begun."""
        if self._committer.committed and not from_thread:
            return write()

        def write_if_current() -> object:
            with self._writing if from_thread else nullcontext():
                too_late = from_thread and self._ending
                return None if too_late or not attempts.is_current(self._installed.store, self._claim) else write()

        return write_if_current() if self._ending else retry_through_outages(write_if_current)

    def _begin_ending(self) -> None:
        with self._writing:
            self._ending = self._committer.body_over = True

    def _add_unadopted(self, outcome: Blob) -> Blob:
        if self._continuations.unadopted:
            outcome.head["unadopted"] = self._continuations.unadopted
        return outcome

    def _end(
        self,
        final_state: FinalState,
        outcome: Blob,
        context: TaskContext,
        write: Action,
        shortcut: SettleInCommit | None = None,
    ) -> None:
        if self._committer.committed:
            return
        self._begin_ending()
        self._committer.commit(final_state, outcome, self._continuations.jobs, shortcut)
        # A backend of the app's own may want to hear even of a result that is not stored.
        if self._committer.settled_in_commit and shortcut and shortcut.entry:
            self._committer.settled = True
        else:
            self._settle(final_state, outcome, context, write)
        self._committer.begin_hooks()

    def _settle(self, final_state: FinalState, outcome: Blob, context: TaskContext, write: Action) -> None:
        job = self._claim.job
        settlement = Settlement(self._installed, job, self._backend, context)
        try:
            settlement.run(write, outcome)
            self._committer.settled = True
        except Unavailable as error:
            logger.warning("job %s is left to be settled once its result backend is back: %s", job.id, error)
        except Exception:
            logger.exception("could not settle job %s, so it is left to be settled again", job.id)
        if final_state.state is JobState.FAILED and final_state.reason is not EndReason.RETRIED:
            # The tracer runs them next. Without this note, a repeat of the settling would run them again.
            retry_until_available(partial(settlement.begin_hooks, self._claim.node))
