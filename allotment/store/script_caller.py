"""Only for speed: run Lua scripts with less work than redis-py's client, which is much of a short job's cost."""

import hashlib
import os
import time
from collections.abc import Sequence
from functools import cache
from typing import Any

from redis.exceptions import NoScriptError

from allotment.store.redis_py import is_still_good, pack, take_connection

# A check that a connection is alive and leads to the current master is trusted for this long.
TRUSTED_FOR = 0.1


@cache
def _digest(script: str) -> bytes:
    return hashlib.sha1(script.encode(), usedforsecurity=False).hexdigest().encode()


class ScriptCaller:
    """Sends commands straight over pooled connections. Safe across threads and forks. It raises redis-py's errors."""

    def __init__(self, pool: Any) -> None:
        self._pool = pool
        self._kept: list[tuple[Any, int, float]] = []

    def call(self, script: str, keys: Sequence[bytes], arguments: Sequence[bytes]) -> Any:
        """By its digest, since the documented ACL allows no EVAL."""
        words = b"EVALSHA", _digest(script), b"%d" % len(keys), *keys, *arguments
        try:
            return self.command(*words)
        except NoScriptError:
            self.command(b"SCRIPT", b"LOAD", script.encode())
            return self.command(*words)

    def command(self, *words: bytes) -> Any:
        connection, trusted_until = self._borrow()
        try:
            answer = _ask(connection, *words)
        except BaseException:
            # A signal may have come between the question and its answer.
            connection.disconnect()
            self._pool.release(connection)
            raise
        self._kept.append((connection, os.getpid(), trusted_until))
        return answer

    def _borrow(self) -> tuple[Any, float]:
        now = time.monotonic()
        while True:
            try:
                connection, pid, trusted_until = self._kept.pop()
            except IndexError:
                return take_connection(self._pool), now + TRUSTED_FOR
            if pid == os.getpid():
                if now < trusted_until:
                    return connection, trusted_until
                if is_still_good(self._pool, connection):
                    return connection, now + TRUSTED_FOR
                self._pool.release(connection)


def _ask(connection: Any, *command: bytes) -> Any:
    connection.send_packed_command([pack(command)], check_health=False)
    return connection.read_response()
