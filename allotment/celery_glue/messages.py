"""A Celery message on its way out, and the blob that it is stored as."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, Self

from celery.utils.nodenames import WORKER_DIRECT_QUEUE_FORMAT
from kombu import compression, serialization
from kombu.utils.encoding import ensure_bytes

from allotment.broker_config.bindings import Destination, bindings_of
from allotment.celery_glue import option_checks
from allotment.celery_glue.internals.interfaces import App
from allotment.celery_glue.option_checks import RESERVED_NAMES, checked
from allotment.model.payload import READS_ENTRY, Blob

_WORKER_DIRECT_SUFFIX = WORKER_DIRECT_QUEUE_FORMAT.format(hostname="")
# Arguments of kombu's Producer.publish that are not properties of the message.
_NOT_PROPERTIES = frozenset(
    {"exchange", "routing_key", "serializer", "compression", "headers", "declare", "retry", "retry_policy"}
    | {"timeout", "confirm_timeout", "mandatory", "immediate", "expiration", "content_type", "content_encoding"}
)


class OutgoingMessage:
    """The arguments that Celery gave to Producer.publish, in either message protocol.

    `queues` are those that the broker would give it to, and `route` is the exchange and key that a task would see.
    """

    def __init__(self, app: App, body: Any, options: Mapping[str, Any]) -> None:
        self.app = app
        self.body = body
        self.options = options
        # The first protocol has in its body what the second has in its headers.
        self._about = body if isinstance(body, dict) else options["headers"]
        self.task, self.task_id = str(self._about["task"]), str(self._about["id"])
        self.exchange = _exchange_of(options)
        destination = _destination(app, self.exchange, options)
        self.queues, self.route = destination.queues, destination[1:]
        self.group = self._about.get("group") or self._about.get("taskset")

    def copy_for(self, *queues: str) -> Self:
        """Return it as it would be in one of these queues, past any of the broker's delay."""
        if queues == self.queues and self.exchange == self.route[0]:
            return self
        delivered = copy.copy(self)
        delivered.queues, (delivered.exchange, key) = queues, self.route
        delivered.options = {**self.options, "exchange": delivered.exchange, "routing_key": key}
        return delivered

    def sent_to(self, exchange: str, key: str, declare: Sequence[Any] = ()) -> Self:
        options = {**self.options, "exchange": exchange, "routing_key": key, "declare": list(declare)}
        return type(self)(self.app, self.body, options)

    def only_to(self, queue: str) -> Self:
        """Address it to one of its queues by name, so that the broker gives it to no other."""
        declared = [each for each in self.options.get("declare") or () if each.name == queue]
        return self.sent_to("", queue, declared or [self.app.amqp.queues[queue]])

    def check_identity(self) -> None:
        """Refuse a task's name or an id under which no job could be stored."""
        task, task_id = self._about["task"], self._about["id"]
        if task and task_id and task not in RESERVED_NAMES and option_checks.are_plain_labels((task, task_id)):
            return
        checked("task", option_checks.task_name, task)
        checked("task_id", option_checks.label, task_id)

    @property
    def arguments(self) -> tuple[Sequence[Any], Mapping[str, Any]]:
        if self._about is self.body:
            return self.body["args"], self.body["kwargs"]
        return self.body[0], self.body[1]

    @property
    def shadow(self) -> str | None:
        """Celery's name for this call in logs and monitors, which becomes its job's name."""
        return str(shadow) if (shadow := self._about.get("shadow")) else None

    @property
    def not_before(self) -> float | None:
        return self._time_of("eta", option_checks.eta)

    @property
    def expires_at(self) -> float | None:
        return self._time_of("expires", option_checks.expiry)

    def _time_of(self, field: str, read: Callable[..., float | None]) -> float | None:
        if (moment := self._about.get(field)) is None:
            return None
        timestamp: float | None = checked(field, partial(read, timezone=self.app.timezone), moment)
        return timestamp

    def check(self) -> None:
        """Refuse other names, ids and limits that Redis, a node or its log could not take."""
        if option_checks.is_plain_message(self._about, self.options):
            return
        option_checks.check_headers(self._about)
        for name in option_checks.LABEL_PROPERTIES:
            if value := self.options.get(name):
                checked(name if self.exchange or name != "routing_key" else "queue", option_checks.label, value)

    def encode(self) -> Blob:
        """Serialize and compress as the broker's producer would have."""
        headers = dict(self.options["headers"])
        content_type, content_encoding, body = serialization.dumps(self.body, self.options["serializer"])
        if self.options["compression"]:
            body, headers["compression"] = compression.compress(body, self.options["compression"])
        properties = {name: value for name, value in self.options.items() if name not in _NOT_PROPERTIES}
        properties["priority"] = properties.get("priority", 0)
        if (expiration := self.options.get("expiration")) is not None:
            properties["expiration"] = str(
                checked("expiration", lambda seconds: int(float(seconds) * 1000), expiration)
            )
        head = {
            "headers": headers,
            "properties": properties,
            "content_type": content_type,
            "content_encoding": content_encoding,
            "exchange": self.exchange,
            "routing_key": self.options["routing_key"],
            READS_ENTRY: 1,
        }
        if self.exchange and self.queues:
            head["queue"] = self.queues[0]
        return Blob(head, ensure_bytes(body))


def stored_queue(app: App, payload: Blob) -> str | None:
    """Name the queue that a stored message was sent to. A job from a Client was sent to none."""
    head = payload.head
    if "routing_key" not in head or head.get("from_client"):
        return None
    return head.get("queue") or next(iter(_destination(app, _exchange_of(head), head).queues), None)


def publish_stored(producer: Any, message: Blob, **options: Any) -> None:
    """Publish what `OutgoingMessage.encode` made. `options` are those of Producer.publish, and outrank its own."""
    head, properties = message.head, dict(message.head["properties"])
    if "expiration" in properties:
        properties["expiration"] = int(properties["expiration"]) / 1000
    own = {name: head[name] for name in ("headers", "content_type", "content_encoding", "exchange", "routing_key")}
    producer.publish(message.body, **own | properties | options)


def _exchange_of(options: Mapping[str, Any]) -> str:
    return str(getattr(options["exchange"], "name", options["exchange"]) or "")


@lru_cache(maxsize=1024)
def _queue_named(name: str) -> Destination:
    return Destination((name,) if name and not name.endswith(_WORKER_DIRECT_SUFFIX) else (), "", name)


def _destination(app: App, exchange: str, options: Mapping[str, Any]) -> Destination:
    """A message to one worker has no queue that could be adopted."""
    key = str(options["routing_key"] or "")
    if not exchange:
        return _queue_named(key)
    found = bindings_of(app).destination(exchange, key, options.get("headers") or {}, options.get("declare") or ())
    to_worker = found.queues and found.queues[-1].endswith(_WORKER_DIRECT_SUFFIX)
    return found._replace(queues=()) if to_worker else found
