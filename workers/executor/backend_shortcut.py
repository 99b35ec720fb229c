"""A fast path: the commit itself settles a plain success, and writes its result if the backend is on the same Redis.

It saves a job two of its four round trips. A success that is settled apart, as for a chord or another Redis, saves one.
Every other ending, and every other backend, is written by Celery.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache

from allotment.celery_glue.internals import backends
from allotment.celery_glue.internals.interfaces import Backend, TaskContext
from allotment.model.payload import Blob
from allotment.store.connection import Store
from allotment.store.jobs.attempts import SettleInCommit

# A larger result would hold up Redis for too long in one script.
MAX_SIZE = 16 * 1024**2
# The parts of an outcome that leave nothing to settle but the result. With any other, the job is settled in full.
_HANDLED_PARTS = frozenset({"content_type", "content_encoding", "unencodable", "children"})


class BackendShortcut:
    """The shortcut for one backend."""

    def __init__(self, backend: Backend, store: Store) -> None:
        self._backend = backend
        self._shares_redis = shares_redis(backend, store)
        self._is_stock_redis = _is_stock_redis(backend)

    def settle(self, write: Callable[[], object]) -> object:
        """Make Celery's write of a success that the commit did not store."""
        with backends.storing_at_once(self._backend) if self._is_stock_redis else nullcontext():
            return write()

    def offer(
        self, task_id: str, result: object, outcome: Blob, context: TaskContext, stored: bool
    ) -> SettleInCommit | None:
        """Return None unless all that the outcome and the request hold is known to need no more than the commit."""
        if not (outcome.head.keys() <= _HANDLED_PARTS and backends.success_is_only_stored(context)):
            return None
        if not stored or context.ignore_result or backends.is_disabled(self._backend):
            return SettleInCommit()
        if not self._shares_redis or len(outcome.body) > MAX_SIZE:
            return None
        try:
            entry = backends.redis_entry(self._backend, task_id, result, context)
        except Exception:  # Celery will meet the same error, and report it as usual.
            return None
        # Redis would refuse any other expiry, in the middle of the commit.
        return SettleInCommit(entry) if len(entry.value) <= MAX_SIZE and 0 <= entry.expires < 2**31 else None


@lru_cache(maxsize=64)
def _is_stock_redis(backend: Backend) -> bool:
    return backends.stock_redis_server(backend) is not None


@lru_cache(maxsize=64)
def shares_redis(backend: Backend, store: Store) -> bool:
    """Say whether it is Celery's own Redis backend, with nothing wrapped around it, on the store's server."""
    address, server = store.address, backends.stock_redis_server(backend)
    if not server or (server.username, server.password) != (address.username, address.password):
        return False
    return address.is_at(server.servers, server.socket_path)
