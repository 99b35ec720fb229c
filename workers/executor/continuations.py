"""The messages that continue a job: its links, the rest of its chain, its replacement and its retry."""

from dataclasses import replace
from typing import Any

from allotment.broker_config.bindings import DELAY_EXCHANGE
from allotment.celery_glue.declarations import over_headers
from allotment.celery_glue.installed_app import InstalledApp
from allotment.celery_glue.internals.backends import guarding_canvas_writes
from allotment.celery_glue.internals.tracer import Action
from allotment.celery_glue.messages import OutgoingMessage
from allotment.model.inheritance import after_end_of
from allotment.model.options import Layer, merge
from allotment.model.payload import READS_ENTRY, Blob
from allotment.store.jobs.new_job import NewJob
from allotment.workers.executor import outcomes
from allotment.workers.executor.committer import Committer
from allotment.workers.executor.outages import retry_through_outages


class Continuations:
    """The messages that are held back until the commit. `unadopted` go to ordinary queues, and `jobs` are stored."""

    def __init__(self, installed: InstalledApp, committer: Committer) -> None:
        self.jobs: list[NewJob] = []
        self.unadopted: list[dict[str, Any]] = []
        self._installed = installed
        self._committer = committer
        self._start = committer.start
        self._job = committer.start.claim.job
        self._collecting = False

    def collect(self, send: Action) -> object:
        """Hold back all that `send` sends."""
        if self._collecting:
            return send()
        self._collecting = True
        try:
            # Sending a group or a chord uses the result backend, whose outage must not fail a body that is done.
            with guarding_canvas_writes(self._installed.app.backend, retry_through_outages):
                return send()
        finally:
            self._collecting = False

    def intercept(self, message: OutgoingMessage, call: Layer) -> bool:
        """Take the message if it continues the job. What else the body sends leaves at once."""
        is_retry = not self._collecting and (message.task, message.task_id) == (self._job.task, self._job.task_id)
        if self._committer.committed or not (self._collecting or is_retry):
            return False
        call = after_end_of(self._job.id, call)
        if is_retry:
            copies, ordinary = self._split_retry(message)
            call = over_headers(call, self._new_headers(message))
            call = merge([self._job.options.call, {"scheduling": {"id": None}}, call])
        else:
            copies, ordinary = self._installed.split(message)
        self.unadopted += map(outcomes.pack_unadopted, ordinary)
        for job in self._installed.new_jobs(copies, call, look_up=False) if copies else ():
            self.jobs.append(self._from_same_sender(job))
        return True

    def _from_same_sender(self, job: NewJob) -> NewJob:
        """Whoever sent this job reads the result of the one that continues it."""
        head: dict[str, Any] = {} if self._job.sender_reads_entry else {READS_ENTRY: 0}
        if self._start.from_client and job.task_id == self._job.task_id:
            head["from_client"] = True
        if not head:
            return job
        payload = Blob.from_bytes(job.payload)
        return replace(job, payload=Blob(payload.head | head, payload.body).to_bytes())

    def _new_headers(self, retry: OutgoingMessage) -> dict[str, Any]:
        """A retry repeats the job's headers, which must not now outrank the options of its call."""
        earlier = self._start.request or {}
        return {name: value for name, value in retry.options["headers"].items() if value != earlier.get(name)}

    def keep_only_retry(self) -> None:
        self.jobs = [job for job in self.jobs if (job.task, job.task_id) == (self._job.task, self._job.task_id)]
        self.unadopted = []

    def _split_retry(self, retry: OutgoingMessage) -> tuple[list[OutgoingMessage], list[OutgoingMessage]]:
        """A retry stays a job unless it names another queue, which ordinary workers serve. A Client's always does."""
        assert self._start.request is not None
        exchange, key = (self._start.request["delivery_info"][name] for name in ("exchange", "routing_key"))
        if retry.exchange == DELAY_EXCHANGE and "redelivered" in retry.options:
            # It took its options from the delivery, and Celery then gave it the key of the task's usual queue.
            retry = retry.sent_to(exchange, key)
        keeps_route = retry.route == (exchange, key) or (not exchange and key in retry.queues)
        copies, ordinary = self._installed.split(retry)
        if keeps_route and (self._start.from_client or not copies):
            return [retry.copy_for(*self._job.options.fallback.get("scheduling", {}).get("groups") or ())], []
        return ([retry.copy_for(*retry.queues)], []) if self._start.from_client else (copies, ordinary)
