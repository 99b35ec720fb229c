"""Quotas, named limits and rates: what a job needs besides room on a node."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from allotment.model.config import TASK_RATE, ClusterConfig, Limit
from allotment.model.gpu_memory import wants_a_device, with_implied
from allotment.model.quantities import Amounts
from allotment.model.records import WaitingJob
from allotment.policy.placement.cluster_usage import ClusterUsage

LIMIT_RATE = "limit:"
# The burst of every rate: it may run this far ahead of even spacing, and no further.
RATE_TICK = 0.01


def limit_of(config: ClusterConfig, key: str) -> Limit | None:
    """A key such as api:acme that has no limit of its own is counted apart, under the limit named api."""
    limits = config.limits or {}
    return limits.get(key) or limits.get(key.partition(":")[0])


def places_left(cluster: ClusterUsage, key: str) -> float:
    """A limit that is not defined admits nothing, so that a misspelt name cannot lift it."""
    if (limit := limit_of(cluster.config, key)) is None:
        return 0
    return math.inf if limit.concurrent is None else limit.concurrent - len(cluster.limit_users.get(key, ()))


def full_limits(cluster: ClusterUsage, jobs: Sequence[WaitingJob]) -> list[str]:
    """Name the limits that have too few places left for these jobs."""
    wanted = Counter(key for job in jobs for key in job.spec.limits)
    return [key for key, places in wanted.items() if places_left(cluster, key) < places]


def rates_of(cluster: ClusterUsage, job: WaitingJob) -> dict[str, float]:
    """The rates that hold for a job, by the names of their clocks."""
    rates = {}
    for key in job.spec.limits:
        if (limit := limit_of(cluster.config, key)) and limit.rate:
            rates[LIMIT_RATE + key] = limit.rate
    if rate := cluster.task_rates.get(job.task):
        rates[TASK_RATE + job.task] = rate
    return rates


def rates_of_all(cluster: ClusterUsage, jobs: Sequence[WaitingJob]) -> dict[str, float]:
    """The same for a job or a gang, the slowest first."""
    if not (cluster.task_rates or cluster.config.limits):
        return {}
    rates = {each for job in jobs for each in rates_of(cluster, job).items()}
    return dict(sorted(rates, key=lambda each: (each[1], each[0])))


def rate_named(config: ClusterConfig, name: str) -> float | None:
    if name.startswith(TASK_RATE):
        return config.task_rates.get(name.removeprefix(TASK_RATE))
    limit = limit_of(config, name.removeprefix(LIMIT_RATE))
    return limit.rate if limit else None


def tokens_at_once(rate: float) -> int:
    return 1 + int(rate * RATE_TICK)


def next_token(clocks: Mapping[str, float], name: str, rate: float) -> float:
    """A clock shows when the last token of its rate was due."""
    return clocks.get(name, -math.inf) + (2 - tokens_at_once(rate)) / rate


def over_quota(cluster: ClusterUsage, tenant: str, needs: Amounts, alone: bool = False) -> str | None:
    """Name a resource in which these needs would pass the tenant's quota, with what it has booked or `alone`.

    They are as `quota_cost` counts them.
    """
    used = None if alone else quota_use(cluster, tenant) if wants_a_device(needs) else cluster.tenant_use.get(tenant)
    for resource, quota in cluster.quotas.get(tenant, {}).items():
        if resource in needs and needs[resource] + (used.get(resource, 0) if used else 0) > quota:
            return resource
    return None


def quota_cost(cluster: ClusterUsage, needs: Amounts) -> Amounts:
    """What a job counts for before its devices are chosen."""
    return with_implied(needs, cluster.device_sizes) if wants_a_device(needs) else needs


def quota_use(cluster: ClusterUsage, tenant: str) -> Counter[str]:
    """What a tenant has booked, as its quota counts it."""
    if not (wants_a_device(cluster.quotas.get(tenant, {})) and cluster.device_sizes):
        return cluster.tenant_use.get(tenant, Counter())
    used: Counter[str] = Counter()
    for booking in cluster.of_tenant.get(tenant, {}).values():
        usage = cluster.usages.get(booking.node)
        used.update(usage.counted(booking.needs, booking.gpus) if usage else booking.needs)
    return used


def needs_by_tenant(cluster: ClusterUsage, jobs: Iterable[WaitingJob]) -> dict[str, Counter[str]]:
    needs: dict[str, Counter[str]] = {}
    for job in jobs:
        needs.setdefault(job.spec.tenant, Counter()).update(quota_cost(cluster, job.spec.needs))
    return needs


def within_quotas(cluster: ClusterUsage, jobs: Sequence[WaitingJob], alone: bool = False) -> bool:
    if not cluster.quotas:
        return True
    by_tenant = needs_by_tenant(cluster, jobs)
    return not any(over_quota(cluster, tenant, needs, alone) for tenant, needs in by_tenant.items())


def never_admitting(config: ClusterConfig, jobs: Sequence[WaitingJob]) -> str | None:
    """Name a limit that could never admit these jobs at once."""
    keys = [key for job in jobs for key in job.spec.limits]
    for key, wanted in Counter(keys).items() if keys else ():
        if (limit := limit_of(config, key)) is None or (limit.concurrent is not None and limit.concurrent < wanted):
            return key
    return None
