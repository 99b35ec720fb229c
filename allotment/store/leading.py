"""What a dispatcher does in Redis. Every write carries its term, and is refused once that term is over."""

import math
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from allotment.model.config import Policy
from allotment.model.errors import AllotmentError
from allotment.model.outlook import Outlook
from allotment.model.records import Booking, Event, Expiry, Placement, Preemption, RateClocks, WaitingJob
from allotment.model.spec import canonical
from allotment.store import cluster, decoding, jobs
from allotment.store.connection import Store, milliseconds, without_none

EVENT_PAGE = 2000
SWEEP_BATCH = 200


class TermOver(AllotmentError):
    """This dispatcher's memory no longer counts: it was deposed, or it missed events."""


@dataclass(frozen=True, slots=True)
class Invitation:
    """What a Celery message tells a node: that it may try to claim the attempt on this booking."""

    booking: Booking
    task: str


@dataclass(frozen=True, slots=True)
class Lineup:
    """Lists of successors by name. A job that arrives above `precedence`, or at it for another tenant, voids them."""

    lists: Mapping[str, Sequence[WaitingJob]]
    expires_at: float
    precedence: int
    tenant: str


class Candidate:
    """One dispatcher's standing bid for the lease."""

    def __init__(self, store: Store, name: str, lease: float, policy: Policy) -> None:
        self._store = store
        self._lease = lease
        self._holder = uuid.uuid4().hex
        self._bid = {"holder": self._holder, "name": name, "lease": milliseconds(lease), "policy": policy}

    def try_to_lead(self) -> "Term | float":
        """Return a new term, or the seconds left of another leader's lease."""
        number, milliseconds_value = self._store.run("lead", self._bid)
        if number is None:
            return float(milliseconds_value / 1000)
        return Term(self._store, number.decode(), self._lease, milliseconds_value / 1000)

    def wait_for_vacancy(self, timeout: float) -> None:
        self._store.wait_for_inbox("standbys", timeout)

    def resign(self) -> None:
        self._store.run("resign", {"holder": self._holder})


class Term:
    def __init__(self, store: Store, number: str, lease: float, began_at: float) -> None:
        self.number = number
        self.began_at = began_at
        self.last_event_at = 0.0
        self.renewed_at = time.monotonic()
        self.store = store
        self._lease = lease
        self._position = 0

    def renew(self) -> float:
        """Renew the lease, declare silent nodes lost, and return Redis's time."""
        sent_at = time.monotonic()
        now = self.run("renew", lease=milliseconds(self._lease), position=self._position)
        self.renewed_at = sent_at
        return float(now / 1000)

    def snapshot(self) -> Iterator[Sequence[Event]]:
        """Yield the whole state, in pages. What changes meanwhile comes again from `read_events`."""
        store = self.store
        with store.redis() as client:
            self._position = int(client.get(store.key("event-count")) or 0)
        yield [cluster.read_config(store), RateClocks(cluster.read_outlook(store).clocks)]
        for stored in cluster.read_nodes(store):
            yield [stored.node, *stored.bookings]
        after = "-inf"
        while True:
            with store.redis() as client:
                page = client.zrangebyscore(store.key("active"), after, "+inf", 0, EVENT_PAGE, withscores=True)
            if not page:
                return
            records = jobs.read_many(store, [job_id for job_id, _ in page])
            yield [decoding.waiting_job(fields) for fields in records if jobs.awaits_dispatcher(fields)]
            yield [decoding.preemption(fields) for fields in records if "preempted" in fields]
            after = f"({page[-1][1]:.0f}"

    def unclaimed(self) -> list[Invitation]:
        """Return the invitations that an earlier leader may have committed and never sent."""
        bookings = [booking for node in cluster.read_nodes(self.store) for booking in node.unclaimed]
        records = jobs.read_many(self.store, [booking.job.encode() for booking in bookings])
        tasks = {fields["id"]: fields["task"] for fields in records}
        return [Invitation(b, tasks[b.job]) for b in bookings if b.job in tasks]

    def read_events(self, timeout: float) -> list[Event]:
        """Return up to EVENT_PAGE events, waiting for the first. `timeout` must be below the redis_timeout."""
        block = max(1, round(timeout * 1000)) if timeout > 0 else None
        with self.store.redis() as client:
            streams = client.xread({self.store.key("events"): f"{self._position}-0"}, EVENT_PAGE, block)
        events = []
        for entry_id, fields in streams[0][1] if streams else ():
            self._position += 1
            if int(entry_id.partition(b"-")[0]) != self._position:
                raise TermOver("it fell too far behind the events")
            events.append(decoding.event(self._position, fields))
            self.last_event_at = int(fields[b"at"]) / 1000
        return events

    def commit(
        self,
        placements: Sequence[Placement],
        expiries: Sequence[Expiry],
        preemptions: Sequence[Preemption] = (),
        clocks: Mapping[str, float] | None = None,
        outlook: Outlook | None = None,
        heirs: Sequence[str | None] = (),
        lineup: Lineup | None = None,
    ) -> list[bool]:
        """Commit one cycle, and say which placements held. `heirs` names the list of successors for each."""
        accepted = self.run(
            "commit_plan",
            preemptions=[{"job": p.booking.job, "booking": p.booking.id, "by": p.by} for p in preemptions],
            clocks={name: math.ceil(time * 1000) for name, time in (clocks or {}).items()},
            outlook=outlook and outlook.to_json(),
            placements=[_placement_fields(*each) for each in zip_longest(placements, heirs)],
            lineup=lineup and _lineup_fields(lineup, self._position),
            expiries=[
                {"job": e.job.id, "version": e.job.version, "state": e.state, "reason": e.reason, "message": e.message}
                for e in expiries
            ],
        )
        return [bool(held) for held in accepted]

    def look_into(self, overdue: Sequence[Booking]) -> tuple[list[Booking], list[Invitation]]:
        """Return the bookings that are still unclaimed, and the invitations to send again."""
        verdicts = self.run("overdue", bookings=[{"id": booking.id, "node": booking.node} for booking in overdue])
        judged = list(zip(overdue, verdicts, strict=True))
        return (
            [booking for booking, (verdict, _) in judged if verdict != b"done"],
            [Invitation(b, task.decode()) for b, (verdict, task) in judged if verdict == b"resend"],
        )

    def sweep(self, retention: float) -> bool:
        """Delete a batch of old records, and say whether more may be due."""
        return bool(self.run("sweep", retention=milliseconds(retention), limit=SWEEP_BATCH) == SWEEP_BATCH)

    def run(self, script: str, blobs: Sequence[bytes] = (), /, **fields: Any) -> Any:
        """Run a script that returns nothing if, and only if, the term is over."""
        result = self.store.run(script, {"term": self.number, **fields}, blobs)
        if result is None:
            raise TermOver("its lease ran out")
        return result


def _lineup_fields(lineup: Lineup, seen: int) -> dict[str, Any]:
    return {
        "lists": {name: [f"{job.version}:{job.id}" for job in listed] for name, listed in lineup.lists.items()},
        "seen": seen,
        "expires_at": str(milliseconds(max(lineup.expires_at, 0))),
        "precedence": lineup.precedence,
        "tenant": lineup.tenant,
    }


def _placement_fields(placement: Placement, heirs: str | None) -> dict[str, Any]:
    booking = placement.booking
    return without_none(
        {
            "job": booking.job,
            "version": placement.job.version,
            "node": booking.node,
            "node_version": placement.node_version,
            "booking": booking.id,
            "terms": booking.terms,
            "choice": canonical(placement.choice),
            "has_key": bool(booking.holds) or None,
            "gang": booking.gang,
            "heirs": heirs,
        }
    )
