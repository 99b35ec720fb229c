"""What a leader learns from Redis: a snapshot of the state, and then every event since, in order."""

import json
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from allotment.model.errors import AllotmentError
from allotment.model.records import Event, RateClocks, WaitingJob
from allotment.store import cluster, decoding, jobs
from allotment.store.connection import Store

EVENT_PAGE = 2000
# One script holds all of Redis up, for about 10 ms at this size.
SNAPSHOT_PAGE = 1000


class TermOver(AllotmentError):
    """This dispatcher's memory no longer counts: it was deposed, or it missed events."""


class Feed:
    """`last_event_at` is the time of the last event that was read."""

    def __init__(self, store: Store) -> None:
        self._position = 0
        self.last_event_at = 0.0
        self.store = store
        self._fetched: deque[tuple[bytes, dict[bytes, bytes]]] = deque()

    def snapshot(self) -> Iterator[Sequence[Event]]:
        """Yield the whole state, in pages. What changes meanwhile comes again from `read_events`."""
        store = self.store
        with store.redis() as client:
            self._position = int(client.get(store.key("event-count")) or 0)
        self._fetched.clear()
        yield [cluster.read_config(store), RateClocks(cluster.read_outlook(store).clocks)]
        for stored in cluster.read_nodes(store):
            yield [stored.node, *stored.bookings]
        after = "0"
        while after:
            page = json.loads(store.run("snapshot", {"after": after, "limit": SNAPSHOT_PAGE}))
            yield list(_of_page(page["kinds"], page["jobs"]))
            after = page["last"]

    def read_events(self, timeout: float) -> list[Event]:
        """Return about EVENT_PAGE events, or fewer if there are no more, waiting up to `timeout` for the first."""
        events = self._take(EVENT_PAGE)
        if len(events) < EVENT_PAGE:
            block = max(1, round(timeout * 1000)) if timeout > 0 and not events else None
            with self.store.redis() as client:
                streams = client.xread({self.store.key("events"): f"{self._position}-0"}, EVENT_PAGE, block)
            self._fetched.extend(streams[0][1] if streams else ())
            events += self._take(EVENT_PAGE - len(events))
        return events

    def _take(self, enough: int) -> list[Event]:
        """An entry of the stream may hold hundreds of events, and its id is the number of the last."""
        events: list[Event] = []
        while self._fetched and len(events) < enough:
            entry_id, fields = self._fetched.popleft()
            held = decoding.events(self._position + 1, fields)
            self._position += len(held)
            if int(entry_id.partition(b"-")[0]) != self._position:
                raise TermOver("it fell too far behind the events")
            events += held
            self.last_event_at = int(fields[b"at"]) / 1000
        return events


def _of_page(kinds: Sequence[decoding.Fields], entries: Sequence[Any]) -> Iterator[Event]:
    models = [decoding.waiting_job(kind | {"id": "", "version": "0", "ready_at": "0"}) for kind in kinds]
    times: dict[str, float] = {}
    for entry in entries:
        if isinstance(entry, dict):
            if jobs.awaits_dispatcher(entry):
                yield decoding.waiting_job(entry)
            if "preempted" in entry:
                yield decoding.preemption(entry)
            continue
        job_id, order, version, ready_at, expires_at, kind = entry
        like, number = models[kind], int(order)
        yield WaitingJob(
            job_id,
            like.task,
            like.spec,
            number,
            number if version == order else int(version),
            times.setdefault(ready_at, int(ready_at) / 1000),
            int(expires_at) / 1000 if expires_at else None,
            like.resolved,
            like.gang,
            like.owner,
        )
