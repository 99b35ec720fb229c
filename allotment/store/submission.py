"""Store new jobs, and read the task registry that gives them their options."""

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from allotment.model.config import ClusterConfig
from allotment.model.errors import InvalidInput, Unavailable
from allotment.model.quantities import format_size
from allotment.model.spec import TaskEntry
from allotment.store.connection import Store, milliseconds, without_none

# One script holds all of Redis up, so a bulk submit goes in batches.
BATCH_JOBS = 500
BATCH_BYTES = 8 * 1024**2
RESEND_DELAYS = (0.0, 0.2, 0.8)


@dataclass(frozen=True, slots=True)
class NewJob:
    """`context` is JSON from the job's `owner` to its node. With a `shared_payload`, its own `payload` is unused."""

    id: str
    task: str
    task_id: str
    spec: str
    options: str
    payload: bytes
    resolved: bool = True
    name: str | None = None
    not_before: float | None = None
    expires_at: float | None = None
    owner: str | None = None
    context: str | None = None
    shared_payload: str | None = None

    def fields(self) -> dict[str, Any]:
        return without_none(
            {
                "id": self.id,
                "task": self.task,
                "task_id": self.task_id,
                "name": self.name,
                "spec": self.spec,
                "options": self.options,
                "unresolved": None if self.resolved else 1,
                "not_before": milliseconds(self.not_before),
                "expires_at": milliseconds(self.expires_at),
                "owner": self.owner,
                "context": self.context,
                "shared_payload": self.shared_payload,
            }
        )


def registered_tasks(store: Store, names: Collection[str]) -> dict[str, TaskEntry]:
    if not names:
        return {}
    with store.redis() as client:
        entries = client.hmget(store.key("tasks"), list(names))
    return {name: TaskEntry.from_json(entry) for name, entry in zip(names, entries, strict=True) if entry}


def check_payload(store: Store, job: NewJob) -> None:
    if len(job.payload) > store.settings.max_payload:
        raise InvalidInput(
            f"the message for {job.task or 'a command'} is {format_size(len(job.payload))}, over max_payload of "
            f"{format_size(store.settings.max_payload)}; pass a reference to the data instead"
        )


def submit(store: Store, jobs: Sequence[NewJob], config: ClusterConfig | None = None) -> list[str]:
    """Store jobs and return the task id of each, which for an id that exists is the existing job's.

    A change of `config` is made in the same step, so that it places these jobs, and a refusal leaves it unmade.
    """
    for job in jobs:
        check_payload(store, job)
    task_ids: list[str] = []
    try:
        for batch in _batches(jobs):
            task_ids += _submit_batch(
                store, batch, None if task_ids else config, to_come=len(jobs) - len(task_ids) - len(batch)
            )
    except Unavailable as error:
        raise Unavailable(str(error), tuple(job.id for job in jobs)) from None
    return task_ids


def _batches(jobs: Sequence[NewJob]) -> Iterator[Sequence[NewJob]]:
    start = size = 0
    for end, job in enumerate(jobs, 1):
        size += len(job.payload)
        if end == len(jobs) or end - start == BATCH_JOBS or size >= BATCH_BYTES:
            yield jobs[start:end]
            start, size = end, 0


def _submit_batch(store: Store, jobs: Sequence[NewJob], config: ClusterConfig | None, to_come: int) -> list[str]:
    limit = store.settings.max_backlog
    fields = {
        "jobs": [job.fields() for job in jobs],
        "to_come": to_come,
        "max_backlog": limit,
        "config": config and config.to_fields(),
    }
    verdict, *details = _send_until_answered(store, fields, [job.payload for job in jobs])
    if verdict == b"backlog":
        raise Unavailable(f"{details[0]} jobs are waiting, and {len(jobs) + to_come} more pass max_backlog of {limit}")
    if verdict == b"memory":
        used, most = map(format_size, details)
        raise Unavailable(f"Redis uses {used} of its maxmemory of {most}, and submits stop at 80% so jobs can finish")
    return [task_id.decode() for task_id in details]


def _send_until_answered(store: Store, fields: dict[str, Any], payloads: Sequence[bytes]) -> Any:
    for delay in RESEND_DELAYS:
        try:
            return store.run("submit", fields, payloads)
        except Unavailable:
            time.sleep(delay)
    return store.run("submit", fields, payloads)
