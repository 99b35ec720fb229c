"""The internals of Celery's result backends: how they encode, store and count results."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import datetime
from functools import lru_cache, partial
from typing import Any, NamedTuple, cast

from celery import states
from celery.app.task import Context
from celery.backends.base import BaseKeyValueStoreBackend, DisabledBackend
from celery.backends.redis import RedisBackend
from celery.backends.rpc import RPCBackend
from celery.local import PromiseProxy
from kombu.utils.encoding import ensure_bytes
from redis.exceptions import NoPermissionError

from allotment.celery_glue.internals.interfaces import Backend, TaskContext
from allotment.celery_glue.internals.patching import wrapped
from allotment.store.jobs.attempts import BackendEntry
from allotment.store.script_caller import ScriptCaller

# The methods through which Celery writes a success to Redis.
_WRITERS = ("mark_as_done", "store_result", "_store_result", "_set_with_state", "set", "_set", "get")
# The fields of a request that are known to make `mark_as_done` do no more than store the result.
_STORE_ONLY_FIELDS = frozenset(
    {"id", "args", "kwargs", "headers", "properties", "delivery_info", "correlation_id", "reply_to", "origin"}
    | {"hostname", "logfile", "loglevel", "shadow", "utc", "called_directly", "is_eager", "ignore_result", "retries"}
    | {"eta", "expires", "timelimit", "time_limit", "soft_time_limit", "stamps", "stamped_headers"}
    | {"root_id", "parent_id", "group", "group_index", "taskset", "replaced_task_nesting"}
    | {"callbacks", "errbacks", "chain", "children"}
)
_OTHER_FIELDS = [
    name
    for name, default in vars(Context).items()
    if not (name.startswith("_") or callable(default) or name in _STORE_ONLY_FIELDS)
]
_SET_IF_NEW = """if not redis.call('SET', KEYS[1], ARGV[1], 'NX', unpack(ARGV, 2)) then return 0 end
redis.call('PUBLISH', KEYS[1], ARGV[1])
return 1"""
_MOST_IN_A_SCRIPT = 1024**2


class RedisServer(NamedTuple):
    """Where a Redis backend connects, and as whom."""

    servers: tuple[tuple[str, int], ...]
    socket_path: str
    username: str
    password: str


def is_disabled(backend: Backend) -> bool:
    return isinstance(backend, DisabledBackend)


def uses_its_serializer(backend: Backend) -> bool:
    """A database pickles results whatever the serializer, and a disabled backend never looks at them."""
    return isinstance(backend, BaseKeyValueStoreBackend | RPCBackend)


def children_of(backend: Backend, context: TaskContext) -> object:
    """List the tasks that a task has sent, as they are stored with its result."""
    return cast(Any, backend).current_task_children(context)


def success_is_only_stored(context: TaskContext) -> bool:
    """A chord's part is also counted. So might be a task with a field that a later Celery adds."""
    return not any(getattr(context, name) for name in _OTHER_FIELDS)


def stock_redis_server(backend: Any) -> RedisServer | None:
    """Return None unless it is Celery's own Redis backend, with nothing wrapped around it and a fixed login."""
    if type(backend) is not RedisBackend or not all(_is_celerys(getattr(backend, name)) for name in _WRITERS):
        return None
    given = backend.connparams
    if given.get("credential_provider"):
        return None
    servers = () if given.get("path") else ((given.get("host"), given.get("port")),)
    return RedisServer(servers, given.get("path", ""), given.get("username") or "", given.get("password") or "")


def _is_celerys(method: object) -> bool:
    method = getattr(method, "unhooked", method)
    return getattr(method, "__module__", "").startswith("celery.backends.") and not hasattr(method, "__wrapped__")


def redis_entry(backend: Any, task_id: str, result: object, context: TaskContext) -> BackendEntry:
    """Return what the Redis backend's `store_result` would write for a success. Raises as that would."""
    return _entry(backend, task_id, backend.encode_result(result, states.SUCCESS), context)


def _entry(backend: Any, task_id: str, encoded_result: object, context: Any) -> BackendEntry:
    if _has_plain_entries(backend):
        # Only for speed: what the other branch gives, without its slow look-ups of the time zone and of a setting.
        meta = {"status": states.SUCCESS, "result": encoded_result, "traceback": None}
        meta["children"] = backend.current_task_children(context)
        meta["date_done"] = datetime.now(backend.app.timezone).isoformat()
        if context.group:
            meta["group_id"] = context.group
        if context.parent_id:
            meta["parent_id"] = context.parent_id
    else:
        meta = backend._get_result_meta(encoded_result, states.SUCCESS, None, context)
    meta["task_id"] = task_id
    value = ensure_bytes(backend.encode(meta))
    return BackendEntry(backend.get_key_for_task(task_id), value, backend.expires or 0, backend.connparams["db"])


@lru_cache(maxsize=64)
def _has_plain_entries(backend: Any) -> bool:
    has_stock_clock = getattr(backend.app.now, "__module__", "") == "celery.app.base"
    return has_stock_clock and _is_celerys(backend._get_result_meta) and not backend.app.conf.result_extended


def storing_at_once(backend: Any) -> AbstractContextManager[None]:
    """For the block, Celery's own Redis backend stores a success in one round trip, where it would read first."""
    return wrapped((backend, "_store_result", partial(_store_if_new, backend)))


def _store_if_new(
    backend: Any, store: Callable[..., object], task_id: str, result: object, state: str, *rest: Any, **options: Any
) -> object:
    is_plain = state == states.SUCCESS and options.keys() == {"request"} and options["request"]
    if is_plain and (caller := _caller_of(backend)):
        # Celery meets any error again, and deals with it as usual.
        try:
            key, value, expires, _ = _entry(backend, task_id, result, options["request"])
            expiry = (b"EX", b"%d" % expires) if expires else ()
            if len(value) <= _MOST_IN_A_SCRIPT and caller.call(_SET_IF_NEW, [key], [value, *expiry]):
                return result
        except Exception as error:
            if isinstance(error, NoPermissionError) or "unknown command" in str(error):
                backend._script_caller = None
    return store(task_id, result, state, *rest, **options)


def _caller_of(backend: Any) -> ScriptCaller | None:
    """It keeps a connection, which a pool may not have to spare if it has a limit or all threads share it."""
    if not hasattr(backend, "_script_caller"):
        may_run_out = backend.connparams.get("max_connections") or backend.thread_safe
        backend._script_caller = None if may_run_out else ScriptCaller(backend.client.connection_pool)
    caller: ScriptCaller | None = backend._script_caller
    return caller


def defer_result_consumers() -> None:
    """Each thread gets a backend. Half of its size is the part that waits for results, so build that on first use."""
    kind = RedisBackend.ResultConsumer
    RedisBackend.ResultConsumer = staticmethod(lambda *args, **kwargs: PromiseProxy(kind, args, kwargs))


def reconnect(backend: Backend) -> None:
    """A master that was demoted keeps its connections, while its name may lead to the new one."""
    if isinstance(backend, RedisBackend):
        backend.client.connection_pool.disconnect(inuse_connections=False)


def guarding_canvas_writes(backend: Backend, guard: Callable[..., object]) -> AbstractContextManager[None]:
    """For the block, sending a group or a chord subscribes to no result, and makes each write through `guard`."""
    return wrapped(
        (backend, "add_pending_result", lambda subscribe, result, *args, **kwargs: result),
        (backend, "apply_chord", guard),
        (backend, "set_chord_size", guard),
    )
