"""The running of a command job, which is an argument list with no shell."""

import logging
import subprocess

from billiard.common import human_status
from celery import current_app

from allotment.broker_config.logs import log_job
from allotment.model.environment import CommandLine, StoredCommand
from allotment.model.errors import InvalidInput
from allotment.model.payload import JSON, Blob
from allotment.model.reasons import EndReason, Requeue
from allotment.model.records import JobState
from allotment.store.jobs.attempts import FinalState
from allotment.store.nodes.membership import Interruption
from allotment.workers.executor.command_launch import prepare_launch
from allotment.workers.executor.committer import Committer
from allotment.workers.executor.extensions.base import JobExtension


def run_command(extension: JobExtension, command: StoredCommand, committer: Committer) -> Interruption | None:
    """Commit how the command ended, or return the cause if a signal killed it, which is a crash."""
    try:
        line = CommandLine.from_stored(command)
        argv, env, cwd = prepare_launch(line, extension.command, extension.store.address, current_app)
        process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, env=env, cwd=cwd)
    except InvalidInput as error:
        final_state, outcome = FinalState(JobState.FAILED, EndReason.ERROR, str(error)), Blob()
    except OSError as error:
        final_state, outcome = (
            FinalState(
                JobState.FAILED, EndReason.ERROR, f"cannot run {error.filename or line.argv[0]!r}: {error.strerror}"
            ),
            Blob(),
        )
    else:
        status = process.wait()
        if status < 0:
            return Interruption(EndReason.CRASHED, f"the command was killed by {human_status(status)}", Requeue.COUNTED)
        final_state = (
            FinalState(JobState.FAILED, EndReason.ERROR, f"exit status {status}")
            if status
            else FinalState(JobState.SUCCEEDED)
        )
        outcome = Blob({"content_type": JSON}, str(status).encode())
    committer.commit(final_state, outcome)
    if final_state.state is JobState.FAILED:
        log_job(extension.claim.job.id, "failed", logging.ERROR, task="command", message=final_state.message)
    committer.begin_hooks()
    return None
