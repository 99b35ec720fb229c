"""Turn requests made without the app into jobs."""

import socket
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from celery.utils.saferepr import saferepr
from kombu.utils import json

from allotment.model.config import ClusterConfig
from allotment.model.errors import InvalidInput, Unavailable
from allotment.model.payload import JSON, Blob
from allotment.model.records import COMMAND
from allotment.model.request import JobRequest
from allotment.model.spec import SenderOptions, TaskEntry, resolve
from allotment.model.validation import validated
from allotment.store import submission
from allotment.store.connection import Store

Request = JobRequest | Mapping[str, Any]
MAX_REPR = 1024


def submit_requests(store: Store, requests: Iterable[Request]) -> list[tuple[str, str]]:
    """Check every request, then store them all. Return each job's id and task id."""
    return submit_jobs(store, new_jobs(store, requests))


def submit_jobs(
    store: Store, jobs: Sequence[submission.NewJob], config: ClusterConfig | None = None
) -> list[tuple[str, str]]:
    return list(zip((job.id for job in jobs), submission.submit(store, jobs, config), strict=True))


def new_jobs(store: Store, requests: Iterable[Request], places: Sequence[str] = ()) -> list[submission.NewJob]:
    """Check every request and store nothing. `places` name them in errors."""
    unchecked = list(requests)
    places = places or [f"jobs[{index}]" if len(unchecked) > 1 else "" for index in range(len(unchecked))]
    checked = [validated(JobRequest, request, place) for request, place in zip(unchecked, places, strict=True)]
    job_ids = [request.id or str(uuid.uuid4()) for request in checked]
    try:
        entries = submission.registered_tasks(store, {request.task for request in checked if request.task})
    except Unavailable as error:
        raise Unavailable(str(error), tuple(job_ids)) from None
    jobs = []
    for job_id, request, place in zip(job_ids, checked, places, strict=True):
        try:
            jobs.append(new_job(job_id, request, entries.get(request.task) if request.task else TaskEntry()))
            submission.check_payload(store, jobs[-1])
        except InvalidInput as error:
            raise InvalidInput(f"{place}: {error}".removeprefix(": ")) from None
    return jobs


def new_job(job_id: str, request: JobRequest, entry: TaskEntry | None) -> submission.NewJob:
    options = SenderOptions(call=request.layer())
    payload = _task_message(job_id, request) if request.task else Blob({"command": request.command})
    return submission.NewJob(
        id=job_id,
        task=request.task or COMMAND,
        task_id=job_id,
        name=request.name,
        spec=resolve(options, entry, request.args, request.kwargs),
        options=options.to_json(),
        payload=payload.to_bytes(),
        resolved=entry is not None,
    )


def _task_message(task_id: str, request: JobRequest) -> Blob:
    """Build a message in Celery's protocol 2."""
    try:
        body = json.dumps([request.args, request.kwargs, dict.fromkeys(("callbacks", "errbacks", "chain", "chord"))])
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"the arguments cannot be sent as JSON: {error}") from None
    headers = {
        "lang": "py",
        "task": request.task,
        "id": task_id,
        "root_id": task_id,
        "retries": 0,
        "origin": socket.gethostname(),
        "argsrepr": saferepr(tuple(request.args), MAX_REPR),
        "kwargsrepr": saferepr(request.kwargs, MAX_REPR),
    }
    head = {
        "headers": headers,
        "properties": {"correlation_id": task_id, "reply_to": ""},
        "content_type": JSON,
        "content_encoding": "utf-8",
        "from_client": True,
    }
    return Blob(head, body.encode())
