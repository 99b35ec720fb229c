"""A template for jobs that differ only in id, name and arguments. What they share is serialized once."""

import socket
from collections.abc import Mapping, Sequence
from typing import Any

from allotment.broker_config.routes import Route, TaskRoutes, implied_options
from allotment.client.submitting.tracing import trace_headers
from allotment.model.environment import CommandLine
from allotment.model.errors import InvalidInput
from allotment.model.inheritance import from_running_job
from allotment.model.payload import READS_ENTRY, Blob, encode
from allotment.model.records import COMMAND
from allotment.model.request import JobRequest, layer_of
from allotment.model.spec import Resolver, SenderOptions, TaskEntry
from allotment.store.jobs.new_job import NewJob

_NO_ROUTE = Route()


class JobTemplate:
    """A factory of jobs with one request's options. A node resolves those that `entry` does not suffice for."""

    def __init__(
        self, request: JobRequest, entry: TaskEntry | None, traced: bool = True, routes: TaskRoutes | None = None
    ) -> None:
        self._request, self._entry, self._routes = request, entry, routes
        self._call = layer_of(request)
        if inherited := from_running_job():
            self._call["inherited"] = inherited
        trace = {"trace": headers} if traced and (headers := trace_headers()) else {}
        self._head = {"from_client": True, "origin": socket.gethostname(), READS_ENTRY: 1, **trace}
        self._shared: dict[Route, tuple[Resolver, bytes]] = {}

    def job(self, job_id: str, name: str | None, args: Sequence[Any], kwargs: Mapping[str, Any]) -> NewJob:
        task = self._request.task
        route = self._routes.route(task, args, kwargs) if self._routes and task else _NO_ROUTE
        resolver, head = self._shared.get(route) or self._share(route)
        payload = head + self._body(args, kwargs) if task else self._command()
        spec, options = resolver.spec(args, kwargs), resolver.options_text
        return NewJob(job_id, task or COMMAND, job_id, spec, options, payload, resolver.is_final, name)

    def _share(self, route: Route) -> tuple[Resolver, bytes]:
        implied = implied_options(self._routes.app, *route) if self._routes else {}
        resolver = Resolver(SenderOptions(implied, self._call), self._entry)
        head = self._head | ({"routing_key": route.queues[0]} if route.queues else {})
        self._shared[route] = resolver, Blob(head).to_bytes()
        return self._shared[route]

    def _command(self) -> bytes:
        request = self._request
        line = CommandLine.model_construct(argv=request.command or [], env=request.env, cwd=request.cwd)
        return Blob({"command": line.to_stored()}).to_bytes()

    def _body(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bytes:
        """The body is that of Celery's protocol 2. The node makes the headers, as it has all that they would say."""
        try:
            return encode([args, kwargs, {}]).encode()
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidInput(f"the arguments cannot be sent as JSON: {error}") from None
