"""The backlog's learning: it takes in what nodes measure, and has the queues that it concerns looked at again.

A job is sized as it arrives and again when its turn comes, so a change costs nothing for the jobs behind the first.
"""

import math
from collections.abc import Sequence
from itertools import islice

from allotment.model.measured import PROGRAM, MeasuredRun
from allotment.model.records import COMMAND, Booking, WaitingJob
from allotment.policy.sizing.sizer import MAX_TASKS, Sizer
from allotment.policy.sizing.task_usage import TRIVIAL_SECONDS, TaskUsage
from allotment.policy.sizing.usage_model import Run
from allotment.scheduler.cluster.ledger import Ledger, NodeChange
from allotment.scheduler.cluster.prospects import Prospects
from allotment.scheduler.queue.shape_queues import ShapeQueue, ShapeQueues

REVIEWED_A_CYCLE = 200


class Learning:
    """The engine's Sizer, kept up to date from events. `unsaved` names the subjects that have new runs."""

    def __init__(self, ledger: Ledger, sizer: Sizer, queues: ShapeQueues, prospects: Prospects) -> None:
        self.sizer = sizer
        self.size, self.estimate = self.sizer.size, self.sizer.estimate
        self.unsaved: dict[str, None] = {}
        self._ledger = ledger
        self._queues = queues
        self._prospects = prospects
        self._changed: dict[str | None, None] = {}
        self._to_review: dict[ShapeQueue, None] = {}
        self._replicas: dict[str, Booking] = {}
        ledger.subscribe(NodeChange.LAYOUT, self._note_new_ceilings)

    @property
    def has_work(self) -> bool:
        return bool(self._changed or self._to_review)

    def note_run(self, measured: MeasuredRun) -> None:
        usage = self.sizer.usage_of(subject := measured.subject)
        # Only for speed: one more of a stream of jobs that do nothing would change nothing.
        if usage.is_trivial and not (measured.memory or measured.cpu) and measured.seconds < TRIVIAL_SECONDS:
            return
        run, before = Run(*measured[1:]), usage.model.seconds(None) or math.inf
        usage.add(run)
        self.unsaved[subject] = None
        if len(self.unsaved) > MAX_TASKS:
            del self.unsaved[next(iter(self.unsaved))]
        self._note_change(subject)
        if (length := _shorter_estimate(usage, run, before)) is not None:
            self._queues.note_shorter_estimate(COMMAND if subject.startswith(PROGRAM) else subject, length)

    def note_booked(self, booking: Booking) -> None:
        if booking.shown:
            self.sizer.note_shown(booking)
            self._note_change(booking.shown.subject)

    def note_released(self, booking: Booking) -> None:
        usage = self.sizer.tasks.get(booking.shown.subject) if booking.shown else None
        if booking.shown and usage and usage.shown.pop(booking.id, None):
            self._note_change(booking.shown.subject)

    def size_all(self, jobs: Sequence[WaitingJob]) -> bool:
        """Size a job or a gang, and say whether any amount changed."""
        return self.sizer.size_gang(jobs, self._prospects.could_start) if jobs[0].gang else self.size(jobs[0])

    def review_some(self) -> list[WaitingJob]:
        """Wake some of the parked queues whose amounts or positions have changed. Return the resized first jobs."""
        if self._replicas != self._ledger.endless:
            self._replicas = dict(self._ledger.endless)
            self._note_new_ceilings()
        if not self._to_review:
            for subject in self._changed:
                self._to_review |= self._queues.parked_by_subject.get(subject, {})
            self._changed = {}
        resized: list[WaitingJob] = []
        for queue in list(islice(self._to_review, REVIEWED_A_CYCLE)) if self._to_review else ():
            del self._to_review[queue]
            if queue and queue.parked and self.size_all(queue.next_jobs()):
                self._queues.wake_queue(queue)
                resized.append(queue.first)
            elif queue and queue.parked and self._queues.update_position(queue):
                self._queues.wake_queue(queue)
        return resized

    def _note_change(self, subject: str) -> None:
        self.sizer.forget_sizes(subject)
        if subject in self._queues.parked_by_subject:
            self._changed[subject] = None

    def _note_new_ceilings(self) -> None:
        self.sizer.forget_ceilings()
        self._changed |= dict.fromkeys(self._queues.parked_by_subject)


def _shorter_estimate(usage: TaskUsage, run: Run, before: float) -> float | None:
    """Return a length that the task's jobs may now fit in, if its estimate is its first or much shorter."""
    estimate = usage.model.seconds(None)
    if estimate is None or estimate >= before / 2:
        return None
    return estimate if run.input_size is None else 0.0
