"""Reading a job that a node has claimed or has a chore for. What cannot be read fails the job, and not the node."""

from allotment.model.calls import ShownCall
from allotment.model.payload import READS_ENTRY, Blob
from allotment.store import decoding
from allotment.store.invalid_records import problem_of
from allotment.store.jobs.attempts import JobRecord


def job_to_run(fields: decoding.Fields, payload: bytes) -> tuple[JobRecord, Blob]:
    """The payload is marked as unreadable if the record is, which makes the attempt end as invalid."""
    try:
        decoding.job_spec(fields["spec"], None)
        job = JobRecord.from_fields(fields)
        if not job.task_id.isprintable():
            raise ValueError(f"the task id {job.task_id!r:.80} is not printable")
    except Exception as error:
        return JobRecord.from_fields(decoding.bare_job(fields)), Blob({"unreadable": problem_of(error)})
    message = _payload(payload)
    job.sender_reads_entry = bool(message.head.get(READS_ENTRY))
    if "command" in message.head:
        job.keep(ShownCall.of_command(message.head["command"]))
    return job, message


def job_of_chore(fields: decoding.Fields, payload: bytes) -> tuple[JobRecord, Blob]:
    """Settling needs little of the record, so a job that failed as invalid still gets its errbacks."""
    try:
        decoding.job_spec(fields["spec"], None)
        job = JobRecord.from_fields(fields)
    except Exception as error:
        job = JobRecord.from_fields(decoding.bare_job(fields))
        if not job.state.final:
            return job, Blob({"unreadable": problem_of(error)})
    return job, _payload(payload)


def _payload(data: bytes) -> Blob:
    """A header may be of a type that only its sender has registered with kombu."""
    try:
        return Blob.from_bytes(data)
    except Exception as error:
        return Blob({"unreadable": f"its headers cannot be decoded: {error}"})
