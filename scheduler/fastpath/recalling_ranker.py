"""A node ranker that remembers the scores of a small cluster by its state, as NumPy is slow to score so few nodes."""

from collections.abc import Hashable
from typing import NamedTuple

from allotment.model.config import Policy
from allotment.model.features import Feature, handles
from allotment.model.records import WaitingJob
from allotment.policy.placement.fits import Fit
from allotment.scheduler.cluster.columns import Column
from allotment.scheduler.cluster.feasible_nodes import FeasibleNodes
from allotment.scheduler.cluster.ledger import NodeChange
from allotment.scheduler.placement.fit.free_value import FreeValue
from allotment.scheduler.placement.node_ranker import NodeRanker

# With only these, a job's needs and the nodes that it is allowed decide where it goes.
FEATURES = handles(
    *(Feature.NODE_FILTER, Feature.RETRY_NODE, Feature.GANG, Feature.PRIORITY, Feature.TENANT, Feature.RUN_TIME),
    *(Feature.PREEMPTIBLE, Feature.QUEUE_TIMEOUT, Feature.KEYS, Feature.LIMITS, Feature.REPLICA, Feature.SIZING),
)
MAX_NODES = 16
MAX_REMEMBERED = 256


class _Scored(NamedTuple):
    """The nodes with room for a job, and each criterion of the policy for them. They hold as long as `value` does."""

    rows: list[int]
    scores: list[list[float]]
    gaps: Column | None
    value: FreeValue | None


class RecallingRanker(NodeRanker):
    """A NodeRanker with the same answers. For a state that it has seen, only turns and the rules are left to judge."""

    def __init__(self, feasible: FeasibleNodes, default_policy: Policy) -> None:
        super().__init__(feasible, default_policy)
        self._scored: dict[Hashable, _Scored] = {}
        self.ledger.subscribe(NodeChange.STATE, self._scored.clear)

    def best(self, job: WaitingJob) -> Fit | None:
        ledger, rules = self.ledger, job.spec.rules
        if not (1 < len(ledger.by_row) <= MAX_NODES and job.spec.features <= FEATURES):
            return super().best(job)
        if rules.prefer or job.task in self._warm or any(usage.devices for usage in ledger.by_row):
            return super().best(job)
        if len(tiers := self._allowed_nodes.get(job.task, rules).tiers) != 1:
            return super().best(job)
        ((group, allowed),) = tiers
        policy, needs = self._policy_of(group), job.spec.needs
        state = tuple((usage.jobs, *usage.free.items()) for usage in ledger.by_row)
        key = state, tuple(needs.items()), allowed.tobytes(), policy, self._fragmentation.has_seen_little
        scored = self._scored.get(key)
        if scored is None or (scored.rows and scored.value is not self._value_for(policy)):
            if len(self._scored) >= MAX_REMEMBERED:
                self._scored.clear()
            scored = _Scored([], [], None, None)
            if len(rows := (ledger.has_room(needs) & allowed).nonzero()[0]):
                scores, gaps = self._scores(policy, needs, rows)
                scored = _Scored(rows.tolist(), [score.tolist() for score in scores], gaps, self._value_for(policy))
            self._scored[key] = scored
        last_placed = ledger.last_placed.tolist()
        turns = [last_placed[row] for row in scored.rows]
        places = [each[-1] for each in sorted(zip(*scored.scores, turns, range(len(turns)), strict=True))]
        criteria = [*(("policy", score) for score in scored.scores), ("turn", turns)]
        return next(self._passing(job, scored.rows, places, criteria, group, scored.gaps), None)

    def _value_for(self, policy: Policy) -> FreeValue | None:
        return self._fragmentation.current_value() if policy is Policy.FIT else None
