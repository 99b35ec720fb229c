"""Turn what Redis returns into records.

Decoding raises any kind of error for a record that is not as it should be. Those functions here that take a Report, or
that serve listings, never do: they give what can be read, so that one bad record hurts only itself.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TypeVar

from pydantic_core import from_json

from allotment.model.config import ClusterConfig
from allotment.model.interning import intern
from allotment.model.measured import NEGLIGIBLE_MEMORY, MeasuredRun, checked_run, mean_cpu
from allotment.model.prerequisites import StoredPrerequisites
from allotment.model.quantities import MAX_AMOUNT, plain_amounts
from allotment.model.records import (
    ANY_TASK,
    Booking,
    BookingReleased,
    Event,
    GangMembership,
    JobEnded,
    JobState,
    Node,
    NodeChoice,
    NodeRemoved,
    NodeSpec,
    NodeState,
    Notice,
    Preemption,
    Rebooking,
    Succession,
    WaitingJob,
    subject_of,
)
from allotment.model.spec import JobSpec, canonical, parse_spec, spec_cache
from allotment.model.terms import read_sizing
from allotment.model.views import HistoryEntry, JobInfo
from allotment.store.invalid_records import (
    InvalidRecord,
    RecordKind,
    Report,
    check_booking,
    check_node,
    check_prerequisites,
    check_spec,
    due_time,
    problem_of,
)

T = TypeVar("T")
Fields = dict[str, str]

_STATES = frozenset(JobState)
_UNKNOWN_TASK = "(unknown)"
_NO_SPEC = canonical({"needs": {}, "max_attempts": 1})


def fields_of(raw: Mapping[bytes, bytes] | Sequence[Any]) -> Fields:
    """Read a hash, given as a mapping or as Lua's flat list."""
    if isinstance(raw, list):
        # Nearly always all of it is text, and the leader reads two of these for every job.
        try:
            words = map(bytes.decode, raw)
            return dict(zip(words, words, strict=True))
        except (TypeError, UnicodeDecodeError):
            pass
    pairs = raw.items() if isinstance(raw, Mapping) else zip(raw[::2], raw[1::2], strict=True)
    return {
        name.decode("utf-8", "replace"): value.decode("utf-8", "replace") if isinstance(value, bytes) else str(value)
        for name, value in pairs
    }


def job_fields(job_id: str, raw: Mapping[bytes, bytes] | Sequence[Any]) -> Fields:
    """Read a job's hash. Whatever else is wrong with it, it has the ids, a task and a state."""
    fields = {"id": job_id, "task_id": job_id, "task": _UNKNOWN_TASK} | fields_of(raw)
    return fields if fields.get("state") in _STATES else fields | {"state": JobState.WAITING.value}


def readable(decode: Callable[[Fields], T], records: Iterable[Fields]) -> Iterator[tuple[Fields, T]]:
    """Yield each record that decodes, with what it decodes to."""
    for fields in records:
        try:
            decoded = decode(fields)
        except Exception:
            continue
        yield fields, decoded


def problem_with(fields: Fields) -> str | None:
    """Say why the dispatcher cannot take a job's record, if it cannot."""
    try:
        waiting_job(fields)
    except Exception as error:
        return problem_of(error)
    return None


def bare_job(fields: Fields) -> Fields:
    """Return as much of a job's record as it takes to show that the job failed, and to settle it."""
    job_id = fields.get("id", "")
    kept = {name: fields[name] for name in ("task_id", "task", "state", "reason", "message") if name in fields}
    return {"id": job_id, "task_id": job_id, "task": _UNKNOWN_TASK, "spec": _NO_SPEC, "options": "{}"} | kept


@spec_cache
def job_spec(text: str, last_node: str | None = None) -> JobSpec:
    return check_spec(parse_spec(text, last_node))


def _moment(milliseconds: str | int | None) -> datetime | None:
    return None if milliseconds is None else datetime.fromtimestamp(int(milliseconds) / 1000, UTC)


def waiting_job(fields: Fields) -> WaitingJob:
    version = int(fields["version"])
    job = WaitingJob(
        id=fields["id"],
        task=intern(fields["task"]),
        spec=job_spec(fields["spec"], fields.get("last_node")),
        order=int(fields.get("order", version)),
        version=version,
        ready_at=due_time(fields["ready_at"]),
        expires_at=int(fields["expires_at"]) / 1000 if "expires_at" in fields else None,
        resolved="unresolved" not in fields,
        gang=GangMembership(fields["gang"], int(fields.get("quorum", 0))) if "gang" in fields else None,
        owner=intern(fields["owner"]) if "owner" in fields else None,
        after=check_prerequisites(StoredPrerequisites.of_record(fields)),
        least_memory=min(int(fields.get("least_memory", 0)), MAX_AMOUNT),
    )
    return job.after_preemption() if "was_preempted" in fields else job


def ending(fields: Fields) -> JobEnded:
    """Read an `ended` event, or the record of a finished job."""
    return JobEnded(
        id=fields["id"],
        state=JobState(fields["state"]),
        reason=fields.get("reason", ""),
        task=fields.get("task", ANY_TASK),
        runtime=(int(fields["ended_at"]) - int(fields["started_at"])) / 1000 if "started_at" in fields else None,
        task_id=fields.get("task_id"),
        continued="continued" in fields,
        owner=fields.get("owner"),
        note=fields.get("note"),
    )


def measured_run(fields: Fields) -> MeasuredRun | None:
    """Read the `run` of an event, as describe_run writes it. One that cannot be read teaches nothing."""
    try:
        task, program, size, memory, cpu_seconds, seconds, complete = from_json(fields["run"])
        memory, cpu = memory if memory >= NEGLIGIBLE_MEMORY else 0, mean_cpu(cpu_seconds, seconds)
        subject = subject_of(task, program)
        return MeasuredRun(subject, *checked_run(size, memory, cpu, seconds, complete)) if subject else None
    except (ArithmeticError, KeyError, TypeError, ValueError):
        return None


def node_or_idle(name: str, fields: Fields, report: Report) -> Node:
    try:
        if (found := node(fields)).spec.name != name:
            raise ValueError(f"it has the name {found.spec.name!r:.80}")
    except Exception as error:
        report(InvalidRecord(RecordKind.NODE, name, problem := problem_of(error)))
        return idle_node(name, problem, "lost" in fields)
    return found


def idle_node(name: str, problem: str, lost: bool) -> Node:
    """What stands for a node whose record cannot be handled. It takes no jobs."""
    return Node(NodeSpec(name, {}, 0), 0, NodeState.LOST if lost else NodeState.UNHEALTHY, pressure=problem)


def node(fields: Fields) -> Node:
    if "lost" in fields:
        state = NodeState.LOST
    elif "stopping" in fields:
        state = NodeState.DRAINING
    elif "cordon" in fields:
        state = NodeState(fields["cordon"])
    else:
        state = NodeState.UNHEALTHY if "stalled" in fields or "pressure" in fields else NodeState.READY
    spec = check_node(NodeSpec.from_json(fields["spec"]))
    return Node(spec, int(fields["version"]), state, "stalled" in fields, fields.get("pressure", ""))


def booking(booking_id: str, node_name: str, fields: Mapping[str, Any]) -> Booking:
    return check_booking(
        Booking.from_terms(booking_id, node_name, fields["job"], fields["terms"], fields.get("sizing"))
    )


def preemption(job: Fields) -> Preemption:
    return Preemption(booking(job["booking"], job["node"], job | {"job": job["id"]}), job["preempted"])


def choice(fields: Fields) -> NodeChoice:
    try:
        stored = NodeChoice(*json.loads(fields.get("choice", "[]")))
    except (TypeError, ValueError):
        return NodeChoice()
    return stored if all(isinstance(part, str | None) for part in stored) else NodeChoice()


def config(fields: Fields, report: Report) -> ClusterConfig:
    """A group, tenant, limit or setting that cannot be read is left out."""
    with suppress(Exception):
        return ClusterConfig.from_fields(fields)
    kept = {}
    for name, text in fields.items():
        try:
            ClusterConfig.from_fields({name: text})
            kept[name] = text
        except Exception as error:
            report(InvalidRecord(RecordKind.CONFIG, name, problem_of(error)))
    return ClusterConfig.from_fields(kept)


def events(last: int, fields: Fields, report: Report) -> tuple[int, Sequence[Event]]:
    """Read the entry `last` of the stream, and say how many events it stands for. Bad records are left out."""
    try:
        if fields["kind"] != "arrived":
            return 1, [_event(last, fields, report)]
        ids = json.loads(fields["ids"])
        task, spec, ready_at = intern(fields["task"]), job_spec(fields["spec"], None), due_time(fields["ready_at"])
        expires_at = int(fields["expires_at"]) / 1000 if "expires_at" in fields else None
        numbered = enumerate(ids, last - len(ids) + 1)
        return len(ids), [WaitingJob(each, task, spec, n, n, ready_at, expires_at) for n, each in numbered]
    except Exception as error:
        for record in (invalid := _records_of(last, fields, problem_of(error))):
            report(record)
        return len(invalid), []


def _records_of(number: int, event: Fields, problem: str) -> list[InvalidRecord]:
    """Name what an event that cannot be read is about, if it says so and nothing else is lost with it."""
    with suppress(KeyError, TypeError, ValueError):
        if event["kind"] in ("booked", "rebooked"):
            return [InvalidRecord(RecordKind.BOOKING, event["id"], problem, event["node"])]
        if event["kind"] in ("waiting", "arrived"):
            ids = json.loads(event["ids"]) if "ids" in event else [event["id"]]
            return [InvalidRecord(RecordKind.JOB, str(job_id), problem) for job_id in ids]
    return [InvalidRecord(RecordKind.EVENT, str(number), problem)]


def _event(number: int, fields: Fields, report: Report) -> Event:
    fields["version"] = str(number)
    match fields["kind"]:
        case "waiting":
            return waiting_job(fields)
        case "ended":
            return ending(fields)
        case "booked":
            return booking(fields["id"], fields["node"], fields)
        case "released":
            return BookingReleased(fields["id"], measured_run(fields))
        case "rebooked":
            return Rebooking(booking(fields["id"], fields["node"], fields), number)
        case "succession":
            # Its terms are those of the booking before it, or the leader's own.
            passed_on = Booking.from_terms(
                fields["id"], fields["node"], fields["job"], fields["terms"], fields.get("sizing")
            )
            return Succession(fields["previous"], passed_on, measured_run(fields))
        case "node":
            name = str(json.loads(fields["spec"])["name"]).encode(errors="backslashreplace").decode()
            return node_or_idle(name, fields, report)
        case "node-removed":
            return NodeRemoved(fields["name"])
        case "notice":
            return Notice(fields["topic"], fields["id"], fields)
        case "config":
            return config(json.loads(fields["fields"]) or {}, report)
    raise ValueError(f"there is no kind of event {fields['kind']!r:.80}")


def job_info(fields: Fields) -> JobInfo:
    """Of a record that cannot be read whole, show each field that can be."""
    try:
        return _job_info(fields)
    except Exception as error:
        kept = {"message": problem_of(error), "submitted_at": "0"} | bare_job(fields)
    for name, value in fields.items():
        with suppress(Exception):
            _job_info(kept | {name: value})
            kept[name] = value
    return _job_info(kept)


def whole_terms(job: Fields) -> str:
    """The terms of a finished job may have been cut down to its devices."""
    return canonical({"needs": job_spec(job["spec"]).needs} | json.loads(job.get("terms", "{}")))


def _job_info(fields: Fields) -> JobInfo:
    spec, terms = job_spec(fields["spec"]), json.loads(whole_terms(fields))
    return JobInfo.model_validate(
        {
            **{name: fields.get(name) for name in JobInfo.model_fields},
            **{name: _moment(fields.get(name)) for name in ("submitted_at", "started_at", "ended_at")},
            "task": fields["task"] or None,
            "group": choice(fields).group,
            "controller": terms.get("controller"),
            "gpus": terms.get("gpus", []),
            "attempt": fields.get("attempt", 0),
            "needs": plain_amounts({**terms["needs"], **read_sizing(fields.get("sizing", "{}"))[0]}),
            "input_size": spec.input_size,
            "memory_limit": spec.memory_limit,
            "priority": spec.priority,
            "tenant": spec.tenant,
            "max_attempts": spec.max_attempts,
        }
    )


def history(job_id: str, submitted_at: bytes, steps: Iterable[bytes]) -> Iterator[HistoryEntry]:
    """A step that cannot be read is left out."""
    for step in (b'{"event":"submitted","at":%b}' % submitted_at, *steps):
        try:
            entry = json.loads(step)
            yield HistoryEntry.model_validate(entry | {"job": job_id, "at": _moment(entry["at"])})
        except (ArithmeticError, LookupError, OSError, TypeError, ValueError):
            continue
