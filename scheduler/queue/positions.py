"""Where a queue's first job stands among those of other queues, when some jobs go by `order: shortest`.

Like jobs are expected to take equally long, so the order within a queue is always that of submission.
"""

from allotment.model.config import ClusterConfig, Order
from allotment.model.records import WaitingJob
from allotment.policy.placement.ordering import handicap, order_of
from allotment.policy.sizing.sizer import Sizer
from allotment.scheduler.queue.job_queue import ORDER_BITS

# A position is a time in milliseconds, and then the last bits of the job's `order`, for ties.
TIE_BITS = 20
# A simulation's clock starts at 0, and its jobs may have come before that.
_EPOCH, _LAST = 2**40, (1 << ORDER_BITS - TIE_BITS) - 1


class Positions:
    """The writer of jobs' `position`. It leaves them all None unless the cluster or a group has `order: shortest`."""

    def __init__(self, sizer: Sizer) -> None:
        self.in_use = False
        self._sizer = sizer
        self._config = ClusterConfig()

    def set_config(self, config: ClusterConfig) -> bool:
        """Say whether any position may have changed."""
        before, after, self._config = _orders(self._config), _orders(config), config
        was_in_use, self.in_use = self.in_use, Order.SHORTEST in after.values()
        return before != after and (was_in_use or self.in_use)

    def update(self, job: WaitingJob, ready_at: float) -> bool:
        """Line the job up as if it had become ready then, and say whether it has moved."""
        before, job.position = job.position, self._position_of(job, ready_at) if self.in_use else None
        return job.position != before

    def _position_of(self, job: WaitingJob, due: float) -> int:
        if order_of(self._config, job.spec) is Order.SHORTEST and not job.spec.endless:
            due += handicap(self._sizer.expected_seconds(job))
        return min(max(_EPOCH + int(due * 1000), 1), _LAST) << TIE_BITS | job.order % (1 << TIE_BITS)


def has_lined_up(job: WaitingJob, now: float) -> bool:
    """Say whether its handicap, if it has one, is over."""
    return job.position is None or (job.position >> TIE_BITS) - _EPOCH <= now * 1000


def _orders(config: ClusterConfig) -> dict[str | None, Order | None]:
    return {None: config.order, **{name: group.order for name, group in config.defined_groups.items() if group.order}}
