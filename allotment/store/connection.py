"""The connection to Redis: it names keys, runs scripts, and turns Redis's errors into Allotment's."""

import copy
import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from pydantic_core import to_json
from redis import RedisError

from allotment.broker_config.address import RedisAddress
from allotment.broker_config.connections import redis_address
from allotment.broker_config.logs import logger
from allotment.broker_config.names import key_prefix
from allotment.broker_config.settings import Settings
from allotment.broker_config.tls import is_unverified_redis
from allotment.model.errors import AllotmentError, Unavailable
from allotment.store.errors import is_wrong_type, raise_if_process_is_broken, translate
from allotment.store.redis_py import pack, take_connection
from allotment.store.script_caller import ScriptCaller
from allotment.store.scripts import FORMAT_VERSION, source
from allotment.store.server_checks import check_kind, read_info, risks

T = TypeVar("T")

MAX_BLOCK = 30.0  # A blocking read ends this often, which is how a silently dead connection is found.


@dataclass(eq=False)
class Server:
    """What is known of the Redis that a Store and its copies for other users talk to."""

    checked: bool = False


class Store:
    """A client for one cluster's data in Redis. It connects on first use, and is safe across threads and forks."""

    def __init__(self, settings: Settings, address: RedisAddress) -> None:
        self.settings = settings
        self.address = address
        self._prefix = key_prefix(settings.namespace)
        self._redis: Any = address.connect(settings.redis_timeout)
        self._blocking_redis: Any = address.connect(settings.redis_timeout, block=MAX_BLOCK)
        self._scripts = ScriptCaller(self._redis.connection_pool)
        self.server = Server()
        # Who acts. Every script is told, as `who`.
        self.user: str | None = None

    @classmethod
    def open(cls, settings: Settings, app: Any = None) -> Self:
        return cls(settings, redis_address(settings, app))

    def for_user(self, user: str) -> Self:
        """Return a copy that acts for this user, on the same connections."""
        acting = copy.copy(self)
        acting.user = user
        return acting

    def close(self) -> None:
        for client in (self._redis, self._blocking_redis):
            client.connection_pool.disconnect()

    def key(self, *parts: str) -> str:
        return self._prefix + ":".join(parts)

    @contextmanager
    def redis(self, blocking: bool = False) -> Iterator[Any]:
        """Lend the client, and turn its errors into ours. `blocking` allows waits of up to MAX_BLOCK."""
        try:
            if not self.server.checked:
                self._check_server()
            yield self._blocking_redis if blocking else self._redis
        except RedisError as error:
            raise self._failed(error) from None

    def run(self, script: str, fields: dict[str, Any], blobs: Sequence[bytes] = ()) -> Any:
        if self.user:
            fields = fields | {"who": self.user}
        encoded = _to_json(without_none(fields))
        # What `redis` does, without a context manager on the path of every `delay`.
        try:
            if not self.server.checked:
                self._check_server()
            return self._scripts.call(source(script), (), [self._prefix.encode(), encoded, *blobs])
        except RedisError as error:
            raise self._failed(error) from None

    def command(self, *words: str) -> Any:
        """Return the bare answer to a read, with less work than redis-py's client does."""
        with self.redis():
            return self._scripts.command(*map(str.encode, words))

    def read_fields(self, kind: str, names: Sequence[bytes], fields: Sequence[bytes]) -> list[list[Any]]:
        """Read the same fields of many hashes, several times faster than redis-py's pipeline does."""
        start, pool = self.key(kind, "").encode(), self._redis.connection_pool
        commands = b"".join([pack((b"HMGET", start + name, *fields)) for name in names])
        with self.redis():
            connection = take_connection(pool)
            try:
                connection.send_packed_command([commands])
                return [_next_row(connection, len(fields)) for _ in names]
            except BaseException:
                connection.disconnect()  # Answers are still on their way.
                raise
            finally:
                pool.release(connection)

    def wait_for_inbox(self, inbox: str, timeout: float = MAX_BLOCK) -> str | None:
        with self.redis(blocking=True) as client:
            popped = client.blpop([self.key("inbox", inbox)], timeout=min(max(timeout, 0.01), MAX_BLOCK))
        return popped[1].decode() if popped else None

    def warnings(self) -> list[str]:
        """Say what about this server could lose jobs, or give them away."""
        found = []
        if is_unverified_redis(self.address.tls):
            found.append("the certificate or host name of Redis is not verified, so another server could pose as it")
        with self.redis() as client:
            return found + risks(read_info(client))

    def _check_server(self) -> None:
        check_kind(read_info(self._redis), self.address)
        stored = int(self._redis.get(self.key("format")) or FORMAT_VERSION)
        if stored > FORMAT_VERSION:
            raise AllotmentError(
                f"the data at {self.address} is in format {stored}, and this release reads up to {FORMAT_VERSION}; "
                "upgrade Allotment"
            )
        self.server.checked = True

    def _failed(self, error: RedisError) -> AllotmentError:
        # What answers next may be another server, or this one after an upgrade.
        self.server.checked = False
        # A master that was demoted keeps its connections, while its name may lead to the new one.
        for client in (self._redis, self._blocking_redis):
            client.connection_pool.disconnect(inuse_connections=False)
        return translate(error, self.address)


def _to_json(fields: dict[str, Any]) -> bytes:
    try:
        return to_json(fields)
    except ValueError:
        # An error's text may hold lone surrogates, and Lua's JSON parser would refuse their escapes too.
        return json.dumps(fields, ensure_ascii=False).encode(errors="replace")


def _next_row(connection: Any, size: int) -> list[Any]:
    """A key that is not a hash has none of the fields."""
    try:
        row: list[Any] = connection.read_response()
    except RedisError as error:
        if not is_wrong_type(error):
            raise
        return [None] * size
    return row


def without_none(fields: dict[str, Any]) -> dict[str, Any]:
    """Drop None, which Lua would see as a value that is true."""
    return {name: value for name, value in fields.items() if value is not None}


def milliseconds(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds * 1000)


def retry_until_available(
    action: Callable[[], T], errors: tuple[type[BaseException], ...] = (Unavailable,), patience: float = math.inf
) -> T:
    """Repeat an action that is safe to repeat until its server answers, or for `patience` seconds.

    Raises ProcessBroken if the fault is this process's own.
    """
    delay, give_up_at = 0.05, time.monotonic() + patience
    while True:
        try:
            return action()
        except errors as error:
            raise_if_process_is_broken()
            if time.monotonic() >= give_up_at:
                raise
            if delay == 0.05:
                logger.warning("holding on until the server is back: %s", error)
        time.sleep(delay)
        delay = min(delay * 2, 1.0)
