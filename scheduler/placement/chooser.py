"""Offer a job the nodes that can take it, the best first.

The columns narrow and rank the nodes. The rules then have the last word on each, in that order.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, pairwise

import numpy as np

from allotment.model.config import Policy
from allotment.model.labels import unmet_requirement
from allotment.model.placing.offers import Offer
from allotment.model.placing.room import Room
from allotment.model.placing.rules import FITTING, OVERSIZE, first_miss, fixed_miss
from allotment.model.placing.topology import domain_of
from allotment.model.records import Choice, WaitingJob
from allotment.model.spec import Rules
from allotment.scheduler.placement.ledger import Column, Ledger, Mask
from allotment.scheduler.placement.policies import SCORES, Rows

MAX_CACHED_RULES = 4096


@dataclass(frozen=True, slots=True)
class _Candidates:
    """What a job's rules make of each node, whatever its load: a mask for each group in turn, and a preference."""

    tiers: list[tuple[str | None, Mask]]
    preference: Column


class Chooser:
    def __init__(self, ledger: Ledger, default_policy: Policy) -> None:
        self._ledger = ledger
        self._default_policy = default_policy
        self._turn = count(1)
        self._candidates: dict[tuple[str, Rules], _Candidates] = {}

    def forget_nodes(self) -> None:
        self._candidates.clear()

    def note_placement(self, room: Room) -> None:
        self._ledger.last_placed[self._ledger.rows[room.name]] = next(self._turn)

    def note_arrival(self, job: WaitingJob) -> None:
        """The engine has seen this job for the first time."""

    def allowed(self, job: WaitingJob) -> Mask:
        """The nodes that a job's rules allow, whatever their size, state and load."""
        allowed: Mask = np.logical_or.reduce([allowed for _, allowed in self._candidates_for(job).tiers])
        return allowed

    def lacks_only_room(self, job: WaitingJob) -> bool:
        """Say whether nothing but more room on one node could help a job that got no offer."""
        has_room, tiers = self._has_room(job), self._candidates_for(job).tiers
        return not job.spec.rules.oversize and not any((has_room & allowed).any() for _, allowed in tiers)

    def offers(self, job: WaitingJob, among: Sequence[Room] | None = None) -> Iterator[Offer]:
        ledger, has_room, candidates = self._ledger, self._has_room(job), self._candidates_for(job)
        tiers = candidates.tiers
        if among is not None:
            chosen = np.zeros_like(has_room)
            chosen[[ledger.rows[room.name] for room in among]] = True
            tiers = [(group, allowed & chosen) for group, allowed in tiers]
        for group, allowed in tiers:
            if len(rows := np.flatnonzero(has_room & allowed)):
                yield from self._fitting(job, rows, group, candidates.preference)
            if job.spec.rules.oversize:
                yield from self._largest_idle(job, np.flatnonzero(allowed & ledger.open & (ledger.jobs == 0)), group)

    def _has_room(self, job: WaitingJob) -> Mask:
        has_room = self._ledger.open.copy()
        for resource, amount in job.spec.needs.items():
            has_room &= self._ledger.free.get(resource, 0) >= amount
        return has_room

    def _fitting(self, job: WaitingJob, rows: Rows, group: str | None, preference: Column) -> Iterator[Offer]:
        ledger = self._ledger
        settings = (ledger.config.groups or {}).get(group or "")
        policy = (settings and settings.policy) or ledger.config.policy or self._default_policy
        # In each, lower is better, and the first that differs decides.
        criteria = {
            "exclusive": self._unclaimed_domains(job, rows),
            "preference": -preference[rows],
            "policy": SCORES[policy](ledger, rows, job.spec.needs),
            "turn": ledger.last_placed[rows],
            "name": rows,
        }
        ranked = np.lexsort(list(criteria.values())[::-1])
        passing = (place for place in ranked if not first_miss(FITTING, ledger, job, ledger.by_row[rows[place]]))
        for place, rival in pairwise(chain(passing, [None])):
            assert place is not None
            choice = Choice(group=group)
            if rival is not None:
                decided_by = next(name for name, values in criteria.items() if values[place] != values[rival])
                choice = Choice(decided_by, ledger.by_row[rows[rival]].name, policy.value, group)
            yield Offer(ledger.by_row[rows[place]], choice=choice)

    def _unclaimed_domains(self, job: WaitingJob, rows: Rows) -> Column:
        """An exclusive job fills the domains that its key has before it claims another."""
        ledger, unclaimed = self._ledger, np.zeros(len(rows), dtype=np.int64)
        for rule in job.spec.rules.topology:
            if rule.kind == "exclusive" and (claimed := ledger.topology.members(rule)):
                unclaimed += [domain_of(ledger.by_row[row], rule.level) not in claimed for row in rows]
        return unclaimed

    def _largest_idle(self, job: WaitingJob, rows: Rows, group: str | None) -> Iterator[Offer]:
        ledger = self._ledger

        def rank(row: int) -> tuple[float, int, int]:
            usable = ledger.by_row[row].usable
            size = sum(usable.get(name, 0) / ledger.largest.get(name, 1) for name in job.spec.needs)
            return -size, ledger.last_placed[row], row

        for room in (ledger.by_row[row] for row in sorted(rows.tolist(), key=rank)):
            if first_miss(FITTING, ledger, job, room) and not first_miss(OVERSIZE, ledger, job, room):
                yield Offer(room, oversize=True, choice=Choice("oversize", group=group))

    def _candidates_for(self, job: WaitingJob) -> _Candidates:
        task, rules, rooms = job.task, job.spec.rules, self._ledger.by_row
        if (task, rules) not in self._candidates:
            if len(self._candidates) >= MAX_CACHED_RULES:
                self._candidates.clear()
            allowed = np.array([not fixed_miss(task, rules, room) for room in rooms], dtype=np.bool_)
            tiers: list[tuple[str | None, Mask]] = [
                (group, allowed & np.array([group in room.groups for room in rooms], dtype=np.bool_))
                for group in rules.groups
            ]
            preference = np.array([_preference(rules, room) for room in rooms], dtype=np.int64)
            self._candidates[task, rules] = _Candidates(tiers or [(None, allowed)], preference)
        return self._candidates[task, rules]


def _preference(rules: Rules, room: Room) -> int:
    return sum(
        wish.score
        for wish in rules.prefer
        if (not unmet_requirement(wish.labels, room.node.spec.labels) if wish.labels else wish.node == room.name)
    )
