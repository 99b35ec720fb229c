"""The check on each write of a task's state to the result backend, from whichever thread of a pool process.

Celery gives each thread a backend of its own, so the check is put on the backend's class.
"""

import threading
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple

from allotment.celery_glue.internals.interfaces import Backend

MAX_REMEMBERED = 10_000
# Is given the write, and whether it comes from a thread other than the one that runs the task.
Judge = Callable[[Callable[[], object], bool], object]


class _Run(NamedTuple):
    task_id: str
    judge: Judge
    # None in a shared process, where nothing says which job started a thread.
    older_threads: list[threading.Thread] | None


class _WriteFence:
    """The tasks that this process runs, and the earlier ones that may have left threads behind."""

    def __init__(self) -> None:
        self._by_thread: dict[int, _Run] = {}
        self._by_task: dict[str, _Run] = {}
        # By task id, the threads that its attempts started. A retry has the same id, and they may not write for it.
        self._left_behind: dict[str, Collection[threading.Thread]] = {}
        self._lock = threading.RLock()

    def cover(self, backend: Backend) -> None:
        kind: Any = type(backend)
        if hasattr(store := kind.store_result, "unhooked"):
            return

        def store_result(backend: Backend, task_id: str, *args: Any, **kwargs: Any) -> object:
            return self._write(task_id, partial(store, backend, task_id, *args, **kwargs))

        vars(store_result)["unhooked"] = store
        kind.store_result = store_result

    def begin(self, task_id: str, judge: Judge, owns_process: bool) -> None:
        run = _Run(task_id, judge, threading.enumerate() if owns_process else None)
        with self._lock:
            self._by_thread[threading.get_ident()] = self._by_task[task_id] = run

    def end(self) -> None:
        with self._lock:
            run, left_behind = self._by_thread.pop(threading.get_ident()), self._left_behind
            if run.older_threads is None:
                left_behind[run.task_id] = ()
            elif len(threads := threading.enumerate()) > 1:
                left_behind[run.task_id] = {*left_behind.get(run.task_id, ()), *set(threads) - set(run.older_threads)}
            if len(left_behind) > MAX_REMEMBERED:
                del left_behind[next(iter(left_behind))]
            if self._by_task.get(run.task_id) is run:
                del self._by_task[run.task_id]

    def _write(self, task_id: str, write: Callable[[], object]) -> object:
        if own := self._by_thread.get(threading.get_ident()):
            return own.judge(write, False) if own.task_id == task_id else write()
        thread, run = threading.current_thread(), self._by_task.get(task_id)
        if run and thread not in self._left_behind.get(task_id, ()):
            return run.judge(write, True)
        return None if thread is not threading.main_thread() and task_id in self._left_behind else write()


write_fence = _WriteFence()
