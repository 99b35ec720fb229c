"""One attempt at a job as its node holds it, and the states that it goes through."""

import math
import os
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import IntEnum, auto
from functools import lru_cache

import psutil
from billiard.common import human_status

from allotment.broker_config.logs import log_job, logger
from allotment.broker_config.settings import NodeSettings
from allotment.celery_glue.internals.request import TaskRequest
from allotment.celery_glue.internals.worker import Consumer
from allotment.model.payload import Blob
from allotment.model.reasons import EndReason, Requeue
from allotment.model.records import COMMAND, Booking, JobState
from allotment.model.spec import JobSpec
from allotment.store.jobs.attempts import Claim, JobRecord, Usage, UsageWithGpu
from allotment.store.nodes.membership import Interruption
from allotment.workers.executor.protocol import JobDone, Phase, StartJob
from allotment.workers.monitoring.tap import Watched
from allotment.workers.pool.activity import measure
from allotment.workers.pool.child import ChildProcess
from allotment.workers.pool.failure_log import log_failure
from allotment.workers.pool.job_memory import JobMemory, KillLimits
from allotment.workers.pool.limits import PhaseLimit, TimeLimits
from allotment.workers.pool.node_memory import NodeMemory
from allotment.workers.pool.shared_process import Slot
from allotment.workers.replicas.replica import RunningReplica


class AttemptState(IntEnum):
    """Where an attempt is on its node. That it has been asked to stop is a field, since it can hold in several."""

    # It is invited, and waits for the careful start to admit it.
    HELD = auto()
    INVITED = auto()
    # Its claim was put off until all of its gang is placed. It asks again after the next heartbeat.
    AWAITING_GANG = auto()
    # Redis has granted the claim, and the message is being decoded.
    CLAIMED = auto()
    RUNNING = auto()
    # The body is over. Only a job with a time limit reports this.
    COMMITTING = auto()
    # These two wait to be released. One that is declined was never claimed.
    ENDED = auto()
    DECLINED = auto()


TRANSITIONS: dict[AttemptState, set[AttemptState]] = {
    AttemptState.HELD: {AttemptState.INVITED, AttemptState.DECLINED},
    AttemptState.INVITED: {AttemptState.AWAITING_GANG, AttemptState.CLAIMED, AttemptState.DECLINED},
    AttemptState.AWAITING_GANG: {AttemptState.INVITED, AttemptState.DECLINED},
    AttemptState.CLAIMED: {AttemptState.RUNNING, AttemptState.ENDED},
    AttemptState.RUNNING: {AttemptState.COMMITTING, AttemptState.ENDED},
    # A success that cannot be committed is followed by the commit of a failure.
    AttemptState.COMMITTING: {AttemptState.COMMITTING, AttemptState.ENDED},
    AttemptState.ENDED: set(),
    AttemptState.DECLINED: set(),
}
_INVITED = {AttemptState.HELD, AttemptState.INVITED, AttemptState.AWAITING_GANG}
_CLAIMED = {AttemptState.CLAIMED, AttemptState.RUNNING, AttemptState.COMMITTING, AttemptState.ENDED}
_ENDED = {AttemptState.ENDED, AttemptState.DECLINED}

_NOT_STARTED = Interruption(EndReason.UNCLAIMED, "the node did not start it", Requeue.ALWAYS)
_NO_ENDING = Interruption(EndReason.CRASHED, "its process committed no ending", Requeue.COUNTED)
_DECLARED_LOST = Interruption(EndReason.LOST, "it was declared lost")


def new_token() -> str:
    return os.urandom(12).hex()


class Attempt:
    """A booking on this node, from its invitation to its release. Only the agent's thread changes it."""

    def __init__(
        self,
        booking: Booking,
        task: str,
        settings: NodeSettings,
        token: str | None = None,
        held: bool = False,
        shares_process: bool = False,
    ) -> None:
        self.booking = booking
        self.task = task
        self.shares_process = shares_process
        self.token = token or new_token()
        self.state = AttemptState.HELD if held else AttemptState.INVITED
        self.stop_requested: Interruption | None = None
        self.signals: set[int] = set()  # Those that revokes have sent it.
        self.revoked: Interruption | None = None  # Its cause, unless it outlives the signal and commits.
        self.reported = False  # Whether a heartbeat has listed it, answered or not.
        self.refused = False  # Whether its key or its promotion has gone to another.
        self.invited_at = time.monotonic()
        self.started_at = math.inf
        self.child: ChildProcess | Slot | None = None
        self.time_limits = TimeLimits()
        self.memory: JobMemory | None = None
        self.peak_gpu_memory = 0
        self.replica: RunningReplica | None = None
        self.watched: Watched | None = None
        self.done: JobDone | None = None
        self.settled = False
        self.freed_child: ChildProcess | None = None
        self.cause: Interruption | None = None  # Set as it ends.
        self._settings = settings
        self.request: TaskRequest | None = None
        self._job: JobRecord | None = None
        self._phase_limit = PhaseLimit()
        self._holds_keys = self._suspended = False
        self._seconds_suspended = 0.0
        self._earlier_processes: Sequence[psutil.Process] = ()

    @property
    def invited(self) -> bool:
        return self.state in _INVITED

    @property
    def held(self) -> bool:
        return self.state is AttemptState.HELD

    @property
    def succeeded(self) -> bool:
        return self.done is not None and self.done.succeeded

    @property
    def spec(self) -> JobSpec | None:
        return self._job.spec if self._job else None

    @property
    def claimed(self) -> bool:
        return self.state in _CLAIMED

    @property
    def ended(self) -> bool:
        return self.state in _ENDED

    @property
    def may_have_passed_on(self) -> bool:
        """Whether its body is over and its commit may have given its room to a successor, or to a larger one nearby."""
        if self.done:
            return bool(self.done.successor)
        return self.is_settling

    @property
    def is_settling(self) -> bool:
        """Whether its process is busy with its commit, its settling or its hooks."""
        return not self.done and self.child is not None and self.child.progress.phase >= Phase.COMMITTING

    @property
    def usage(self) -> Usage | None:
        usage = self.memory.meter.usage if self.memory else None
        if usage and self.peak_gpu_memory:
            return UsageWithGpu(**vars(usage), peak_gpu_memory=self.peak_gpu_memory)
        return usage

    @property
    def cpu_wait(self) -> float:
        return self.memory.cpu_wait if self.memory else 0.0

    @property
    def exclusive(self) -> bool:
        """Whether it has processes under a key, which must stand still before the node's lease can run out."""
        return self._holds_keys and self.child is not None

    @property
    def is_watched(self) -> bool:
        """Whether the watchdog has more to do for it than end it with the node."""
        return self._holds_keys or self.replica is not None

    @property
    def must_be_fenced(self) -> bool:
        return self.exclusive or (self.replica is not None and self.replica.is_promoted_command)

    def admit(self) -> None:
        self._move_to(AttemptState.INVITED)
        self.invited_at = time.monotonic()

    def decline(self, cause: Interruption = _NOT_STARTED) -> None:
        """Give the booking back unclaimed."""
        self._end(cause, AttemptState.DECLINED)

    def await_gang(self) -> None:
        self._move_to(AttemptState.AWAITING_GANG)

    def on_heartbeat(self, connected_for: float = 0.0) -> None:
        """`connected_for` is the time since the last one for which Redis could be reached."""
        if self.child and not self.child.exiting:
            phase = Phase(self.child.progress.phase)
            if cause := self._phase_limit.count(phase, connected_for, bool(self.time_limits.hard)):
                self.stop(cause)
        if self.state is AttemptState.AWAITING_GANG:
            self._move_to(AttemptState.INVITED)

    def start(
        self,
        claim: Claim,
        payload: Blob,
        child: ChildProcess | Slot,
        consumer: Consumer,
        memory: tuple[NodeMemory, KillLimits],
        terminate: Callable[[int], None],
        watch: Callable[[], bool],
        next_token: str | None,
    ) -> None:
        """Hand the claimed job to the child, or end it at once if it cannot or must not run.

        `watch` tells the watchdog of it, and returns whether the lease can still be trusted.
        """
        self._move_to(AttemptState.CLAIMED)
        job, message = claim.job, StartJob(claim, next_token=next_token)
        self._job = job
        if job.revoked:
            self._end(Interruption(EndReason.REVOKED, "it had not started", state=JobState.CANCELLED))
            return
        try:
            if self.task == COMMAND:
                message.command = payload.head["command"]
            else:
                request = consumer.request_for(job, payload)
                if revocation := request.revocation():
                    self._end(Interruption(revocation, "it had not started", state=JobState.CANCELLED))
                    return
                message.request = request.for_tracer(redelivered=job.attempt > 1)
                message.from_client = payload.head.get("from_client", False)
                self.request = request
            self.time_limits = TimeLimits.of(spec := job.spec, self.request)
            if self.request:
                self.request.on_received(terminate)
            if replica := RunningReplica.of(job, child.process.shared, self._settings.node_lease):
                # The app's time limits are for work that ends.
                self.replica, self.time_limits = replica, TimeLimits()
            if isinstance(child, ChildProcess):
                self.memory = JobMemory(job, self.booking, child, *memory)
                message.cache = self.memory.meter.cache
            if spec.holds:
                self._holds_keys = True
                self._earlier_processes = child.members_while_idle() if isinstance(child, ChildProcess) else ()
                self._seconds_suspended = child.process.progress.seconds_suspended
            message.reports_phases = bool(self.time_limits.hard)
            child.progress.phase, child.progress.settled = Phase.READY, False
            self.child = child
            # The node may have stood still since the claim, for so long that the key has gone to another.
            if not watch() and self._holds_keys:
                self._end(_NOT_STARTED)
                return
            self.watched = child.process.tap.begin(
                claim, lambda: measure(self.memory, child.process, self.booking), self.shares_process
            )
            child.send(message)
        except Exception as error:  # Each serializer has errors of its own.
            self._end(Interruption(EndReason.INVALID, f"its message cannot be read: {error!r}"))
            return
        self._move_to(AttemptState.RUNNING)
        self.started_at = time.monotonic()
        child.occupy(self.task, self.booking.needs)
        self.time_limits.start(self.started_at)
        log_job(job.id, "started", task=self.task, task_id=job.task_id, attempt=job.attempt)
        if self.request:
            self.request.on_started(child.pid, self.started_at)

    def enforce_limits(self, now: float) -> None:
        assert self.child is not None
        if self._holds_keys:
            self._discount_suspension(self.child.process)
        if not self._suspended:
            cause = self.time_limits.enforce(self.child, now)
            if cause := cause or (self.replica.reason_to_stop() if self.replica else None):
                self.stop(cause)

    def _discount_suspension(self, child: ChildProcess) -> None:
        """Only the time in which it could run counts against it."""
        suspended, seconds = child.progress.suspended, child.progress.seconds_suspended
        if seconds > self._seconds_suspended:
            self.time_limits.postpone(seconds - self._seconds_suspended)
            if self.replica:
                self.replica.on_suspension()
        if suspended and not self._suspended:
            logger.warning("job %s holds a key, and is suspended until the lease is renewed", self.booking.job)
        elif self._suspended and not suspended:
            logger.warning("job %s still has its key, and goes on", self.booking.job)
        self._suspended, self._seconds_suspended = suspended, seconds

    @property
    def next_limit_at(self) -> float:
        return math.inf if self._suspended else self.time_limits.next_at

    def on_message(self, message: Phase | JobDone) -> None:
        if isinstance(message, JobDone):
            self._on_done(message)
        elif message is Phase.COMMITTING:
            self._move_to(AttemptState.COMMITTING)
            self.time_limits.pause()
        elif message is Phase.SETTLED:
            self.time_limits.resume()

    def _on_done(self, done: JobDone) -> None:
        assert self.child is not None
        self.done, self.settled = done, done.settled
        if self.memory:
            self.memory.finish(done, time.monotonic() - self.started_at)
        self.time_limits.cancel()
        if self.request and done.traced:
            self.request.on_traced(done.traced)
            if (cause := self._known_cause) and cause.reason == EndReason.REJECTED:
                self.request.on_rejected(requeue=cause.again == Requeue.ALWAYS)
        if isinstance(self.child, Slot):
            self.child.vacate()
            self._end(self._known_cause or _NO_ENDING)
        elif done.retire:
            self.child.expect_exit()
        elif self.replica or (self._holds_keys and set(self.child.find_members()).difference(self._earlier_processes)):
            # A replica's threads may still act as the replica, and what a job has started must not outlive its key.
            self.child.ask_to_exit()
        elif not self.child.exiting:
            self.child.vacate()
            self.freed_child = self.child
            self._end(self._known_cause or _NO_ENDING)

    def stop(self, cause: Interruption, signal_number: int = signal.SIGTERM) -> None:
        """End it for this cause, unless it has one. A running attempt ends when its processes are gone."""
        if self.child and self._known_cause is None:
            log_job(self.booking.job, "stopping", reason=cause.reason)
            self.stop_requested = cause
            self.time_limits.cancel()
            self.child.stop(signal_number)
        elif self.invited:
            self.decline()

    def stop_as_lost(self) -> None:
        """It was declared lost, and its job may be running elsewhere. With a key, it gets no grace."""
        self.refused = self.must_be_fenced
        self.stop(_DECLARED_LOST)
        if self.child and self.refused:
            self.child.stop(signal.SIGKILL)

    def on_child_gone(self) -> None:
        """All of its processes have exited."""
        assert self.child is not None
        if not (process := self.child.process).killed_by_watchdog:
            exited = f"exited with {human_status(process.exit_code)}"
            if self.memory:
                crash = Interruption(EndReason.CRASHED, f"its process {exited}", Requeue.COUNTED)
                cause = self.memory.killed_by_kernel() or crash
            else:
                # Any of its jobs may be to blame. To Celery, this is the loss of the whole worker.
                cause = Interruption(EndReason.LOST, f"the process that it shared {exited}", Requeue.COUNTED)
        elif self.replica and self.replica.is_promoted_command:
            cause = Interruption(EndReason.LOST, "its node could not renew its lease, and it did not step down in time")
        else:
            message = "its node could not renew its lease for too long, so it gave up the mutex"
            cause = Interruption(EndReason.LOST, message, Requeue.COUNTED)
        self._end(self._known_cause or cause)

    def _has_failed(self, cause: Interruption) -> bool:
        """False if the job had an ending of its own, or one that the node did not cause."""
        if cause is _DECLARED_LOST or (self.done and self.done.refused):
            return False
        if self._known_cause or not self.child:
            return True
        # A process whose task closed its pipe sends no report, and exits.
        ended_well = self.done is not None or self.child.process.exit_code == 0
        return not (self.settled or (ended_well and self.child.progress.phase == Phase.SETTLED))

    @property
    def _is_out_of_retries(self) -> bool:
        return bool(self._job and self._job.spec.restarts_after and self.request and self.request.has_used_its_retries)

    @property
    def _known_cause(self) -> Interruption | None:
        return self.stop_requested or (self.done.cause if self.done else None)

    def _end(self, cause: Interruption, state: AttemptState = AttemptState.ENDED) -> None:
        """Redis ignores the cause if the child committed an ending of its own."""
        self._move_to(state)
        if self.child and self.watched:
            self.child.process.tap.end(self.watched, self.child.process.exiting)
        cause = self.revoked or cause
        if cause.reason == EndReason.CRASHED and self._is_out_of_retries:
            cause = replace(cause, again=Requeue.NEVER)
        self.cause = _with_backoff(cause, 0 if cause.reason == EndReason.LOST else self._settings.crash_backoff)
        if self._job and self._has_failed(cause):
            log_failure(self._job, cause)
        self.settled = self.settled or bool(self.child and self.child.progress.settled)
        self.child = self.replica = None
        if self.request:
            self.request.forget()
        if self.claimed:
            log_job(self.booking.job, "ended", reason=None if self.settled else cause.reason)

    def _move_to(self, state: AttemptState) -> None:
        assert state in TRANSITIONS[self.state], f"an attempt cannot go from {self.state.name} to {state.name}"
        self.state = state


@lru_cache(maxsize=8)
def _with_backoff(cause: Interruption, backoff: float) -> Interruption:
    return replace(cause, backoff=backoff)
