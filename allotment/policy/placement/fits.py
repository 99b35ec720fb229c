"""Fits: the nodes that can take a job now, and the bookings that each allows, by GPU devices and controller."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from allotment.model.gpu_memory import wants_a_device
from allotment.model.records import Booking, NodeChoice, NodeState, Role, WaitingJob
from allotment.policy.placement.cluster_usage import ClusterUsage
from allotment.policy.placement.node_usage import NodeUsage
from allotment.policy.placement.refusals import is_short
from allotment.policy.placement.rules import FITTING, depends_only_on_room, first_refusal, refusal_on
from allotment.policy.placement.shared_rules import controllers_for

# Only a gang's search looks past the first controller, in case a later member needs that one's room.
CONTROLLERS_TRIED = 3
_ONLY_NODE = NodeChoice()
_READY = NodeState.READY


@dataclass(slots=True)
class Fit:
    """A node that can take a job now. `gap` is the room on the GPU device that the policy would give a fraction."""

    usage: NodeUsage
    oversize: bool = False
    choice: NodeChoice = _ONLY_NODE
    gap: int | None = None


def fits_on(cluster: ClusterUsage, job: WaitingJob, usage: NodeUsage) -> bool:
    """Say whether the rules of FITTING pass. For most jobs and nodes, that is a matter of free amounts alone."""
    if usage.devices or usage.oversize_jobs or usage.overcommits or not depends_only_on_room(cluster, job):
        return not first_refusal(FITTING, cluster, job, usage)
    node = usage.node
    return not is_short(job.spec.needs, usage.free) and usage.jobs < node.spec.processes and node.state is _READY


def any_fits(cluster: ClusterUsage, job: WaitingJob, among: Sequence[NodeUsage] | None = None) -> Iterator[Fit]:
    """Yield every node that can take the job now, in no useful order."""
    for usage in cluster.usages.values() if among is None else among:
        if not refusal_on(cluster, job, usage):
            yield Fit(usage, oversize=job.spec.rules.oversize and bool(first_refusal(FITTING, cluster, job, usage)))


def bookings_for(cluster: ClusterUsage, job: WaitingJob, fit: Fit, booking_id: str) -> list[Booking]:
    """Return the distinct ways to book the job on the fit's node, the best first."""
    usage, spec, cost = fit.usage, job.spec, cluster.control_cost
    gang = job.gang.id if job.gang else None
    if not cost and not wants_a_device(spec.needs):
        return [Booking.of(job, booking_id, usage.name, (), None, None, fit.oversize, gang)]
    controllers: list[str | None] = [usage.name if cost else None]
    if cost and usage.node.spec.role is Role.EXECUTION:
        roomiest = heapq.nlargest(
            CONTROLLERS_TRIED,
            controllers_for(cluster, job, usage),
            key=lambda other: min(other.free[resource] / amount for resource, amount in cost.items()),
        )
        controllers = [other.name for other in roomiest]
    devices = [usage.devices_regardless(spec.needs)] if fit.oversize else list(usage.device_choices(spec.needs))
    if fit.gap is not None and len(devices) > 1:
        gaps = usage.device_gaps()
        devices.sort(key=lambda gpus: gaps[gpus[0]] != fit.gap)
    return [
        Booking.of(job, booking_id, usage.name, gpus, controller, cost, fit.oversize, gang)
        for gpus in devices
        for controller in controllers
    ]
