"""Placement of the next jobs as one batch during a burst, for as long as nothing but room is in question.

Each job gets the node that it would get alone. A node that takes a job is left out of the score cache, so the bookings
can wait for the end of the batch, and Python goes through several short loops much faster than through one long one.
"""

from allotment.model.features import Feature, handles
from allotment.model.records import Placement, WaitingJob
from allotment.policy.placement.fits import Fit
from allotment.scheduler.fastpath.burst_ranker import BurstRanker, columns_decide
from allotment.scheduler.placement.placer import Placer
from allotment.scheduler.queue.backlog import Backlog
from allotment.scheduler.queue.shape_queues import ShapeQueue
from allotment.scheduler.reservations.reservations import Reservations

# With only these, a job at the front of the queue needs nothing but a node.
FEATURES = handles(
    *(Feature.NODE_FILTER, Feature.RETRY_NODE, Feature.PRIORITY, Feature.TENANT, Feature.RUN_TIME),
    *(Feature.PREEMPTIBLE, Feature.QUEUE_TIMEOUT, Feature.REPLICA, Feature.SIZING),
)


class BatchPlacer:
    """A shortcut past the cycle's turn-by-turn checks, for jobs that would pass them all."""

    def __init__(self, backlog: Backlog, ranker: BurstRanker, placer: Placer, reservations: Reservations) -> None:
        self._ledger = ranker.ledger
        self._backlog = backlog
        self._ranker = ranker
        self._placer = placer
        self._table = reservations.table
        self._blocked = reservations.blocked

    def place(self, first: ShapeQueue, most: int, now: float) -> list[Placement]:
        """Begin with the queue whose turn it is. Stop before the first job that needs more thought."""
        ledger, table, blocked, backlog = self._ledger, self._table, self._blocked, self._backlog
        if not (self._ranker.cache and backlog.queues.has_known_order):
            return []
        if ledger.quotas or ledger.task_rates or table.wide or not (cache := self._ranker.checked_cache()):
            return []
        shapes, reserved, owners, any_blocked = cache.shapes_by_key, table.by_node, table.by_job, bool(blocked)
        fits: list[Fit] = []
        size = backlog.learning.size

        def choose_node(job: WaitingJob) -> bool:
            if job.id in owners or not job.spec.features <= FEATURES:
                return False
            if size(job):
                self._ranker.note_arrival(job)
            if any_blocked and blocked.may_be_owed(job, now):
                return False
            if not (shape := shapes.get((job.task, job.spec.queue_key))) or not (fit := cache.best_ranked(shape)):
                return False
            usage = fit.usage
            if not columns_decide(ledger, usage) or usage.name in reserved:
                return False
            cache.leave_out(usage.row)
            fits.append(fit)
            return True

        jobs, book = backlog.take_while(first, choose_node, min(most, cache.placements_left)), self._placer.best_booking
        placements = [
            Placement(job, book(job, fit, now), fit.usage.node.version, fit.choice)
            for job, fit in zip(jobs, fits, strict=True)
        ]
        for placement in placements:
            ledger.book(placement.booking)
        for fit in fits:
            ledger.note_turn(fit.usage.row)
        return placements
