"""The main loop of a pool process: take one job at a time from the node, run it, and say how it went."""

import gc
import os
import signal
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Protocol

from allotment.broker_config.logs import logger
from allotment.celery_glue.internals.interfaces import Pipe
from allotment.celery_glue.internals.prefork import init_child, shut_down_child
from allotment.celery_glue.producers import interceptor
from allotment.workers.executor.handover import HandoverPolicy
from allotment.workers.executor.job_runner import JobRunner, ProcessState, RunnerSetup
from allotment.workers.executor.process_health import ProcessHealth
from allotment.workers.executor.progress import Progress
from allotment.workers.executor.protocol import SOFT_LIMIT_SIGNAL, JobDone, Phase, StartJob, receive, send
from allotment.workers.host.metering import OwnMeter
from allotment.workers.host.process_memory import NOISE
from allotment.workers.host.process_tree import leave_session, mark_descendants
from allotment.workers.monitoring.capture import Capture
from allotment.workers.monitoring.channels import Channels
from allotment.workers.monitoring.stack_server import block_dump_signal
from allotment.workers.replicas.shared_state import SharedState


class MainLoop(Protocol):
    """What a pool process runs until it is retired."""

    def run(self) -> None: ...


MakeLoop = Callable[[RunnerSetup, Pipe, SharedState, Capture], MainLoop]


class OneAtATime:
    """The state of a pool process between its jobs."""

    def __init__(
        self, progress: Progress, setup: RunnerSetup, pipe: Pipe, shared: SharedState, capture: Capture
    ) -> None:
        self._setup = setup
        self._pipe = pipe
        self._health = ProcessHealth(pipe.fileno(), setup.installed.store.close)
        self._meter = OwnMeter()
        self._handover = HandoverPolicy(self._meter, self._may_be_replaced)
        self._runner = JobRunner(
            ProcessState(setup, shared, capture, handover=self._handover), progress, self._on_phase
        )
        self._jobs_run = 0

    def run(self) -> None:
        signal.signal(signal.SIGTERM, self._on_signal)
        signal.signal(SOFT_LIMIT_SIGNAL, self._on_signal)
        # What a task forks must not speak for this process, nor hide its death from the node.
        os.register_at_fork(after_in_child=self._close_pipe)
        self._tell(Phase.READY)
        while start := self._next_job():
            done = self._run_job(start)
            if self._health.problem:
                job = start.claim.job
                logger.warning(
                    "replacing the process of %s[%s]: a task %s", job.task, job.task_id, self._health.problem
                )
            if not self._tell(done) or done.retire:
                return

    def _close_pipe(self) -> None:
        if self._health.has_pipe:
            self._pipe.close()

    def _tell(self, message: Phase | JobDone) -> bool:
        """Return whether it was sent. A job can end without the pipe, and the node then sees the process exit."""
        with suppress(OSError):
            if not self._health.problem or self._health.has_pipe:
                send(self._pipe, message)
                return True
        return False

    def _on_phase(self, phase: Phase) -> None:
        assert self._runner.committer is not None
        if phase is Phase.COMMITTING:
            self._health.check_descriptors()
        if self._runner.committer.start.reports_phases:
            self._tell(phase)

    def _next_job(self) -> StartJob | None:
        try:
            start: StartJob | None = receive(self._pipe)
        except EOFError:
            return None
        return start

    def _run_job(self, start: StartJob) -> JobDone:
        gpus, job, meter = self._setup.gpus, start.claim.job, self._meter
        meter.start(start.cache)
        self._handover.begin()
        self._jobs_run += 1
        if job.fence:
            leave_session()
        gpus.show(job.gpus)
        done = self._runner.run(start)
        self._health.check()
        # The next job starts from this footprint, to which the commit and the task's hooks may have added.
        done.usage = self._handover.usage if self._handover.usage and meter.is_current else meter.read()
        done.footprint = meter.footprint()
        done.retire = done.retire or self._is_at_limit() or not gpus.still_shows(job.gpus)
        return done

    def _may_be_replaced(self) -> bool:
        """Of a process that has grown, the node decides."""
        return self._meter.kept > NOISE or self._is_at_limit()

    def _is_at_limit(self) -> bool:
        setup = self._setup
        is_too_large = self._meter.peak > (setup.max_rss_kib or float("inf")) * 1024
        return self._jobs_run == setup.max_jobs or is_too_large or bool(self._health.problem)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if error := self._runner.reach_soft_limit() if number == SOFT_LIMIT_SIGNAL else self._runner.stop(number):
            raise error


def serve(
    setup: RunnerSetup,
    pipe: Pipe,
    mark: int,
    devices: tuple[int, ...],
    shared: SharedState,
    channels: Channels,
    make_loop: MakeLoop,
    inherited: Iterable[Pipe],
) -> None:
    """The entry point of a freshly forked process: cut its ties to the node, then run jobs until it is retired."""
    os.setpgid(0, 0)
    # A job that makes many objects would have the collector walk, and so copy, all that the node had.
    gc.freeze()
    mark_descendants(mark)
    setup.gpus.show(devices)
    for other in inherited:
        other.close()
    # If memory runs out, the kernel should take a job and not the node.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    for number in (signal.SIGQUIT, signal.SIGUSR2):
        signal.signal(number, signal.SIG_DFL)
    interceptor.set(None)
    block_dump_signal()
    init_child(setup.installed.app, setup.hostname)
    exit_code = 1
    try:
        make_loop(setup, pipe, shared, Capture(channels)).run()
        exit_code = 0
    finally:
        shut_down_child(exit_code)
