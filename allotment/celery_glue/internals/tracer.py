"""Celery's tracer, which runs a task's body, with hooks at each point where it would write or publish."""

import pickle
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any, Protocol, cast

from celery import current_task
from celery.app import trace
from celery.app.task import Context
from celery.exceptions import Reject

from allotment.celery_glue.internals import older_versions
from allotment.celery_glue.internals.async_tasks import make_runnable
from allotment.celery_glue.internals.interfaces import App, Backend, Task, TaskContext
from allotment.celery_glue.internals.patching import wrapped
from allotment.celery_glue.internals.polled_chords import CHORD_UNLOCK, keep_header
from allotment.celery_glue.internals.tasks import has_own_strategy
from allotment.celery_glue.internals.write_fence import write_fence

# What Celery was about to do. A listener may call it later, or never.
Action = Callable[[], object]
# The same for the storing of an error and its traceback, which the listener passes.
ErrorWrite = Callable[[Any, str | None], object]


class TraceListener(Protocol):
    """Is told how the traced task ends. Tasks that its body runs eagerly are left to Celery."""

    def on_begin(self) -> None:
        """From here on, an error is the task's own."""

    def on_success(self, result: object, context: TaskContext, stored: bool, write: Action, usual: bool) -> None:
        """`usual` is false if Celery's call had arguments other than these."""

    def on_failure(
        self, error: BaseException, traceback: str | None, context: TaskContext, write: ErrorWrite
    ) -> None: ...
    def on_retry(self, retry: Any, context: TaskContext, write: ErrorWrite | None) -> None: ...
    def on_ignore(self, replaced: bool, context: TaskContext) -> None: ...
    def on_reject(self, reason: object, requeue: bool) -> None: ...
    def on_store_state(self, write: Action, from_thread: bool) -> object: ...
    def on_send_continuations(self, send: Action) -> object: ...


class Tracer:
    """Runs the requests of one task. Unless each `owns_process`, several may run at once."""

    def __init__(self, app: App, task: Task, hostname: str, owns_process: bool) -> None:
        self._owns_process = owns_process
        self._app = app
        self._task = task
        older_versions.fill_in()
        older_versions.mark_chord_body(task)
        make_runnable(task)
        vars(task)["before_start"] = partial(_before_start, cast(Any, task).before_start)
        # The tracer calls that hook only for a task whose class has its own.
        with wrapped((trace, "task_has_custom", lambda has, task, name: name == "before_start" or has(task, name))):
            self._trace = trace.build_tracer(task.name, task, hostname=hostname, Info=_TraceInfo, app=app)
        write_fence.cover(task.backend)

    def run(self, request: Mapping[str, Any], listener: TraceListener) -> bytes | None:
        """Return what `TaskRequest.on_traced` takes. It is pickled apart, as it holds the task's exception."""
        if has_own_strategy(self._task):
            # Its sender lacked the code, and so made a job of it. Sent again from here, it goes to its Strategy.
            context = Context(request)
            listener.on_send_continuations(cast(Any, self._task).signature_from_request(context).apply_async)
            listener.on_ignore(True, context)
            return None
        backend = self._task.backend
        _hooks.set(_Hooks(self._task, backend, self._app, request["id"], listener))
        write_fence.begin(request["id"], listener.on_store_state, self._owns_process)
        try:
            with _keeping_header(backend, request) if self._task.name == CHORD_UNLOCK else nullcontext():
                value, failure, runtime, text = self._trace(request["id"], request["args"], request["kwargs"], request)
        except Reject:  # A hook may raise it, and by then the job has its outcome.
            return None
        finally:
            write_fence.end()
            # It holds the job's arguments.
            _hooks.set(None)
        try:
            return pickle.dumps((1, value, runtime) if failure else (0, text, runtime))
        except Exception:  # The task's exception may not be picklable. Only the task-failed event needs it.
            return None


_hooks: ContextVar[Any] = ContextVar("hooks")


class _Hook:
    """The stand-in for a method. Within a run that uses its owner it leads to that run's `_Hooks`."""

    __slots__ = ("owner", "unhooked", "wrapper")

    def __init__(self, owner: object, unhooked: Action, wrapper: Callable[..., object]) -> None:
        self.owner, self.unhooked, self.wrapper = owner, unhooked, wrapper

    def __call__(self, *args: Any, **kwargs: Any) -> object:
        if (hooks := _hooks.get(None)) and self.owner in hooks.owners:
            return self.wrapper(hooks, self.unhooked, *args, **kwargs)
        return self.unhooked(*args, **kwargs)


def _keeping_header(backend: Backend, request: Mapping[str, Any]) -> AbstractContextManager[None]:
    return wrapped((backend, "chord_error_from_stack", partial(keep_header, backend, request)))


def _before_start(own: Callable[..., object], *args: Any) -> None:
    if hooks := _hooks.get(None):
        hooks.listener.on_begin()
    own(*args)


class _TraceInfo(trace.TraceInfo):  # type: ignore[misc]
    """Catches the endings for which the tracer may never touch the result backend."""

    def handle_retry(self, task: Any, req: Any, store_errors: bool = True, **options: Any) -> object:
        write = partial(task.backend.mark_as_retry, req.id, request=req) if store_errors else None
        _hooks.get().listener.on_retry(self.retval, req, write)
        return super().handle_retry(task, req, store_errors=False, **options)

    def handle_ignore(self, task: Task, req: TaskContext, **options: Any) -> object:
        _hooks.get().listener.on_ignore(_hooks.get().replaced, req)
        return super().handle_ignore(task, req, **options)

    def handle_reject(self, task: Task, req: TaskContext, **options: Any) -> object:
        _hooks.get().listener.on_reject(self.retval.reason, self.retval.requeue)
        return super().handle_reject(task, req, **options)


class _Hooks:
    """The wrappers around Celery's writes and sends during one run."""

    def __init__(self, task: Task, backend: Backend, app: App, task_id: str, listener: TraceListener) -> None:
        self.owners = backend, task, app.amqp
        self.listener = listener
        self.replaced = False
        self._task = task
        self._task_id = task_id
        for owner, name, wrapper in (
            (backend, "mark_as_done", _Hooks._mark_as_done),
            (backend, "mark_as_failure", _Hooks._mark_as_failure),
            (task, "replace", _Hooks._replace),
            # The tracer sends links and the rest of a chain through this, and so does chord_unlock.
            (app.amqp, "_retry_publish", _Hooks._send_continuations),
        ):
            if type(method := getattr(owner, name)) is not _Hook:
                setattr(owner, name, _Hook(owner, method, cast(Any, wrapper)))

    def _is_traced(self, task_id: str, request: TaskContext | None) -> bool:
        return request is not None and task_id == self._task_id and not request.is_eager

    def _mark_as_done(
        self,
        mark: Callable[..., object],
        task_id: str,
        result: object,
        request: Any = None,
        store_result: bool = True,
        **rest: Any,
    ) -> None:
        write = partial(mark, task_id, result, request, store_result, **rest)
        if self._is_traced(task_id, request):
            self.listener.on_success(result, request, store_result, write, not rest)
        else:
            write()

    def _mark_as_failure(
        self,
        mark: Callable[..., object],
        task_id: str,
        exc: BaseException,
        traceback: str | None = None,
        request: Any = None,
        *args: Any,
        **rest: Any,
    ) -> None:
        def write(error: BaseException, traceback: str | None) -> object:
            return mark(task_id, error, traceback, request, *args, **rest)

        if self._is_traced(task_id, request):
            self.listener.on_failure(exc, traceback, request, write)
        else:
            write(exc, traceback)

    def _replace(self, replace: Callable[..., object], *args: Any, **kwargs: Any) -> object:
        self.replaced = self.replaced or not self._task.request.is_eager
        return self._send_continuations(replace, *args, **kwargs)

    def _send_continuations(self, send: Callable[..., object], *args: Any, **kwargs: Any) -> object:
        # A task that the body runs eagerly sends its own links, and the body may wait for them.
        if cast(Task, current_task).request.is_eager:
            return send(*args, **kwargs)
        return self.listener.on_send_continuations(partial(send, *args, **kwargs))
