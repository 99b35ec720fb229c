"""Resolution of a name or the start of an id to a job, a workflow or a rollout, which share several commands."""

import re
from contextlib import suppress

from allotment.client.queries.listing import Query
from allotment.model.abbreviation import some_of
from allotment.model.errors import InvalidInput, UnknownJob
from allotment.model.prerequisites import WORKFLOW
from allotment.store.connection import Store
from allotment.store.decoding import Fields
from allotment.store.jobs import job_records
from allotment.store.rollouts import rollout_records
from allotment.store.rollouts.step_jobs import step_job
from allotment.store.schedules import schedule_records
from allotment.store.services import service_records

# The names of plain jobs have no index.
NAMES_SEARCHED = 1000
_LISTED_ID = re.compile(r"[0-9a-f-]{8,}")


def job_named(store: Store, text: str) -> str:
    """Return the id of a job or a workflow, or of a rollout's step that is given as ROLLOUT/TARGET/STEP."""
    try:
        job_id = job_records.complete_id(store, text)
    except (UnknownJob, InvalidInput) as error:
        name, _, path = text.partition("/")
        # A name such as db may also start several ids.
        no_job = isinstance(error, UnknownJob) or (path and not job_records.run_named(store, name))
        if no_job and (rollout_id := _rollout_or_none(store, name)):
            return _step_named(store, rollout_id, name, path)
        _refuse_other_names(store, text)
        raise
    if job_id != text and job_id.startswith(text) and not _LISTED_ID.fullmatch(text):
        _refuse_other_names(store, text, job_records.find(store, job_id).fields)
    return job_id


def _step_named(store: Store, rollout_id: str, name: str, path: str) -> str:
    if not path:
        raise InvalidInput(f"{name!r} is a rollout; see `allot rollouts {name}`, or name a step as {name}/TARGET/STEP")
    return step_job(store, rollout_id, path)


def _refuse_other_names(store: Store, text: str, match: Fields | None = None) -> None:
    """Or `allot cancel db`, meant for a service or a job of that name, would cancel whichever id starts with db."""
    has_the_name = match is not None and match.get("name") == text
    if match and has_the_name and match["task"] == WORKFLOW:
        return
    if service_records.read(store, [text]):
        raise InvalidInput(f"{text!r} is a service; `allot why {text}` lists the ids of its replicas")
    if has_the_name:
        return
    listed = Query(store, (), {}, None).infos(NAMES_SEARCHED)
    if named := [job.id for job in listed if job.name == text and job.task != WORKFLOW]:
        raise InvalidInput(f"{text!r} is only the name of {some_of('job', named, len(named), 3)}; give an id")
    if schedule_records.read(store, [text]):
        raise InvalidInput(f"{text!r} is a schedule; `allot schedules {text}` lists the ids of its runs")


def rollout_named(store: Store, text: str) -> str | None:
    """Return the id of the rollout that a text stands for, unless it stands for a job or a workflow instead.

    A whole id comes before a name, and a name before the start of an id. Of two with one name, the unfinished is meant.
    """
    try:
        rollout_id = _rollout_or_none(store, text)
    except InvalidInput:
        if any(each.fields["name"] == text for each in rollout_records.live(store)) or not job_records.run_named(
            store, text
        ):
            raise
        return None
    if rollout_id is None or rollout_id == text:
        return rollout_id
    rollout = rollout_records.read(store, rollout_id)
    names_rollout = rollout.fields["name"] == text
    try:
        job = job_records.find(store, job_id := job_records.complete_id(store, text))
    except UnknownJob:
        if not names_rollout:
            _refuse_other_names(store, text)
        return rollout_id
    except InvalidInput:
        if names_rollout and not job_records.run_named(store, text):
            return rollout_id
        raise
    names_workflow = job.fields["task"] == WORKFLOW and job.fields["name"] == text
    if job_id == text:
        return None
    if names_rollout != names_workflow:
        return rollout_id if names_rollout else None
    if names_rollout and rollout.state.final != job.state.final:
        return None if rollout.state.final else rollout_id
    raise InvalidInput(f"{text!r} stands for both job {job_id} and rollout {rollout_id}; give one of these ids")


def root_named(store: Store, text: str) -> str:
    """Return the whole id that `--root` stands for. A service's name and the id of a Celery group are no job's."""
    with suppress(UnknownJob):
        if not service_records.read(store, [text]):
            return rollout_named(store, text) or job_named(store, text)
    return text


def _rollout_or_none(store: Store, text: str) -> str | None:
    with suppress(UnknownJob):
        return rollout_records.find(store, text)
    return None
