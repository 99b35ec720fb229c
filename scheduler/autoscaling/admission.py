"""How many waiting jobs the keys, limits and quotas would let start, if room were no object."""

import math
from collections import Counter
from collections.abc import Sequence

from allotment.model.placing.gangs import shared_key
from allotment.model.placing.occupancy import Occupancy
from allotment.model.records import WaitingJob
from allotment.scheduler.autoscaling.lines import Line

Budget = tuple[str, ...]


class Admission:
    """What one line is granted is gone for the next."""

    def __init__(self, cluster: Occupancy) -> None:
        self._held = set(cluster.holders)
        # A rate allows a second's worth of starts. What it has let start before is counted as running.
        self._left: dict[Budget, int] = {
            ("task", task): math.ceil(rate) for task, rate in cluster.config.task_rates.items()
        }
        for name, limit in (cluster.config.limits or {}).items():
            if limit and limit.concurrent is not None:
                self._left["limit", name] = limit.concurrent - len(cluster.limit_users.get(name, ()))
            if limit and limit.rate is not None:
                self._left["rate", name] = math.ceil(limit.rate)
        for tenant, quota in cluster.quotas.items():
            used = cluster.tenant_use.get(tenant, Counter())
            self._left |= {("quota", tenant, resource): most - used[resource] for resource, most in quota.items()}

    def admit(self, line: Line) -> int:
        if line.job.gang:
            return 0 if shared_key(line.sample) else self._take(line.sample, line.count)
        verdicts = [self._take([job], 1) for job in line.sample]
        if line.count == len(verdicts):
            return sum(verdicts)
        # Keys that repeat are used up early in a sample, so its second half shows how the rest would fare.
        late = verdicts[len(verdicts) // 2 :]
        expected = (line.count - len(verdicts)) * sum(late) // len(late)
        return sum(verdicts) + self._spend(line.sample[-1:], expected)

    def _take(self, jobs: Sequence[WaitingJob], times: int) -> int:
        if any(key in self._held for job in jobs for key in job.spec.waits_for):
            return 0
        if granted := self._spend(jobs, times):
            self._held.update(key for job in jobs for key in job.spec.holds)
        return granted

    def _spend(self, jobs: Sequence[WaitingJob], times: int) -> int:
        if not self._left:
            return times
        cost: Counter[Budget] = Counter()
        for job in jobs:
            cost["task", job.task] = 1
            for name in job.spec.limits:
                cost["limit", name] += 1
                cost["rate", name] = 1
            for resource, amount in job.spec.needs.items():
                cost["quota", job.spec.tenant, resource] += amount
        bounded = {budget: amount for budget, amount in cost.items() if budget in self._left}
        times = max(min([times, *(self._left[budget] // amount for budget, amount in bounded.items())]), 0)
        for budget, amount in bounded.items():
            self._left[budget] -= amount * times
        return times
