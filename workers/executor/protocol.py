"""The messages between the node and a pool process, which go over a pipe."""

import os
import pickle
import signal
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from enum import IntEnum
from operator import attrgetter
from typing import Any

from allotment.celery_glue.internals.interfaces import Pipe
from allotment.model.records import JobState
from allotment.store.jobs.attempts import Claim, JobRecord, Usage
from allotment.store.nodes.membership import Interruption
from allotment.workers.host.metering import Footprint

SOFT_LIMIT_SIGNAL = signal.SIGUSR1
# What precedes each message of a shared process: a slot, and a length.
FRAME = struct.Struct("!iQ")
WHOLE_PROCESS = -1
_LENGTH = struct.Struct("!i")
_MOST_AT_ONCE = 1024**2


@dataclass(slots=True)
class StartJob:
    """The order to run a command, or Celery's request for a task. It `reports_phases` if it has a time limit.

    With `next_token`, the node would welcome a successor in this child. `cache` is what the task has left in it.
    """

    claim: Claim
    command: list[str] | dict[str, Any] | None = None
    request: dict[str, Any] | None = None
    from_client: bool = False
    reports_phases: bool = False
    next_token: str | None = None
    cache: int = 0


class Phase(IntEnum):
    """Where a pool process is, between its jobs and within one."""

    # It waits for a job, or has yet to begin the one that it was sent.
    READY = 0
    RUNNING = 1
    # The body is over. Until SETTLED the process commits and settles, and killing it may lose the result.
    COMMITTING = 2
    # Only the task's hooks are left.
    SETTLED = 3


@dataclass(slots=True)
class JobDone:
    """A pool process's report on a job. `cause` is set if it committed nothing, and `traced` is for Celery's worker.

    `successor` is the claim of the job to which the commit passed the booking. Redis has yet to hear of a job that
    was `settled_apart` from its commit. It is `refused` if Redis turned the commit down, as it was cancelled or lost.
    """

    usage: Usage = field(default_factory=lambda: Usage(0, 0.0))
    settled: bool = False
    cause: Interruption | None = None
    traced: bytes | None = None
    retire: bool = False
    refused: bool = False
    footprint: Footprint | None = None
    successor: Sequence[bytes] = ()
    settled_apart: bool = False
    succeeded: bool = False


def send(pipe: Pipe, message: StartJob | Phase | JobDone | None) -> None:
    """This and `receive` do what the pipe's own methods do, with a third of the calls."""
    data, descriptor = encode(message), pipe.fileno()
    header = _LENGTH.pack(len(data))
    for part in (header + data,) if len(data) < _MOST_AT_ONCE else (header, data):
        sent = os.write(descriptor, part)
        while sent < len(part):
            sent += os.write(descriptor, memoryview(part)[sent:])


def receive(pipe: Pipe) -> Any:
    """Raises EOFError if the pipe has closed, or OSError if it did so part of the way through a read."""
    descriptor = pipe.fileno()
    (size,) = _LENGTH.unpack(_read(descriptor, _LENGTH.size))
    return decode(_read(descriptor, size))


def _read(descriptor: int, size: int) -> bytearray:
    data = bytearray()
    while (left := size - len(data)) > 0:
        if not (part := os.read(descriptor, min(left, _MOST_AT_ONCE))):
            raise OSError("the pipe closed within a message") if data else EOFError
        data += part
    return data


def frame(slot: int, message: StartJob | JobDone | int | None) -> bytes:
    """A shared process's messages name a slot. A number that the node sends is a signal for the slot's job."""
    data = encode(message)
    return FRAME.pack(slot, len(data)) + data


def take_frames(unread: bytearray) -> Iterator[tuple[int, Any]]:
    """Remove the messages that have arrived whole."""
    while len(unread) >= FRAME.size:
        slot, size = FRAME.unpack_from(unread)
        if len(unread) < (end := FRAME.size + size):
            return
        yield slot, decode(bytes(unread[FRAME.size : end]))
        del unread[:end]


def _values_of(kind: type, *left_out: str) -> Callable[[Any], tuple[Any, ...]]:
    return attrgetter(*(each.name for each in fields(kind) if each.name not in left_out))


_start_values, _claim_values = _values_of(StartJob, "claim"), _values_of(Claim, "job")
_job_values, _done_values = _values_of(JobRecord, "state"), _values_of(JobDone, "usage")


def encode(message: StartJob | JobDone | int | None) -> bytes:
    """The two that every job has go as plain values, since pickle imports each class that it meets."""
    plain: object = message
    if isinstance(message, StartJob):
        plain = "start", _job_values(message.claim.job), _claim_values(message.claim), _start_values(message)
    elif isinstance(message, JobDone):
        plain = "done", (message.usage.peak_memory, message.usage.cpu_seconds), _done_values(message)
    return pickle.dumps(plain, pickle.HIGHEST_PROTOCOL)


def decode(data: bytes | bytearray) -> Any:
    match pickle.loads(data):
        case "start", job, claim, start:
            return StartJob(Claim(JobRecord(JobState.RUNNING, *job), *claim), *start)
        case "done", usage, done:
            return JobDone(Usage(*usage), *done)
        case other:
            return other
