"""What a simulation starts from: a cluster, and for each job what it will do once it runs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from allotment.manifests.files import PlanFile
from allotment.model.config import ClusterConfig, Policy
from allotment.model.measured import StoredRuns
from allotment.model.options import whole_amounts
from allotment.model.prerequisites import APPROVAL, WORKFLOW
from allotment.model.quantities import Amounts
from allotment.model.records import Booking, JobState, Node, WaitingJob
from allotment.scheduler.simulation.scenario import Scenario


class DurationSource(StrEnum):
    """Where a job's duration comes from. All but the first are assumptions."""

    STATED = "stated"
    ESTIMATE = "estimate"
    LEARNED = "learned"
    TIMEOUT = "timeout"
    DEFAULT = "default"
    ENDLESS = "endless"


@dataclass(frozen=True, slots=True)
class Durations:
    """The rules for guessing how long a job runs if nobody has said. `learned` is by subject."""

    default: float
    learned: Mapping[str, float] = field(default_factory=dict)

    def assume(self, job: WaitingJob, elapsed: float = 0.0) -> tuple[float, DurationSource | None]:
        """Take the first guess that the job has not outrun. Workflows and approvals never run on a node."""
        if job.task in (WORKFLOW, APPROVAL):
            return 0, None
        if job.spec.endless:
            return math.inf, DurationSource.ENDLESS
        guesses = (
            (job.spec.estimate, DurationSource.ESTIMATE),
            (self.learned.get(job.subject or ""), DurationSource.LEARNED),
            (job.spec.timeout, DurationSource.TIMEOUT),
        )
        open_guesses = ((seconds, source) for seconds, source in guesses if seconds is not None and seconds >= elapsed)
        return next(open_guesses, (elapsed + self.default, DurationSource.DEFAULT))


@dataclass(frozen=True, slots=True)
class WorkloadJob:
    """One job of a workload: when it is submitted, how long it runs, and how it ends.

    A job with `booking` runs at time 0, and has by then for `elapsed`. One with a gang membership is in a formed gang.
    `task_id` is what other jobs' edges call it, if that is not its id. `uses` is what its node will measure.
    """

    name: str
    job: WaitingJob
    duration: float
    source: DurationSource | None
    submit_at: float = 0.0
    outcome: JobState = JobState.SUCCEEDED
    booking: Booking | None = None
    elapsed: float = 0.0
    task_id: str | None = None
    uses: Amounts = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Workload:
    """The whole input of a simulation.

    `workload_jobs` are in the order in which jobs that are submitted at one time go. `replicas` stay where they are.
    `learned` is what a live cluster has measured so far.
    """

    config: ClusterConfig
    nodes: Sequence[Node]
    workload_jobs: Sequence[WorkloadJob]
    replicas: Sequence[Booking]
    default_policy: Policy = Policy.FIT
    rate_clocks: Mapping[str, float] = field(default_factory=dict)
    learned: Sequence[StoredRuns] = ()

    @property
    def policy(self) -> Policy:
        return self.config.policy or self.default_policy

    def under(self, policy: Policy) -> "Workload":
        return replace(self, config=self.config.model_copy(update={"policy": policy}))

    def adding(self, nodes: Sequence[Node]) -> "Workload":
        return replace(self, nodes=[*self.nodes, *nodes])


def file_workload(file: PlanFile, scenario: Scenario, durations: Durations) -> Workload:
    """Any services must have been placed in the scenario's cluster."""
    workload_jobs = []
    for job, entry in zip(scenario.jobs, file.jobs, strict=True):
        duration, source = durations.assume(job) if entry.duration is None else (entry.duration, DurationSource.STATED)
        if entry.running_on and source is DurationSource.DEFAULT:
            # The file says that it runs, and nothing says that it stops.
            duration, source = math.inf, DurationSource.ENDLESS
        outcome, booking = JobState(entry.outcome or JobState.SUCCEEDED), scenario.running.get(job.id)
        # Gangs form as their members are submitted, which need not be in the order of the file.
        alone = replace(job, gang=None) if job.gang else job
        uses = whole_amounts(entry.uses) if entry.uses else {}
        workload_jobs.append(WorkloadJob(job.id, alone, duration, source, job.ready_at, outcome, booking, uses=uses))
    cluster = scenario.cluster
    replicas = [replace(booking, preemptible=False) for booking in cluster.bookings.values() if booking.endless]
    return Workload(cluster.config, list(cluster.nodes.values()), workload_jobs, replicas)
