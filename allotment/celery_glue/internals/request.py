"""Celery's Request for a job, so that events, signals, inspect and a task's own Request class work as before."""

import logging
import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache, partial
from inspect import Parameter, signature
from typing import Any

from billiard.einfo import ExceptionInfo, ExceptionWithTraceback
from celery import signals, states
from celery.app import trace
from celery.app.task import Task as CeleryTask
from celery.backends.rpc import RPCBackend
from celery.exceptions import Ignore, Reject, Retry, TaskRevokedError
from celery.platforms import signals as signal_names
from celery.result import result_from_tuple
from celery.utils.imports import symbol_by_name
from celery.utils.saferepr import saferepr
from celery.utils.serialization import get_pickled_exception
from celery.worker import state, strategy
from celery.worker.request import Request
from kombu import Message
from kombu.exceptions import DecodeError
from kombu.serialization import prepare_accept_content, registry
from kombu.utils import json as kombu_json
from kombu.utils.encoding import safe_repr

from allotment.broker_config.logs import logger
from allotment.celery_glue.internals.interfaces import Task, TaskContext
from allotment.celery_glue.internals.tasks import retries_on_worker_lost
from allotment.model.calls import ShownCall
from allotment.model.payload import JSON, Blob, decode
from allotment.model.reasons import EndReason
from allotment.store.jobs.attempts import JobRecord

MAX_REPR = 1024
MAX_EVENT_TEXT = 32 * 1024
_strategy_logger = logging.getLogger("celery.worker.strategy")


class _LogErrors:
    """A block that logs errors, since a task's own Request class or a refused event must not bring the node down."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if caught := isinstance(error, Exception | SystemExit):
            logger.error("a Celery request handler raised", exc_info=error)
        return caught


_log_errors = _LogErrors()


class TaskRequest:
    """One job's decoded message in the node's main process, and all that Celery's worker is told about it."""

    def __init__(self, consumer: Any, job: JobRecord, payload: Blob) -> None:
        self._consumer = consumer
        self._request = _build_request(consumer, job, payload)
        self.task: Task = self._request.task
        self._has_namesake = False

    @property
    def arguments(self) -> tuple[Sequence[object], Mapping[str, object]]:
        return self._request.args, self._request.kwargs

    @property
    def context(self) -> TaskContext:
        context: TaskContext = self._request._context
        return context

    @property
    def hard_limit(self) -> float | None:
        request = self._request
        return _seconds(request.time_limits[0] or request.task.time_limit or self._consumer.pool.options["timeout"])

    @property
    def soft_limit(self) -> float | None:
        request = self._request
        return _seconds(
            request.time_limits[1] or request.task.soft_time_limit or self._consumer.pool.options["soft_timeout"]
        )

    @property
    def eta(self) -> datetime | None:
        eta: datetime | None = self._request.eta
        return eta

    def revocation(self) -> EndReason | None:
        """Say why Celery would not start it, if it would not."""
        if not self._request.revoked():
            return None
        return EndReason.EXPIRED if self._request.revocation == EndReason.EXPIRED else EndReason.REVOKED

    def describe(self, safe: bool) -> dict[str, Any]:
        info: dict[str, Any] = self._request.info(safe)
        return info

    @property
    def has_used_its_retries(self) -> bool:
        """Whether `retry_on_worker_lost` would not retry it again."""
        limit, retries = self.task.max_retries, self._request.request_dict.get("retries") or 0
        return retries_on_worker_lost(self.task) and limit is not None and retries >= float(limit)

    def for_tracer(self, redelivered: bool) -> dict[str, Any]:
        request = self._request
        request.delivery_info["redelivered"] = redelivered
        return {**request.request_dict, "is_eager": False, **(request._payload[2] or {})}

    # While the job runs.

    def on_received(self, terminate: Callable[[int], None]) -> None:
        """Do what Celery's strategy does, less the delays. A revoke that terminates gives its signal to `terminate`."""
        request = self._request
        request.on_terminate = terminate
        about = {"name": request.name, "args": request.argsrepr, "kwargs": request.kwargsrepr}
        if _strategy_logger.isEnabledFor(logging.INFO):
            logged = {"id": request.id, "eta": request.eta, **about}
            _strategy_logger.info(trace.LOG_RECEIVED, logged, extra={"data": logged})
        signals.task_received.send(sender=self._consumer, request=request)
        with _log_errors:
            request.send_event(
                "task-received",
                root_id=request.root_id,
                parent_id=request.parent_id,
                retries=request.request_dict.get("retries", 0),
                eta=request.eta and request.eta.isoformat(),
                expires=request.expires and request.expires.isoformat(),
                **about,
            )
        self._note_namesake()
        state.task_reserved(request)
        for callback in self._consumer.on_task_message or ():
            callback(request)

    def on_started(self, pid: int, now: float) -> None:
        with _log_errors:
            self._request.on_accepted(pid, now)

    def on_soft_limit(self) -> None:
        with _log_errors:
            self._request.on_timeout(True, self.soft_limit)

    def on_traced(self, traced: bytes) -> None:
        """Take what `Tracer.run` returned. This process may be unable to rebuild the exception in it."""
        self._note_namesake()
        with _log_errors:
            failed, value, _ = ending = pickle.loads(traced)
            error = _exception_in(value) if failed else None
            # A rejection that is final is reported when it is settled.
            if not isinstance(error, Reject) or (error.requeue and self.task.acks_late):
                self._request.on_success(ending)

    def report_signalled(self, signum: int) -> None:
        """Say that it is revoked, though it may go on to end in its own way. That ending is what its chord counts."""
        request, details = self._request, {"terminated": True, "signum": signum, "expired": False}
        with _log_errors:
            request.send_event("task-revoked", **details)
        signals.task_revoked.send(sender=self.task, request=request._context, **details)
        if request.store_errors:
            error = TaskRevokedError("terminated")
            request.task.backend.store_result(request.id, error, states.REVOKED, request=request._context)

    def on_rejected(self, requeue: bool) -> None:
        with _log_errors:
            self._request.send_event("task-rejected", requeue=requeue)

    def forget(self) -> None:
        """Drop it from the worker's books, keeping any other job of the same task id, such as its retry."""
        self._note_namesake()
        state.task_ready(self._request)
        # It leads back to the request, which would then wait for the collector.
        self._request.on_terminate = None
        for other in list(state.active_requests) if self._has_namesake else ():
            state.requests.setdefault(other.id, other)

    def _note_namesake(self) -> None:
        self._has_namesake |= state.requests.get(self._request.id, self._request) is not self._request

    # For a job that its own process did not settle. Those that write to the result backend are safe to repeat.

    def store_success(self, result: object, children: Iterable[object]) -> None:
        request = self._request
        context = request._context
        context.children.extend(result_from_tuple(child, request.app) for child in children)
        # Before Celery 5.6, a request whose message does not say knows nothing of its task's option.
        asked = request.request_dict.get("ignore_result")
        ignored = request.task.ignore_result if asked is None else asked
        self.task.backend.mark_as_done(request.id, result, context, not ignored)

    def store_failure(self, error: BaseException, traceback: str | None = None) -> None:
        self.task.backend.mark_as_failure(self._request.id, error, traceback, self.context, self._request.store_errors)

    def run_failure_hooks(self, error: BaseException, timed_out: bool) -> None:
        """Run the hooks, the signal and the event of a failure that is stored. It writes nothing itself."""
        request, task = self._request, self._request.task
        try:
            raise error.with_traceback(None)
        except BaseException:
            info = ExceptionInfo()
        call = error, request.id, request.args, request.kwargs
        hooks = [partial(request.on_timeout, False, *error.args)] if timed_out else []
        hooks += [partial(task.on_failure, *call, info), partial(request.on_failure, info)]
        task.request_stack.push(request._context)
        for hook in [*hooks, partial(task.after_return, states.FAILURE, *call, None)]:
            with _log_errors:
                hook()
        task.request_stack.pop()

    def report_revoked(self, reason: str, signum: int | None) -> None:
        self._request.settle_revoked(reason, signum)

    def store_revoked(self, reason: str) -> None:
        request = self._request
        request.task.backend.mark_as_revoked(request.id, reason, request._context, request.store_errors)

    def tell_canvas(self, error: Exception) -> None:
        """Revoke the rest of a cancelled task's chain, which may be a chord's part, and call its errbacks."""
        context, backend = self._request._context, self._request.task.backend
        backend._fail_chain(context.chain, error, store_result=self._request.store_errors, state=states.REVOKED)
        if context.errbacks:
            backend._call_task_errbacks(context, error, None)


class NodeRequest(Request):  # type: ignore[misc]
    """A Request that writes to the result backend only when settling. Until then, it only notes what happened."""

    revocation: str | None = None
    on_terminate: Callable[[int], None] | None = None

    def terminate(self, pool: Any, signal: Any = None) -> None:
        if self.on_terminate:
            self.on_terminate(signal_names.signum(signal or "TERM"))

    def cancel(self, pool: Any, signal: Any = None, emit_retry: bool = True) -> None:
        """Celery cancels tasks whose messages the broker will deliver again. A job's is never delivered again."""

    def _announce_revoked(self, reason: str, terminated: bool, signum: Any, expired: bool) -> None:
        self.revocation = reason

    def settle_revoked(self, reason: str, signum: int | None) -> None:
        super()._announce_revoked(reason, signum is not None, signum, reason == EndReason.EXPIRED)

    def send_event(self, type: str, **fields: Any) -> None:
        # A worker with task events off still has its eventer on, for its own heartbeats.
        if (groups := getattr(self.eventer, "groups", None)) and type.partition("-")[0] not in groups:
            return
        for name in {"exception", "traceback"} & fields.keys():
            fields[name] = fields[name] and fields[name][:MAX_EVENT_TEXT]
        super().send_event(type, **fields)

    def on_timeout(self, soft: bool, timeout: float | None) -> None:
        """Celery's own would store the failure of a hard limit, and run the task's hooks for it."""
        if soft:
            super().on_timeout(soft, timeout)

    def on_failure(self, exc_info: Any, send_failed_event: bool = True, return_ok: bool = False) -> None:
        """`return_ok` means that the child ended the job itself. Otherwise this is the settling of a final failure."""
        error = _exception_in(exc_info)
        if return_ok and isinstance(error, Retry):
            self.on_retry(exc_info)
            return
        if return_ok and isinstance(error, Ignore | Reject):
            return
        if not return_ok:
            signals.task_failure.send(
                sender=self.task,
                task_id=self.id,
                exception=error,
                args=self.args,
                kwargs=self.kwargs,
                traceback=exc_info.traceback,
                einfo=exc_info,
            )
        if send_failed_event:
            self.send_event(
                "task-failed", exception=safe_repr(get_pickled_exception(error)), traceback=exc_info.traceback
            )


def _exception_in(info: Any) -> Any:
    return info.exception.exc if isinstance(info.exception, ExceptionWithTraceback) else info.exception


def _task_named(app: Any, name: str) -> Any:
    """For a task that the app lacks, return one with the app's defaults, through which its result can be written."""
    if name in app.tasks:
        return app.tasks[name]
    stand_in: Any = type("MissingTask", (CeleryTask,), {"name": name})
    stand_in.bind(app)
    return stand_in()


def _seconds(limit: Any) -> float | None:
    """Celery sends any value as a time limit, such as the text of a variable. Raises if it is no number."""
    seconds = float(limit) if limit else None
    return limit if isinstance(limit, int) else seconds


@cache
def _request_class(named: type | str) -> Any:
    """Put NodeRequest between a task's own class and Celery's, so that overrides still run and call up to it."""
    own = symbol_by_name(named)
    return NodeRequest if own is Request else type(own.__name__, (own, NodeRequest), {})


@cache
def _fixed_settings(app: Any) -> tuple[str, Any, bool]:
    """Celery's worker reads these once too, and each look-up in its configuration is slow."""
    return app.conf.task_default_queue, prepare_accept_content(app.conf.accept_content), app.uses_utc_timezone()


@cache
def _parameters(task: Any) -> list[str]:
    positional = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD
    return [name for name, each in signature(task.run).parameters.items() if each.kind in positional]


def _client_message(job: JobRecord, payload: Blob, **routing: Any) -> Any:
    """A Client stores no more than the arguments, its origin and its trace."""
    properties = payload.head.get("properties") or {"correlation_id": job.task_id, "reply_to": ""}
    message = Message(payload.body, content_type=JSON, content_encoding="utf-8", properties=properties, **routing)
    args, kwargs, _ = message.payload
    message.headers = {
        **payload.head.get("trace", {}),
        "lang": "py",
        "task": job.task,
        "id": job.task_id,
        "root_id": job.task_id,
        "retries": 0,
        "origin": payload.head["origin"],
        "argsrepr": saferepr(tuple(args), MAX_REPR),
        "kwargsrepr": saferepr(kwargs, MAX_REPR),
    }
    return message


def _decode_plain_json(message: Any) -> None:
    """Only for speed. Any other body, and any that cannot be read, is left for Kombu to decode or refuse."""
    is_accepted = (
        message.content_type == JSON and message.content_encoding == "utf-8" and JSON in (message.accept or ())
    )
    if is_accepted and registry._decoders.get(JSON) is kombu_json.loads and not message._decoded_cache:
        with suppress(Exception):
            message._decoded_cache = decode(message.body)


def _build_request(consumer: Any, job: JobRecord, payload: Blob) -> NodeRequest:
    app, head = consumer.app, payload.head
    if "unreadable" in head:
        raise DecodeError(head["unreadable"])
    task, (default_queue, accept, utc) = _task_named(app, job.task), _fixed_settings(app)
    # The queue that the sender meant, and not the node's, since a retry is routed by it.
    delivery_info = {"exchange": head.get("exchange", ""), "routing_key": head.get("routing_key", default_queue)}
    if "headers" in head:
        message = Message(
            body=payload.body,
            content_type=head["content_type"],
            content_encoding=head["content_encoding"],
            headers=dict(head["headers"]),
            properties=head["properties"],
            delivery_info=delivery_info,
            accept=accept,
        )
    else:
        message = _client_message(job, payload, delivery_info=delivery_info, accept=accept)
    if message.errors:
        message._reraise_error()
    _decode_plain_json(message)
    if isinstance(task.backend, RPCBackend) and not message.properties.get("reply_to"):
        message.headers["ignore_result"] = True
    body, headers, decoded = message.body, message.headers, False
    if "task" not in headers:
        body, headers, decoded, utc = strategy.proto1_to_proto2(message, message.payload)
    if job.replays:
        headers["retries"] = 0
        # Its retry has lifted the revoke, and Redis knows of any later one.
        state.revoked.discard(job.task_id)
    job.keep(ShownCall.of(headers, _parameters(task)))
    if job.crashes and job.spec.restarts_after and retries_on_worker_lost(task):
        # Celery takes each of these out of the same max_retries as the task's own retries.
        headers["retries"] = (headers.get("retries") or 0) + job.crashes
    request: NodeRequest = _request_class(Request if head.get("plain") else task.Request)(
        message,
        app=app,
        task=task,
        hostname=consumer.hostname,
        eventer=consumer.event_dispatcher,
        body=body,
        headers=headers,
        decoded=decoded,
        utc=utc,
    )
    return request
