"""The ranking of the nodes that can take a job.

The columns narrow and rank the nodes. The rules then have the last word on each, in that order.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise

import numpy as np

from allotment.model.config import Policy
from allotment.model.quantities import Amounts
from allotment.model.records import NodeChoice, WaitingJob
from allotment.policy.placement.fits import Fit, fits_on
from allotment.policy.placement.node_usage import NodeUsage
from allotment.policy.placement.rules import OVERSIZE, first_refusal
from allotment.policy.placement.topology import domain_of
from allotment.scheduler.cluster.columns import Column, Rows, Scores
from allotment.scheduler.cluster.feasible_nodes import FeasibleNodes
from allotment.scheduler.placement.fit.fragmentation import FragmentationScore
from allotment.scheduler.placement.policies import SCORES, fullness, size
from allotment.scheduler.placement.ranking import Criterion, ranked
from allotment.scheduler.placement.warm_nodes import WarmNodes


class NodeRanker:
    """Exact ranking of nodes for one job: by its groups' order, its preferences, warmth, the policy, and turns."""

    def __init__(self, feasible: FeasibleNodes, default_policy: Policy) -> None:
        self.ledger = feasible.ledger
        self._default_policy = default_policy
        self._allowed_nodes = feasible.allowed_nodes
        self._fragmentation = FragmentationScore(self.ledger, self._allowed_nodes)
        self._warm = WarmNodes(self.ledger)
        self.note_arrival = self._fragmentation.note_arrival

    def begin_cycle(self) -> None:
        """For a subclass that keeps scores between jobs."""

    def note_warm(self, node: str, tasks: str) -> bool:
        return self._warm.replace(node, tasks)

    def note_placement(self, usage: NodeUsage) -> None:
        self.ledger.note_turn(usage.row)

    def lacks_only_room(self, job: WaitingJob) -> bool:
        """Say whether nothing but more room on one node could help a job that no node takes."""
        allowed = self._allowed_nodes.get(job.task, job.spec.rules).mask
        return not job.spec.rules.oversize and not (self.ledger.has_room(job.spec.needs) & allowed).any()

    def best(self, job: WaitingJob) -> Fit | None:
        return next(self.fits(job), None)

    def fits(self, job: WaitingJob, among: Sequence[NodeUsage] | None = None) -> Iterator[Fit]:
        """Yield every node that can take the job now, the best first."""
        ledger, allowed_nodes = self.ledger, self._allowed_nodes.get(job.task, job.spec.rules)
        if len(ledger.by_row) == 1 and not (ledger.by_row[0].devices or job.spec.rules.oversize):
            # There is nothing to rank, and the columns cost more than the rules.
            (usage,) = ledger.by_row
            if allowed_nodes.mask[0] and (among is None or among) and fits_on(ledger, job, usage):
                yield Fit(usage, False, NodeChoice(group=next(name for name, has in allowed_nodes.tiers if has[0])))
            return
        has_room, tiers = ledger.has_room(job.spec.needs), allowed_nodes.tiers
        if among is not None:
            chosen = np.zeros_like(has_room)
            chosen[[usage.row for usage in among]] = True
            tiers = [(group, allowed & chosen) for group, allowed in tiers]
        for group, allowed in tiers:
            if len(rows := (has_room & allowed).nonzero()[0]):
                yield from self._fitting(job, rows, group, allowed_nodes.preference)
            if job.spec.rules.oversize:
                yield from self._largest_idle(job, np.flatnonzero(allowed & ledger.open & (ledger.jobs == 0)), group)

    def _fitting(self, job: WaitingJob, rows: Rows, group: str | None, preference: Column) -> Iterator[Fit]:
        ledger, rules = self.ledger, job.spec.rules
        scores, gaps = self._scores(self._policy_of(group), job.spec.needs, rows)
        criteria: list[tuple[str, Criterion]] = []
        if rules.topology:
            criteria.append(("exclusive", self._new_domains(job, rows)))
        if rules.prefer:
            criteria.append(("preference", -preference[rows]))
        if job.task in self._warm:
            criteria.append(("warm", self._warm.are_cold(job.task, rows)))
        criteria += [*(("policy", score) for score in scores), ("turn", ledger.last_placed[rows])]
        return self._passing(job, rows, ranked([values for _, values in criteria]), criteria, group, gaps)

    def _passing(
        self,
        job: WaitingJob,
        rows: Rows | Sequence[int],
        places: Iterable[int],
        criteria: Sequence[tuple[str, Criterion | Sequence[float]]],
        group: str | None,
        gaps: Column | None,
    ) -> Iterator[Fit]:
        """Yield the nodes at these places in `rows` that the rules let through, each with why it beat the next."""
        ledger, policy = self.ledger, self._policy_of(group)
        passing = (place for place in places if fits_on(ledger, job, ledger.by_row[rows[place]]))
        for place, rival in pairwise(chain(passing, [None])):
            assert place is not None
            choice = NodeChoice(group=group)
            if rival is not None:
                decided_by = next((name for name, values in criteria if values[place] != values[rival]), "name")
                choice = NodeChoice(decided_by, ledger.by_row[rows[rival]].name, policy.value, group)
            yield Fit(ledger.by_row[rows[place]], choice=choice, gap=None if gaps is None else int(gaps[place]))

    def _policy_of(self, group: str | None) -> Policy:
        settings = (self.ledger.config.groups or {}).get(group or "")
        return (settings and settings.policy) or self.ledger.config.policy or self._default_policy

    def _scores(self, policy: Policy, needs: Amounts, rows: Rows) -> tuple[list[Scores], Column | None]:
        """Return the policy's criteria, and its choice of GPU device on each node if it has one."""
        ledger = self.ledger
        if policy is not Policy.FIT:
            return [SCORES[policy](ledger, rows, needs)], None
        losses, gaps = self._fragmentation.losses(needs, rows)
        caution = [size(ledger, rows, needs)] if self._fragmentation.has_seen_little else []
        return [losses, *caution, fullness(ledger, rows, needs)], gaps

    def _new_domains(self, job: WaitingJob, rows: Rows) -> Column:
        """An exclusive job fills the domains that its key has before it takes another."""
        ledger, is_new = self.ledger, np.zeros(len(rows), dtype=np.int64)
        for rule in job.spec.rules.topology:
            if rule.kind == "exclusive" and (own := ledger.topology.members(rule)):
                is_new += [domain_of(ledger.by_row[row], rule.level) not in own for row in rows]
        return is_new

    def _largest_idle(self, job: WaitingJob, rows: Rows, group: str | None) -> Iterator[Fit]:
        ledger = self.ledger

        def rank(row: int) -> tuple[float, int, int]:
            usable = ledger.by_row[row].usable
            size = sum(usable.get(name, 0) / ledger.largest.get(name, 1) for name in job.spec.needs)
            return -size, ledger.last_placed[row], row

        for usage in (ledger.by_row[row] for row in sorted(rows.tolist(), key=rank)):
            if not fits_on(ledger, job, usage) and not first_refusal(OVERSIZE, ledger, job, usage):
                yield Fit(usage, oversize=True, choice=NodeChoice("oversize", group=group))
