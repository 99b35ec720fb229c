"""The part of `allot apply` that submits a file's jobs and sets its configuration."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from allotment.cli.flags import Given
from allotment.cli.stuck import warn_of_stuck_jobs
from allotment.cli.tables import amounts, cause, clipped, tally
from allotment.cli.text import counted, say, tell
from allotment.client.job import Job, each_completed
from allotment.client.requests import new_jobs, submit_jobs
from allotment.model.config import ClusterConfig
from allotment.model.files import JobFile
from allotment.model.quantities import plain_amounts
from allotment.model.records import JobState
from allotment.model.views import JobInfo
from allotment.store import cluster
from allotment.store.submission import NewJob

MAX_FAILURES_SHOWN = 20


def prepare_jobs(given: Given, file: JobFile) -> Callable[[], "AppliedJobs"]:
    return partial(AppliedJobs, given, file.config, new_jobs(given.store, file.jobs, file.places))


class AppliedJobs:
    def __init__(self, given: Given, config: ClusterConfig, jobs: Sequence[NewJob]) -> None:
        change = config if config.to_fields() else None
        if change and not jobs:
            cluster.configure(given.store, change)
        self._store = given.store
        self._config = config
        self._names = [job.name for job in jobs]
        self._jobs = [given.client._handle(*ids) for ids in submit_jobs(given.store, jobs, change)]
        self._ended: dict[Job, JobInfo] = {}

    def announce(self, as_json: bool) -> None:
        if not as_json:
            for job, name in zip(self._jobs, self._names, strict=True):
                say(f"{job.id} {name or ''}".rstrip())
            submitted = [f"submitted {counted(len(self._jobs), 'job')}"] if self._jobs else []
            if done := [*submitted, *_changes(self._config)]:
                tell("; ".join(done))
        warn_of_stuck_jobs(self._store, [job.id for job in self._jobs], expect_whole_gangs=True)

    def wait(self, as_json: bool) -> bool:
        ended = self._ended = _wait_for(self._jobs)
        if ended and not as_json:
            say(f"{counted(len(ended), 'job')}: {tally(Counter(info.state for info in ended.values()))}")
        # A job is skipped either after a failure, which counts by itself, or for want of one.
        failures = [ended[job] for job in self._jobs if ended[job].state in (JobState.FAILED, JobState.CANCELLED)]
        _tell_failures(failures)
        return not failures

    def report(self) -> dict[str, Any]:
        return {"policy": self._config.policy, "jobs": [self._ended.get(job) or job.info() for job in self._jobs]}


def _changes(change: ClusterConfig) -> Iterator[str]:
    if change.policy:
        yield f"the policy is {change.policy}"
    if change.control_cost is not None:
        yield f"the control cost is {amounts(plain_amounts(change.cost)) or 'none'}"
    for name, group in (change.groups or {}).items():
        yield f"{'set' if group else 'removed'} group {name}"


def _wait_for(submitted: list[Job]) -> dict[Job, JobInfo]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    ended: dict[Job, JobInfo] = {}
    counts: Counter[JobState] = Counter()
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), "{task.description}")
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
        bar = progress.add_task("", total=len(submitted))
        # A job that someone retries just as it fails is unfinished again by the time it is read.
        while pending := [job for job in submitted if job not in ended]:
            for job in each_completed(pending, None):
                if (info := job.info()).state.final:
                    ended[job] = info
                    counts[info.state] += 1
                    progress.update(bar, advance=1, description=tally(counts))
    return ended


def _tell_failures(failures: list[JobInfo]) -> None:
    for info in failures[:MAX_FAILURES_SHOWN]:
        tell(f"job {info.name or info.id} {info.state}: {clipped(cause(info.reason, info.message))}")
    if len(failures) > MAX_FAILURES_SHOWN:
        tell(f"and {len(failures) - MAX_FAILURES_SHOWN} more; see `allot jobs --state failed,cancelled`")
