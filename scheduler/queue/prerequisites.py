"""The jobs that wait for other jobs to end, and the progress of workflows and approvals.

An ending touches only the jobs that wait for it, each at a fixed cost and a few at a time.
"""

import math
from collections import OrderedDict, deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from allotment.model.prerequisites import APPROVAL, Edge, StoredPrerequisites
from allotment.model.quantities import format_duration
from allotment.model.reasons import EndReason
from allotment.model.records import Expiry, JobEnded, JobState, WaitingJob
from allotment.policy.workflows.parent_endings import ParentEndings
from allotment.scheduler.queue.job_queue import AT_ONCE
from allotment.scheduler.queue.timers import Timers


@dataclass(slots=True)
class _Held:
    """A held job. `members` is set for a workflow. `delayed` says that an ending or a start came while it was held."""

    job: WaitingJob
    after: StoredPrerequisites
    parents: ParentEndings
    members: ParentEndings | None
    started: bool
    delayed: bool = False
    dropped_with: str | None = None


class _Ending(NamedTuple):
    """How a parent ended, and its children that have yet to learn of it."""

    parent: str
    state: JobState
    origin: str | None
    children: Iterator[_Held]


class _Index(dict[str, dict[str, _Held]]):
    """Held jobs by a key and then by id, in the order that they were added."""

    def add(self, key: str, held: _Held) -> None:
        self.setdefault(key, {})[held.job.id] = held

    def discard(self, key: str, job_id: str) -> None:
        if key in self:
            self[key].pop(job_id, None)
            if not self[key]:
                del self[key]


class Prerequisites:
    """Held jobs by their parents. Workflows and approvals are never released: they need no node, and end from here."""

    def __init__(self) -> None:
        self._held: dict[str, _Held] = {}
        self._children = _Index()
        self._before_start = _Index()
        self._running = _Index()
        self._next_runs = _Index()
        self._nested_next_runs = _Index()
        self._origins: dict[str, str] = {}
        self._endings: deque[_Ending] = deque()
        self._to_review: OrderedDict[str, None] = OrderedDict()
        self._ready: OrderedDict[str, WaitingJob] = OrderedDict()
        self._decided: OrderedDict[str, Expiry] = OrderedDict()
        self._timeouts = Timers()

    @property
    def next_wake(self) -> float:
        """When `take_ready` or `take_ended` has something to give."""
        return -math.inf if self.may_release_more or self._decided else self._timeouts.next_due

    @property
    def may_release_more(self) -> bool:
        return bool(self._endings or self._to_review or self._ready)

    def hold(self, job: WaitingJob) -> bool:
        """Say whether a job that has begun to wait must be kept from the queue, and if so keep it."""
        if (after := job.after) is None:
            return False
        self._drop(job.id)
        members = ParentEndings(after.members, "all", after.ended) if after.members else None
        parents = ParentEndings(() if after.started else after.edges, after.join, after.ended)
        held = self._held[job.id] = _Held(job, after, parents, members, started=False)
        for parent in self._awaited(held):
            self._children.add(parent, held)
        if after.started:
            self._start(held)
        self._to_review[job.id] = None
        return True

    def forget(self, job_id: str) -> None:
        """A job no longer waits. It may not have been held. A workflow that has started stays until it has ended."""
        if (held := self._held.get(job_id)) and not held.started:
            self._drop(job_id)

    def ended(self, event: JobEnded) -> None:
        """Any job has ended."""
        if not (self._held or self._origins):
            return
        self._drop(event.id)
        origin = self._origins.pop(event.id, None)
        for member in self._before_start.pop(event.id, ()):
            self._held[member].dropped_with = origin or f"its workflow was {event.state}"
            self._to_review[member] = None
        parent, origin = event.task_id or event.id, origin if event.state is JobState.SKIPPED else None
        if not event.continued and (children := self._children.pop(parent, None)):
            self._endings.append(_Ending(parent, event.state, origin, iter(children.values())))

    def awaited_by(self, job: WaitingJob) -> Collection[str]:
        """The ids of the unfinished jobs that a held job comes after. They inherit its priority."""
        held = self._held.get(job.id)
        return [edges[0].job or parent for parent, edges in self._awaited(held).items()] if held else ()

    def take_ready(self, now: float) -> list[WaitingJob]:
        """Some held jobs that may now queue, as copies with no `after` whose wait counts from their release."""
        if not self.may_release_more:
            return []
        self._review(now)
        ready = list(islice(self._ready.values(), AT_ONCE))
        for job in ready:
            self._drop(job.id)
        return ready

    def take_ended(self, now: float, limit: int) -> list[Expiry]:
        """Held jobs that will never run, and verdicts. One whose state is RUNNING is the start of a workflow."""
        if self.next_wake > now:
            return []
        self._review(now)
        for job_id in self._timeouts.take_due(now, AT_ONCE):
            held = self._held[job_id]
            within = format_duration(held.after.timeout or 0)
            self._decide(held, JobState.FAILED, EndReason.TIMEOUT, f"not answered within {within}")
        taken = []
        while self._decided and limit > 0:
            taken.append(self._decided.popitem(last=False)[1])
            limit -= self._records_touched(taken[-1])
        for expiry in taken:
            self.forget(expiry.job.id)
        return taken

    def _records_touched(self, decision: Expiry) -> int:
        """One script carries out all that is taken, and a workflow's start or skip writes to each of its jobs."""
        if decision.state is JobState.RUNNING:
            return 1 + len(self._held[decision.job.id].after.members)
        return self._unstarted_in(decision.job.id)

    def _unstarted_in(self, job_id: str) -> int:
        return 1 + sum(map(self._unstarted_in, self._before_start.get(job_id, ())))

    def _pass_on_endings(self) -> None:
        for _ in range(AT_ONCE):
            if not self._endings:
                break
            parent, state, origin, children = self._endings[0]
            if (held := next(children, None)) is None:
                self._endings.popleft()
            elif self._held.get(held.job.id) is held:
                held.parents.record(parent, state, origin)
                if held.members:
                    held.members.record(parent, state)
                held.delayed = True
                self._to_review[held.job.id] = None

    def _review(self, now: float) -> None:
        self._pass_on_endings()
        for _ in range(AT_ONCE):
            if not self._to_review:
                break
            self._consider(self._held[self._to_review.popitem(last=False)[0]], now)

    def _consider(self, held: _Held, now: float) -> None:
        job, workflow_id = held.job, held.after.workflow
        if held.started:
            return self._judge(held)
        if held.dropped_with:
            return self._decide(held, JobState.SKIPPED, EndReason.WORKFLOW, held.dropped_with)
        if workflow_id and not (workflow_id in self._held and self._held[workflow_id].started):
            held.delayed = True
            return self._before_start.add(workflow_id, held)
        if held.parents.skips:
            self._origins[job.id] = held.parents.origin
            return self._decide(held, JobState.SKIPPED, EndReason.PREREQUISITE, held.parents.cause)
        if held.parents.pending:
            return None
        if held.members:
            return self._start_in_turn(held)
        ready_at = max(job.ready_at, now) if held.delayed else job.ready_at
        if job.task != APPROVAL:
            self._ready[job.id] = replace(job, after=None, ready_at=ready_at)
        elif held.after.timeout is not None:
            self._timeouts.set(job.id, ready_at + held.after.timeout)
        return None

    def _start_in_turn(self, run: _Held) -> None:
        name, run_id = run.after.name or "", run.job.id
        self._next_runs.add(name, run)
        if run.after.workflow:
            self._nested_next_runs.add(name, run)
        if run.after.simultaneous or (name not in self._running and next(iter(self._next_runs[name])) == run_id):
            self._stop_queueing(name, run_id)
            self._start(run)
            self._decide(run, JobState.RUNNING)
            self._judge(run)
        elif blocker := self._deadlocked_with(run):
            self._stop_queueing(name, run_id)
            message = f"it must wait for run {blocker} of the same name, which cannot end before this one has"
            self._decide(run, JobState.FAILED, EndReason.DEADLOCK, message)

    def _deadlocked_with(self, run: _Held) -> str | None:
        """Find a run of its name that waits for it, by holding it or a nested run whose turn it keeps from coming."""
        waiters, seen = [run], set()
        while waiters:
            for outer in self._around(waiters.pop()):
                name = outer.after.name or ""
                if name == run.after.name:
                    return outer.job.id
                if name not in seen:
                    seen.add(name)
                    waiters += self._nested_next_runs.get(name, {}).values()
        return None

    def _around(self, held: _Held) -> Iterator[_Held]:
        while held.after.workflow in self._held:
            yield (held := self._held[held.after.workflow])

    def _stop_queueing(self, name: str, run_id: str) -> None:
        self._next_runs.discard(name, run_id)
        self._nested_next_runs.discard(name, run_id)

    def _start(self, run: _Held) -> None:
        run.started = True
        self._running.add(run.after.name or "", run)
        self._to_review.update(dict.fromkeys(self._before_start.pop(run.job.id, ())))

    def _judge(self, run: _Held) -> None:
        if run.members and not run.members.pending:
            if failure := run.members.failure:
                self._decide(run, JobState.FAILED, EndReason.UNHANDLED, failure)
            else:
                self._decide(run, JobState.SUCCEEDED)

    def _decide(self, held: _Held, state: JobState, reason: EndReason | None = None, message: str = "") -> None:
        self._decided[held.job.id] = Expiry(held.job, state, reason, message)

    @staticmethod
    def _awaited(held: _Held) -> dict[str, list[Edge]]:
        return held.parents.pending | (held.members.pending if held.members else {})

    def _drop(self, job_id: str) -> None:
        if (held := self._held.pop(job_id, None)) is None:
            return
        for parent in self._awaited(held):
            self._children.discard(parent, job_id)
        self._before_start.discard(held.after.workflow or "", job_id)
        self._timeouts.cancel(job_id)
        for outbox in (self._to_review, self._ready, self._decided):
            outbox.pop(job_id, None)
        if (name := held.after.name) is not None:
            self._running.discard(name, job_id)
            self._stop_queueing(name, job_id)
            if name in self._next_runs:
                self._to_review[next(iter(self._next_runs[name]))] = None
