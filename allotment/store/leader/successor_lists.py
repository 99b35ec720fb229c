"""The lists of successors, as the leader hands them to nodes/lib/successors.lua."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from allotment.model.records import Booking, WaitingJob
from allotment.model.spec import JobSpec
from allotment.store.connection import milliseconds, without_none

MAX_CACHED = 1024
_LAST_KEPT = '"placed_at":'


class Heirs(NamedTuple):
    """The list whose jobs may inherit a booking. With `room`, its node's usable amounts, they may differ from it."""

    name: str
    room: str | None = None


@dataclass(frozen=True, slots=True)
class SuccessorLists:
    """The jobs that nodes may start next with no trip through the dispatcher, as lists by name.

    A job voids them by arriving above `precedence`, at it for another `tenant`, or with an option not in `options`.
    Lists with no `tenant` last only for a turn. The jobs of those in `own_terms` bring their own bookings.

    `precedents` pair a list's name with a job, like which a continuation may be booked if no other job waits.
    """

    lists: Mapping[str, Sequence[WaitingJob]]
    expires_at: float
    precedence: int
    tenant: str | None
    options: Collection[str]
    estimate_of: Callable[[WaitingJob], float | None]
    own_terms: Collection[str] = ()
    precedents: Sequence[tuple[str, WaitingJob]] = ()

    def fields(self, seen: int) -> dict[str, Any]:
        shared = {
            "seen": str(seen),
            "precedence": str(self.precedence),
            "tenant": self.tenant,
            "options": f" {' '.join(self.options)} ",
        }
        return {
            "lists": {name: list(self._entries(jobs, name in self.own_terms)) for name, jobs in self.lists.items()},
            "precedents": [(name, job.id, *self._entries([job], True)) for name, job in self.precedents],
            "expires_at": str(milliseconds(max(self.expires_at, 0))),
            "shared": without_none(shared),
        }

    def _entries(self, jobs: Iterable[WaitingJob], own_terms: bool) -> Iterator[str]:
        alike: dict[tuple[int, str], str] = {}
        for job in jobs:
            if (shared := alike.get(kind := (id(job.spec), job.task))) is None:
                booked = _terms_and_sizing(job) if own_terms else "\t"
                shared = alike[kind] = f"{self.estimate_of(job) or 'null'}\t{booked}"
            yield f"{job.version}\t{shared}\t{job.id}"


_booked: dict[tuple[int, tuple[str, ...]], tuple[JobSpec, str]] = {}


def _terms_and_sizing(job: WaitingJob) -> str:
    """Like jobs share one spec, which the cache keeps so that no other can get its id."""
    if (known := _booked.get(alike := (id(job.spec), job.trial))) is None:
        if len(_booked) >= MAX_CACHED:
            _booked.clear()
        booking = Booking.of(job, "", "")
        text = f"{booking.terms.rpartition(_LAST_KEPT)[0]}{_LAST_KEPT}\t{booking.sizing or ''}"
        known = _booked[alike] = job.spec, text
    return known[1]
