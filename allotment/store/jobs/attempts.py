"""An attempt's records, and `commit`, with which the process that ran a job stores how it ended."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from allotment.model.calls import ShownCall
from allotment.model.masking import masked_urls
from allotment.model.payload import JSON, Blob
from allotment.model.reasons import EndReason
from allotment.model.records import JobState
from allotment.model.spec import JobSpec, SenderOptions, parse_spec
from allotment.store.connection import Store
from allotment.store.decoding import Fields
from allotment.store.jobs.new_job import NewJob

MAX_MESSAGE = 1000
# A result of this size is not kept again beside Celery's entry.
STORED_ONCE_FROM = 1024
_to_json = json.JSONEncoder(check_circular=False, separators=(",", ":")).encode


@dataclass(slots=True)
class JobRecord:
    """A job as a node sees it, when it claims it or takes a chore for it."""

    state: JobState
    id: str
    task: str
    task_id: str
    spec_text: str
    options_text: str
    attempt: int
    replays: int
    fence: int | None
    gpus: list[int]
    rank: int | None
    peers: list[str]
    reason: str
    message: str
    owner: str = ""
    context: str = ""
    crashes: int = 0
    revoked: bool = False
    submitted_at: str = ""
    sender_reads_entry: bool = False
    # What its commit keeps of its message.
    call: str | None = None
    root_id: str | None = None

    def keep(self, call: ShownCall) -> None:
        self.call, self.root_id = _to_json(call[:3]), None if call.root_id == self.task_id else call.root_id

    @classmethod
    def from_fields(cls, fields: Fields) -> Self:
        terms = fields.get("terms", "")
        return cls(
            id=fields["id"],
            task=fields["task"],
            task_id=fields["task_id"],
            state=JobState(fields["state"]),
            spec_text=fields["spec"],
            options_text=fields["options"],
            attempt=int(fields.get("attempt", 0)),
            replays=int(fields.get("replays", 0)),
            fence=int(fields["fence"]) if "fence" in fields else None,
            gpus=json.loads(terms).get("gpus", []) if '"gpus"' in terms else [],
            rank=int(fields["rank"]) if "rank" in fields else None,
            peers=json.loads(fields["peers"]) if "peers" in fields else [],
            reason=fields.get("reason", ""),
            message=fields.get("message", ""),
            owner=fields.get("owner", ""),
            context=fields.get("context", ""),
            crashes=int(fields.get("crashes", 0)),
            revoked="revoked" in fields,
            submitted_at=fields.get("submitted_at", ""),
        )

    @property
    def spec(self) -> JobSpec:
        return parse_spec(self.spec_text)

    @property
    def options(self) -> SenderOptions:
        return SenderOptions.from_json(self.options_text)


@dataclass(slots=True)
class Claim:
    """A node's hold on one attempt of a job. Redis refuses its token once the attempt is no longer the current one."""

    job: JobRecord
    node: str
    booking: str
    token: str


@dataclass(frozen=True, slots=True)
class FinalState:
    """How a job ended. `continued` means that a later job will answer for the same Celery task.

    `note` is for the controller of the job's owner, which never sees the outcome.
    """

    state: JobState
    reason: EndReason | None = None
    message: str | None = None
    continued: bool = False
    note: str | None = None


class BackendEntry(NamedTuple):
    """A result as Celery's Redis backend keeps it. It lasts for `expires` seconds, or for ever if that is 0."""

    key: bytes
    value: bytes
    expires: int
    db: int


@dataclass
class Usage:
    """What an attempt was measured to use."""

    peak_memory: int
    cpu_seconds: float


@dataclass
class UsageWithGpu(Usage):
    """The same where NVML has measured it too. `peak_gpu_memory` is the most bytes on any one device."""

    peak_gpu_memory: int


class ReleaseInCommit(NamedTuple):
    """Only for speed: a request that a commit also release the booking and start a successor, if one is listed."""

    next_token: str
    usage: Usage


class SettleInCommit(NamedTuple):
    """Only for speed: a request that a commit also settle the job, which takes only the writing of `entry`, if any."""

    entry: BackendEntry | None = None


class Committed(NamedTuple):
    """The answer to a commit. `successor`, unless empty, is for the node to read, with `Membership.read_successor`."""

    settled: bool
    successor: Sequence[bytes]


def commit(
    store: Store,
    claim: Claim,
    ending: FinalState,
    outcome: Blob,
    continuations: Sequence[NewJob] = (),
    shortcut: SettleInCommit | None = None,
    handover: ReleaseInCommit | None = None,
) -> Committed | None:
    """End the attempt, or write nothing and return None. An entry whose key is in use is left out. Safe to repeat."""
    fields: dict[str, Any] = {
        "job": claim.job.id,
        "booking": claim.booking,
        "token": claim.token,
        "state": ending.state,
        "reason": ending.reason,
        "message": ending.message and masked_urls(ending.message[: 2 * MAX_MESSAGE])[:MAX_MESSAGE],
        "continued": 1 if ending.continued else None,
        "note": ending.note,
        "call": claim.job.call,
        "root_id": claim.job.root_id,
        "jobs": [job.fields() for job in continuations],
    }
    blobs = [outcome.to_bytes(), *(job.payload for job in continuations)]
    if shortcut:
        fields["settles"] = True
        if outcome.body in (b"", b"null") and "unencodable" not in outcome.head:
            fields["is_null"] = True
        if entry := shortcut.entry:
            fields["entry"] = {"expires": str(entry.expires)} if entry.expires else {}
            if len(outcome.body) >= STORED_ONCE_FROM and claim.job.sender_reads_entry and _entry_holds(entry, outcome):
                fields["entry"]["has_outcome"] = True
            if entry.db != store.address.db:
                fields["entry"] |= {"db": str(entry.db), "own_db": str(store.address.db)}
            blobs += [entry.key, entry.value]
    if handover:
        fields["next_token"], fields["usage"] = handover.next_token, vars(handover.usage)
    answer = store.run("jobs/commit", fields, blobs)
    return Committed(bool(answer[0]), answer[1:]) if answer else None


def _entry_holds(entry: BackendEntry, outcome: Blob) -> bool:
    """Say whether Celery's entry is JSON that has the very same result."""
    start = b'{"status": "SUCCESS", "result": '
    return outcome.head["content_type"] == JSON and entry.value.startswith(start + outcome.body + b",")


def is_current(store: Store, claim: Claim) -> bool:
    with store.redis() as client:
        token, booking, state = client.hmget(store.key("job", claim.job.id), "token", "booking", "state")
    return bool(token == claim.token.encode() or (state == b"placed" and booking == claim.booking.encode()))


def follow_up(store: Store, settled_job: str, job: NewJob) -> None:
    store.run("jobs/follow_up", {"after": settled_job, "jobs": [job.fields()]}, [job.payload])
