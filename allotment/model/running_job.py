"""Which job this thread, greenlet or coroutine is running."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any


@dataclass(slots=True, eq=False)
class RunningJob:
    """One attempt, as the code that it runs sees it.

    `describe` returns its JobContext. `senders` are the jobs that its own are sent by. While a `coroutine` runs for
    it, `throw_at_await` raises an error in that, or returns False if it is not waiting at an `await`.
    """

    id: str
    describe: Callable[[], Any]
    senders: Sequence[str] = ()
    coroutine: Any = None
    throw_at_await: Callable[[BaseException], bool] | None = None
    has_ended: bool = False


_of_context: ContextVar[RunningJob | None] = ContextVar("running_job", default=None)
_of_process: RunningJob | None = None


def running_job() -> RunningJob | None:
    job = _of_context.get() or _of_process
    return None if job is None or job.has_ended else job


def begin_running(job: RunningJob, owns_process: bool) -> None:
    """In a process of its own, every thread is the job's. In a shared one, only those that have its context are."""
    global _of_process
    if owns_process:
        _of_process = job
    else:
        _of_context.set(job)


def end_running(job: RunningJob) -> None:
    global _of_process
    job.has_ended, _of_process = True, None
    _of_context.set(None)
