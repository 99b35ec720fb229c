"""What has become of each job in a simulation."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from allotment.model.records import Booking, JobState, WaitingJob
from allotment.scheduler.simulation.workload import WorkloadJob


@dataclass(slots=True)
class JobRun:
    """One stay of a job on a node. `ended` is None while it lasts, and `elapsed` is the part of it before time 0.

    `booking` is what it started with, and `resizes` has each later one with its time. It was `requeued` if the job
    was to start again, as after it was `preempted`. `killed_at` is the memory that it had when it was killed for it.
    """

    booking: Booking
    started: float
    elapsed: float
    ended: float | None = None
    requeued: bool = False
    preempted: bool = False
    killed_at: int = 0
    resizes: tuple[tuple[float, Booking], ...] = ()

    @property
    def latest_booking(self) -> Booking:
        return self.resizes[-1][1] if self.resizes else self.booking

    def stretches(self) -> Iterator[tuple[float, float, Booking]]:
        """From when until when it had each booking."""
        since, booking = self.started, self.booking
        for moment, resized in self.resizes:
            yield since, moment, booking
            since, booking = moment, resized
        yield since, math.inf if self.ended is None else self.ended, booking


@dataclass(slots=True, eq=False)
class JobHistory:
    """The state and the runs of one simulated job.

    `order` is None until the job is submitted, and `ready` until nothing but a place keeps it waiting. `began` is when
    a workflow started, as it has no run. `least_memory` is what it is owed after a memory kill. It was `given_back`
    if a node had no room to start it.
    """

    workload_job: WorkloadJob
    order: int | None = None
    ready: float | None = None
    state: JobState = JobState.WAITING
    reason: str | None = None
    message: str | None = None
    feasible: bool = True
    began: float | None = None
    ended: float | None = None
    given_back: bool = False
    spent_attempts: int = 0
    least_memory: int = 0
    runs: list[JobRun] = field(default_factory=list)
    job: WaitingJob = field(init=False)

    def __post_init__(self) -> None:
        self.job = self.workload_job.job

    @property
    def memory_kills(self) -> int:
        return sum(run.killed_at > 0 for run in self.runs)

    @property
    def last_run(self) -> JobRun | None:
        """The run that goes on, or that the job ended with."""
        return self.runs[-1] if self.runs and not self.runs[-1].requeued else None
