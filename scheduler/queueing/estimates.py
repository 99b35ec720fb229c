"""How long a task takes, learned from its jobs that succeeded."""

from collections import deque

from allotment.model.records import ANY_TASK, COMMAND, JobEnded, JobState, WaitingJob

MIN_SAMPLES = 3
MAX_SAMPLES = 20


class Estimates:
    """It takes the longest of the recent runs, since a backfill that overruns delays the job that it went ahead of."""

    def __init__(self) -> None:
        self._runtimes: dict[str, deque[float]] = {}

    def learn(self, ended: JobEnded) -> None:
        if ended.state is JobState.SUCCEEDED and ended.runtime is not None and ended.task not in (ANY_TASK, COMMAND):
            self._runtimes.setdefault(ended.task, deque(maxlen=MAX_SAMPLES)).append(ended.runtime)

    def of(self, job: WaitingJob) -> float | None:
        if job.spec.estimate or job.spec.endless:
            return job.spec.estimate
        runtimes = self._runtimes.get(job.task, ())
        return max(*runtimes, 0.001) if len(runtimes) >= MIN_SAMPLES else None
