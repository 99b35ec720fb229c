"""The running of one job at a time, in a process of its own or in one thread or greenlet of a shared process."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from celery.exceptions import SoftTimeLimitExceeded

from allotment.broker_config.settings import NodeSettings
from allotment.celery_glue.installed_app import InstalledApp
from allotment.celery_glue.internals.tracer import Tracer
from allotment.client.context import JobContext
from allotment.model.errors import ProcessBroken
from allotment.model.reasons import EndReason, Requeue
from allotment.model.running_job import RunningJob, begin_running, end_running
from allotment.store.nodes.membership import Interruption
from allotment.workers.executor.commands import run_command
from allotment.workers.executor.committer import Committer, Superseded
from allotment.workers.executor.ending import TaskEnding
from allotment.workers.executor.extensions.base import JobExtension
from allotment.workers.executor.extensions.selection import extension_for
from allotment.workers.executor.handover import HandoverPolicy
from allotment.workers.executor.progress import Progress
from allotment.workers.executor.protocol import JobDone, Phase, StartJob
from allotment.workers.executor.redeclaring import redeclare
from allotment.workers.host.gpus import Gpus
from allotment.workers.monitoring.capture import Capture
from allotment.workers.replicas.shared_state import SharedState

TOLD_TO_STOP = Interruption(EndReason.CRASHED, "it was told to stop", Requeue.COUNTED)


@dataclass(frozen=True, slots=True)
class RunnerSetup:
    """What every pool process of a node is given. The two limits are Celery's, past which a process is replaced."""

    installed: InstalledApp
    settings: NodeSettings
    gpus: Gpus
    hostname: str
    max_jobs: int | None
    max_rss_kib: int | None


@dataclass(slots=True)
class ProcessState:
    """What the runners in one process have in common. A commit holds `commit_gate`, which bounds the connections."""

    setup: RunnerSetup
    shared: SharedState
    capture: Capture
    is_shared: bool = False
    handover: HandoverPolicy | None = None
    commit_gate: AbstractContextManager[object] = field(default_factory=nullcontext)
    tracers: dict[str, Tracer] = field(default_factory=dict)
    is_broken: bool = False


class JobRunner:
    """The runner of one job after another. It tells `on_phase` as each comes to commit, and once it is settled."""

    def __init__(self, process: ProcessState, progress: Progress, on_phase: Callable[[Phase], None]) -> None:
        self.committer: Committer | None = None
        self._process = process
        self._progress = progress
        self._on_phase = on_phase
        self._job: RunningJob | None = None
        self._is_stopped = False

    def run(self, start: StartJob) -> JobDone:
        """The report has no usage yet. It says to `retire` if this runner should get no other job."""
        process, job = self._process, start.claim.job
        extension = extension_for(start.claim, process.setup.installed, process.shared)
        committer = self.committer = Committer(start, extension, self._enter, process.handover, process.commit_gate)
        running = self._job = RunningJob(job.id, _built_once(extension))
        try:
            begin_running(running, owns_process=not process.is_shared)
            if job.owner:
                self._job.describe()  # Its extension may count on the context being built by now.
            with (
                process.capture.begin(start.claim, self._job, process.is_shared) as self._output,
                extension.around(),
            ):
                self._progress.phase = Phase.RUNNING
                if self._is_stopped:
                    committer.stop_requested = True
                    raise Superseded
                if not start.command:
                    return self._run_task(start, committer)
                cause = run_command(extension, start.command, committer)
                # Retiring the process is what ends anything that the command left running.
                return JobDone(settled=True, cause=cause, retire=True, succeeded=committer.succeeded)
        except Superseded:
            return JobDone(cause=TOLD_TO_STOP, retire=True, refused=not committer.stop_requested)
        except ProcessBroken as error:
            process.is_broken = True
            return JobDone(cause=Interruption(EndReason.CRASHED, str(error), Requeue.COUNTED), retire=True)
        finally:
            end_running(running)
            if process.handover:
                process.handover.end(start, committer.committed_at)
            self.committer = self._job = None

    def stop(self, signal_number: int) -> BaseException | None:
        """Keep the job from committing. Return what to raise in its thread, if anything."""
        self._is_stopped = True
        if self.committer:
            self.committer.stop_requested = True
        # A command has the signal too, and is waited for while it cleans up.
        is_command = self.committer and self.committer.start.command
        return None if is_command else self._unless_awaiting(SystemExit(128 + signal_number))

    def reach_soft_limit(self) -> BaseException | None:
        """Return what to raise in the job's thread, if anything."""
        if (committer := self.committer) is None or committer.body_over:
            return None
        if not committer.body_begun:
            committer.soft_limit_is_due = True
            return None
        return self._unless_awaiting(SoftTimeLimitExceeded())

    def _unless_awaiting(self, error: BaseException) -> BaseException | None:
        throw = self._job.throw_at_await if self._job else None
        return None if throw and throw(error) else error

    def _enter(self, phase: Phase) -> None:
        assert self.committer is not None
        self._progress.phase, self._progress.settled = phase, self.committer.settled
        self._on_phase(phase)
        if phase is Phase.COMMITTING:
            self._output.flush()

    def _run_task(self, start: StartJob, committer: Committer) -> JobDone:
        """Celery's tracer runs the body, and calls on `TaskEnding` to commit and settle it."""
        assert start.request is not None
        setup, tracers = self._process.setup, self._process.tracers
        task = setup.installed.app.tasks[start.claim.job.task]
        if task.name not in tracers:
            tracers[task.name] = Tracer(setup.installed.app, task, setup.hostname, not self._process.is_shared)
        if self._progress.redeclares:
            redeclare(setup.installed, start, self._progress)
        with TaskEnding(setup.installed, task, committer, setup.settings.max_result) as ending:
            traced = tracers[task.name].run(start.request, ending)
        return JobDone(
            settled=committer.settled,
            cause=ending.cause,
            traced=traced,
            # Whatever kept it from committing may keep the next job from it too.
            retire=committer.stop_requested or not (committer.committed or ending.cause),
            successor=committer.successor,
            settled_apart=not committer.settled_in_commit,
            succeeded=committer.succeeded,
        )


def _built_once(extension: JobExtension) -> Callable[[], JobContext]:
    """Most jobs never ask for their context, so it is built when one does."""
    built: list[JobContext] = []

    def describe() -> JobContext:
        if not built:
            built.append(extension.build_context())
        return built[0]

    return describe
