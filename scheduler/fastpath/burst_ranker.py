"""A node ranker that answers from cached scores during a burst of placements on a large cluster."""

from allotment.model.config import Policy
from allotment.model.records import NodeChoice, Shape, WaitingJob
from allotment.policy.placement.fits import Fit, fits_on
from allotment.policy.placement.node_usage import NodeUsage
from allotment.scheduler.cluster.feasible_nodes import MAX_CACHED_SHAPES, FeasibleNodes
from allotment.scheduler.cluster.ledger import Ledger, NodeChange
from allotment.scheduler.fastpath.recalling_ranker import FEATURES, RecallingRanker
from allotment.scheduler.fastpath.score_cache import CachedShape, ScoreCache

MIN_NODES = 256
MIN_PLACEMENTS_A_CYCLE = 8
# A burst outlasts a few quiet cycles, because leaving it means scoring every node afresh.
PACE_KEPT_A_CYCLE = 0.9
PACE_AT_THE_END = 2
# A shape earns its upkeep if it is this part of the remembered jobs.
MIN_SHARE_OF_A_SHAPE = 1 / 512


def columns_decide(ledger: Ledger, usage: NodeUsage) -> bool:
    """Say whether room in the ledger's columns is all that a job with only FEATURES needs of this node."""
    return not (
        usage.limits
        or usage.oversize_jobs
        or usage.overcommits
        or ledger.control_cost
        or ledger.topology.exclusive_domains
    )


class BurstRanker(RecallingRanker):
    """A NodeRanker whose best node, in a burst, is one that is nearly the best. `cache` is None outside a burst."""

    def __init__(self, feasible: FeasibleNodes, default_policy: Policy) -> None:
        super().__init__(feasible, default_policy)
        self.cache: ScoreCache | None = None
        # The cache is checked against the job mix once in a cycle.
        self._is_checked = False
        self._pace = 0.0
        self._placed_before = 0
        # Jobs that differ only in such things as their tenant share their scores.
        self._by_shape: dict[Shape, CachedShape | None] = {}
        self.ledger.subscribe(NodeChange.LAYOUT, self._drop_cache)

    def begin_cycle(self) -> None:
        placed = self.ledger.placements
        self._pace = max(self._pace * PACE_KEPT_A_CYCLE, placed - self._placed_before)
        self._placed_before, self._is_checked = placed, False
        if self._pace < PACE_AT_THE_END:
            self.cache, self._fragmentation.in_a_burst = None, False

    def checked_cache(self) -> ScoreCache | None:
        return self.cache if self._is_checked or self._check_cache() else None

    def best(self, job: WaitingJob) -> Fit | None:
        if (shape := self._cached_shape(job)) and self.cache:
            if (fit := self.cache.best(shape)) is None:
                return None
            if columns_decide(self.ledger, fit.usage) or fits_on(self.ledger, job, fit.usage):
                return fit
        return super().best(job)

    def lacks_only_room(self, job: WaitingJob) -> bool:
        if (shape := self._cached_shape(job)) and self.cache:
            return not self.cache.best(shape)
        return super().lacks_only_room(job)

    def note_warm(self, node: str, tasks: str) -> bool:
        if (has_new_preference := super().note_warm(node, tasks)) and self.cache:
            self.cache.shapes_by_key.clear()
        return has_new_preference

    def _drop_cache(self) -> None:
        self.cache, self._is_checked = None, False

    def _cached_shape(self, job: WaitingJob) -> CachedShape | None:
        """Return None for a job that is to be ranked exactly."""
        if not (cache := self.checked_cache()) or not job.spec.features <= FEATURES:
            return None
        if (key := (job.task, job.spec.queue_key)) not in cache.shapes_by_key:
            if job.task in self._warm:
                return None
            if (shape := job.shape) not in self._by_shape:
                if self._fragmentation.share_of(job) < MIN_SHARE_OF_A_SHAPE:
                    return None
                self._by_shape[shape] = self._add_shape(cache, job)
            if len(cache.shapes_by_key) >= MAX_CACHED_SHAPES:
                cache.shapes_by_key.clear()
            cache.shapes_by_key[key] = self._by_shape[shape]
        return cache.shapes_by_key[key]

    def _check_cache(self) -> bool:
        """Say whether this is a burst, and if so have a cache for the present summary of the job mix."""
        ledger, cache = self.ledger, self.cache
        if len(ledger.by_row) < MIN_NODES or self._fragmentation.has_seen_little:
            return False
        if not self._fragmentation.in_a_burst and ledger.placements - self._placed_before < MIN_PLACEMENTS_A_CYCLE:
            return False
        self._fragmentation.in_a_burst = True
        value = self._fragmentation.current_value()
        if not cache or cache.value is not value or cache.is_near_overflow:
            self.cache, self._by_shape = ScoreCache(ledger, value), {}
        self._is_checked = True
        return True

    def _add_shape(self, cache: ScoreCache, job: WaitingJob) -> CachedShape | None:
        allowed = self._allowed_nodes.get(job.task, job.spec.rules)
        group = allowed.tiers[0][0]
        if len(allowed.tiers) > 1 or self._policy_of(group) is not Policy.FIT:
            return None
        return cache.add(job.spec.needs, allowed.mask, NodeChoice("burst", None, Policy.FIT.value, group))
