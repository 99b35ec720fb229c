"""What a simulation starts from: a cluster, and for each job what it will do once it runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from allotment.model.config import ClusterConfig, Policy
from allotment.model.files import PlanFile
from allotment.model.placing.occupancy import Occupancy
from allotment.model.records import Booking, JobState, Node, WaitingJob
from allotment.model.scenario import scenario_of


@dataclass(frozen=True, slots=True)
class Script:
    name: str
    job: WaitingJob
    submit_at: float
    duration: float
    outcome: JobState = JobState.SUCCEEDED
    booking: Booking | None = None


@dataclass(frozen=True, slots=True)
class Workload:
    config: ClusterConfig
    nodes: Sequence[Node]
    scripts: Sequence[Script]
    default_policy: Policy = Policy.FIT


def file_workload(file: PlanFile) -> Workload:
    scenario = scenario_of(file, Occupancy(), None)
    scripts = [
        Script(
            job.id,
            job,
            job.ready_at,
            math.inf if entry.duration is None else entry.duration,
            JobState(entry.outcome or JobState.SUCCEEDED),
            scenario.running.get(job.id),
        )
        for job, entry in zip(scenario.jobs, file.jobs, strict=True)
    ]
    return Workload(scenario.cluster.config, list(scenario.cluster.nodes.values()), scripts)
