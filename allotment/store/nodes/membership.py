"""A node's calls to Redis: register, heartbeat, claim, release and leave."""

import signal
import threading
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from enum import Enum, auto
from itertools import count
from typing import Any

from pydantic_core import from_json

from allotment.model.payload import Blob
from allotment.model.quantities import Amounts
from allotment.model.reasons import EndReason, Requeue
from allotment.model.records import Booking, JobState, NodeSpec
from allotment.model.spec import TaskEntry, canonical
from allotment.store.connection import Store, milliseconds, without_none
from allotment.store.decoding import fields_of
from allotment.store.jobs.attempts import MAX_MESSAGE, Claim, JobRecord, Usage
from allotment.store.jobs.claimed_jobs import job_of_chore, job_to_run
from allotment.store.nodes.task_versions import TaskVersions

# Not a reason for an ending: the job has moved on, and Redis will take nothing more from this attempt.
STALE = "stale"
# The mark of a process that has the name, and gives it up once its jobs have ended.
LEAVING = 0
STOPPED = "it was stopped while running"
_BY_SIGNAL = ", by signal "
_MISHAPS = {EndReason.CRASHED: "crash", EndReason.TIMEOUT: "timeout"}


def stopped_by(number: int) -> str:
    return STOPPED if number == signal.SIGTERM else f"{STOPPED}{_BY_SIGNAL}{number:d}"


def signal_in(message: str) -> int | None:
    """Read what `stopped_by` wrote."""
    text, _, number = message.partition(_BY_SIGNAL)
    return int(number or signal.SIGTERM) if text == STOPPED else None


class ClaimRefusal(Enum):
    """Why a claim was not granted."""

    STALE = auto()
    # Ask again when the node is next woken.
    GANG_NOT_READY = auto()


@dataclass(frozen=True, slots=True)
class Interruption:
    """Why an attempt ended without committing. If the job does not wait `again`, it ends in `state`.

    If it does, it is booked at least `least_memory` from then on.
    """

    reason: EndReason
    message: str
    again: Requeue = Requeue.NEVER
    state: JobState = JobState.FAILED
    backoff: float = 0.0
    least_memory: int = 0


@dataclass(frozen=True, slots=True)
class ReplicaReport:
    """A node's report on one replica of a service.

    `released` is the fence of a promotion that the replica is sure not to act on any more, or 0.
    """

    service: str
    healthy: bool
    released: int
    score: float


@dataclass(frozen=True, slots=True)
class ReplicaOrder:
    """What Redis tells a node to do with one replica.

    `fence` is that of the replica's promotion, or 0. With `demote`, it is to give that promotion up.
    """

    fence: int = 0
    demote: bool = False
    managed: bool = True


@dataclass(frozen=True, slots=True)
class Heartbeat:
    """A node's report to Redis. `held` has each of its bookings, with its token once it is claimed.

    `held_up` names the bookings whose processes cannot start a successor soon.
    """

    held: Sequence[tuple[Booking, str | None]]
    free: Amounts
    received: int = 0
    pressure: str = ""
    stopping: bool = False
    replicas: Mapping[str, ReplicaReport] = field(default_factory=dict)
    held_up: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class HeartbeatReply:
    """The answer to a heartbeat. `stops` gives, by booking, STALE, the reason for a cancel, or a signal's number."""

    evict_in: float | None
    has_chores: bool
    stops: Mapping[str, str]
    replicas: Mapping[str, ReplicaOrder]


@dataclass(frozen=True, slots=True)
class Chore:
    """Work on a job that takes the app's code but no capacity. take_chore.lua lists the kinds."""

    kind: str
    job: JobRecord
    payload: Blob
    outcome: Blob | None


@dataclass(frozen=True, slots=True)
class Successor:
    """A job that took over the booking of one that ended, and is already claimed."""

    booking: Booking
    claim: Claim
    payload: Blob


def _record(text: bytes) -> Any:
    return from_json(text.decode(errors="replace"), cache_strings="keys")


def _held_fields(booking: Booking, token: str | None) -> dict[str, Any]:
    fields = {"job": booking.job, "terms": booking.terms, "sizing": booking.sizing, "token": token}
    return without_none(fields | {"resized": True if booking.shown else None})


class Membership:
    """A node's session with Redis, from joining to leaving. Its reports are numbered, so make them from one thread.

    It `is_outgoing` while a newer process has its name. It then only sees its jobs to their ends.
    """

    def __init__(self, store: Store, spec: NodeSpec, tasks: Mapping[str, TaskEntry], lease: float) -> None:
        self.is_outgoing = False
        self._has_joined = False
        self._store = store
        self._spec = spec
        self._versions = TaskVersions(tasks)
        self._lease = lease
        self._identity = {"node": spec.name, "incarnation": uuid.uuid4().hex}
        self._sequence = count(1)
        self._declaring = threading.Lock()

    def register(self, report: Heartbeat, rates: Mapping[str, float] | None = None) -> int | None:
        """Join. If another process has the name, return LEAVING, or a mark that changes whenever that one renews."""
        with self._declaring:
            verdict, *lease_until = self._run(
                "nodes/register",
                spec=self._spec.to_json(),
                tasks=self._versions.with_rates(rates or {}),
                is_first=not self._has_joined,
                lease=milliseconds(self._lease),
                **self._report_fields(report),
            )
        self._has_joined |= verdict != b"taken"
        return int(lease_until[0]) if verdict == b"taken" else None

    def redeclare(self, spec: NodeSpec) -> None:
        """Change the node's groups, from any thread."""
        with self._declaring:
            self._run("nodes/redeclare", spec=spec.to_json())
            self._spec = spec

    def heartbeat(self, report: Heartbeat) -> HeartbeatReply | None:
        """Renew the lease. None means that the node was declared lost, or forgotten, and must register again."""
        answer = self._run("nodes/heartbeat", **self._report_fields(report))
        if answer is None:
            return None
        evict_in, has_chores, stops, replicas, is_outgoing = answer
        self.is_outgoing = bool(is_outgoing)
        return HeartbeatReply(
            None if evict_in is None else evict_in / 1000,
            bool(has_chores),
            fields_of(stops),
            {
                held.decode(): ReplicaOrder(int(fence), bool(demote), bool(managed))
                for held, fence, demote, managed in replicas
            },
        )

    def read_options(self, job_id: str) -> tuple[str, int]:
        """Return the options that a job was sent with, and the least memory that it is owed."""
        ((options, owed),) = self._store.read_fields("job", [job_id.encode()], [b"options", b"least_memory"])
        return (options or b"").decode(errors="replace"), int(owed) if owed and owed.isdigit() else 0

    def claim(self, booking: str, token: str) -> tuple[Claim, Blob] | ClaimRefusal:
        answer = self._run("nodes/claim", booking=booking, token=token, sequence=next(self._sequence))
        if not answer:
            return ClaimRefusal.STALE if answer is None else ClaimRefusal.GANG_NOT_READY
        job, payload = job_to_run(_record(answer[0]), answer[1])
        return Claim(job, self._spec.name, booking, token), payload

    def release(
        self,
        booking: Booking,
        token: str,
        cause: Interruption,
        settled: bool,
        usage: Usage | None,
        free: Amounts,
        next_token: str | None = None,
        cpu_wait: float = 0.0,
    ) -> Successor | None:
        """Free a booking, or with `next_token` pass it to a successor if one is lined up.

        `cause` counts only if the attempt committed nothing. Repeating it returns the same successor, even if none
        is asked for then.
        """
        answer = self._run(
            "nodes/release",
            booking=booking.id,
            job=booking.job,
            token=token,
            cause={
                "reason": cause.reason,
                "message": cause.message[:MAX_MESSAGE],
                "again": cause.again,
                "state": cause.state,
                "mishap": _MISHAPS.get(cause.reason, "loss"),
                "backoff": milliseconds(cause.backoff),
                **({"least_memory": str(cause.least_memory)} if cause.least_memory else {}),
            },
            settled=settled,
            usage=usage and vars(usage),
            cpu_wait=cpu_wait,
            sequence=next(self._sequence),
            free=canonical(free),
            next_token=next_token,
        )
        return self.read_successor(answer) if answer else None

    def read_successor(self, answer: Sequence[bytes]) -> Successor:
        job, payload = job_to_run(fields := _record(answer[0]), answer[1])
        claim = Claim(job, self._spec.name, fields["booking"], fields["token"])
        inherited = Booking.from_terms(claim.booking, claim.node, claim.job.id, fields["terms"], fields.get("sizing"))
        return Successor(inherited, claim, payload)

    def report_use(self, used: Amounts, warm_tasks: Sequence[str]) -> None:
        self._run("nodes/report_use", used=canonical(used), warm=canonical(warm_tasks))

    def take_chore(self) -> Chore | None:
        answer = self._run("nodes/take_chore")
        if answer is None:
            return None
        kind, fields, payload, outcome = answer
        return Chore(
            kind.decode(), *job_of_chore(fields_of(fields), payload), Blob.from_bytes(outcome) if outcome else None
        )

    def settled(self, *job_ids: str) -> None:
        self._run("nodes/settled", jobs=job_ids)

    @property
    def spec(self) -> NodeSpec:
        return self._spec

    @property
    def node(self) -> str:
        return self._spec.name

    def wait_for_wakeup(self) -> str | None:
        """Return its message, which most often is empty."""
        own = f":{self._identity['incarnation']}" if self.is_outgoing else ""
        return self._store.wait_for_inbox(f"node:{self._spec.name}{own}")

    def leave(self) -> None:
        self._run("nodes/leave")

    def _report_fields(self, report: Heartbeat) -> dict[str, Any]:
        return {
            "sequence": next(self._sequence),
            "free": canonical(report.free),
            "held": {booking.id: _held_fields(booking, token) for booking, token in report.held},
            "held_up": report.held_up or None,
            "received": report.received,
            "pressure": report.pressure or None,
            "stopping": "1" if report.stopping else None,
            # Fences and scores go as text, since Lua's JSON keeps only 14 digits.
            "replicas": {
                held: asdict(replica) | {"released": str(replica.released), "score": repr(replica.score)}
                for held, replica in report.replicas.items()
            },
        }

    def _run(self, script: str, **fields: Any) -> Any:
        return self._store.run(script, self._identity | fields)
