"""Jobs that differ only in id, name and arguments. What they share is checked and written out once."""

import socket
from collections.abc import Mapping, Sequence
from json.encoder import encode_basestring_ascii as quoted
from typing import Any

from celery.utils.saferepr import saferepr
from kombu.utils.json import JSONEncoder

from allotment.model.errors import InvalidInput
from allotment.model.payload import JSON, Blob
from allotment.model.records import COMMAND
from allotment.model.request import JobRequest, layer_of
from allotment.model.spec import Resolver, SenderOptions, TaskEntry
from allotment.store.submission import NewJob

MAX_REPR = 1024
_NO_CONTINUATIONS = dict.fromkeys(("callbacks", "errbacks", "chain", "chord"))
_to_json = JSONEncoder().encode


class LikeJobs:
    """Makes jobs like `request`. Without the task's `entry`, they are left for a node to resolve."""

    def __init__(self, request: JobRequest, entry: TaskEntry | None) -> None:
        self._request, self._resolved = request, entry is not None
        self._resolver = Resolver(SenderOptions(call=layer_of(request)), entry)
        self._origin = quoted(socket.gethostname())

    def job(self, job_id: str, name: str | None, args: Sequence[Any], kwargs: Mapping[str, Any]) -> NewJob:
        if task := self._request.task:
            payload = self._message(task, job_id, args, kwargs)
        else:
            payload = Blob({"command": self._request.command}).to_bytes()
        spec, options = self._resolver.spec(args, kwargs), self._resolver.options_text
        return NewJob(job_id, task or COMMAND, job_id, spec, options, payload, self._resolved, name)

    def _message(self, task: str, task_id: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bytes:
        """Write out a Blob in Celery's protocol 2. Encoding its head as a whole would take twice as long."""
        try:
            body = _to_json([args, kwargs, _NO_CONTINUATIONS])
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidInput(f"the arguments cannot be sent as JSON: {error}") from None
        show, own_id = _show_short if len(body) <= MAX_REPR else _show_long, quoted(task_id)
        return (
            f'{{"headers":{{"lang":"py","task":{quoted(task)},"id":{own_id},"root_id":{own_id},"retries":0,'
            f'"origin":{self._origin},"argsrepr":{show(tuple(args))},"kwargsrepr":{show(kwargs)}}},'
            f'"properties":{{"correlation_id":{own_id},"reply_to":""}},'
            f'"content_type":"{JSON}","content_encoding":"utf-8","from_client":true}}\n{body}'
        ).encode()


def _show_short(value: object) -> str:
    return quoted(repr(value)[:MAX_REPR])


def _show_long(value: object) -> str:
    return quoted(saferepr(value, MAX_REPR))
