"""The main app with tasks whose process has a mishap just after its commit has started a successor."""

import json
import math
import os
import signal
from pathlib import Path

import allotment
from allotment.celery_glue.producers import interceptor
from allotment.workers.agent import heartbeats
from allotment.workers.executor import ending, handover
from tests.support.apps.main import app, note, wait_for_gate

# A busy machine must not keep a handover from happening.
handover.BRIEF_HOOKS = handover.LEAST_SAMPLED_AGE = math.inf
if "TEST_GIVES_BACK" not in os.environ:
    heartbeats.HELD_UP_AFTER = math.inf


class Unlucky(app.Task):
    def after_return(self, status, result, task_id, args, *rest):
        label, mishap = args
        mark = Path(os.environ["TEST_FOLDER"]) / mishap
        if interceptor.get()._committer.successor and allotment.current().node == "a" and not mark.exists():
            mark.touch()
            note("mishap", label)
            os.kill(*((os.getpid(), signal.SIGKILL) if mishap == "crash" else (os.getppid(), signal.SIGTERM)))


class LateSettlement(ending.Settlement):
    """Once, it waits at a gate after a handover. The test may kill its process there."""

    def run(self, *arguments):
        mark, successor = Path(os.environ["TEST_FOLDER"]) / "settling", interceptor.get()._committer.successor
        if successor and self._job.task == "add" and not mark.exists():
            mark.touch()
            note("settling", successor=json.loads(successor[0])["id"])
            wait_for_gate("settling")
        super().run(*arguments)


ending.Settlement = LateSettlement


@app.task(name="brief", base=Unlucky)
def brief(label, mishap):
    note("start", label)
    return label
