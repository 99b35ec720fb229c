"""What a word on the command line stands for, as jobs, workflows and rollouts share the commands."""

from contextlib import suppress

from allotment.model.errors import InvalidInput, UnknownJob
from allotment.model.prerequisites import WORKFLOW
from allotment.store import jobs
from allotment.store.connection import Store
from allotment.store.rollouts import records
from allotment.store.rollouts.steps import step_job


def job_named(store: Store, text: str) -> str:
    """Return the id of a job or a workflow, or of a rollout's step that is given as ROLLOUT/TARGET/STEP."""
    try:
        return jobs.complete_id(store, text)
    except UnknownJob:
        name, _, path = text.partition("/")
        if (rollout_id := _rollout_or_none(store, name)) is None:
            raise
    if not path:
        raise InvalidInput(f"{name!r} is a rollout; see `allot rollouts {name}`, or name a step as {name}/TARGET/STEP")
    return step_job(store, rollout_id, path)


def rollout_named(store: Store, text: str) -> str | None:
    """Return the id of the rollout that a text stands for, unless it stands for a job or a workflow instead.

    A whole id comes before a name, and a name before the start of an id. Of two with one name, the unfinished is meant.
    """
    if (rollout_id := _rollout_or_none(store, text)) is None or rollout_id == text:
        return rollout_id
    try:
        job = jobs.find(store, job_id := jobs.complete_id(store, text))
    except UnknownJob:
        return rollout_id
    rollout = records.read(store, rollout_id)
    names_rollout = rollout.fields["name"] == text
    names_workflow = job.fields["task"] == WORKFLOW and job.fields["name"] == text
    if job_id == text:
        return None
    if names_rollout != names_workflow:
        return rollout_id if names_rollout else None
    if names_rollout and rollout.state.final != job.state.final:
        return None if rollout.state.final else rollout_id
    raise InvalidInput(f"{text!r} stands for both job {job_id} and rollout {rollout_id}; give one of these ids")


def _rollout_or_none(store: Store, text: str) -> str | None:
    with suppress(UnknownJob):
        return records.find(store, text)
    return None
