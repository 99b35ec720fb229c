"""The simulator, which stands in for Redis and the nodes around the real engine."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from operator import attrgetter

from allotment.model.measured import MeasuredRun
from allotment.model.quantities import format_duration
from allotment.model.reasons import EndReason
from allotment.model.records import (
    Booking,
    BookingReleased,
    GangMembership,
    JobEnded,
    JobState,
    RateClocks,
    Rebooking,
    WaitingJob,
)
from allotment.policy.sizing.careful_start import needs_care
from allotment.policy.workflows.explain import explain_holdups
from allotment.scheduler.engine.engine import Engine
from allotment.scheduler.queue.timers import Timers
from allotment.scheduler.simulation.dry_run import WaitExplainer
from allotment.scheduler.simulation.gangs import GangTracker, SimulatedGang
from allotment.scheduler.simulation.job_histories import JobHistory, JobRun
from allotment.scheduler.simulation.node_watch import Kill, NodeWatch
from allotment.scheduler.simulation.workload import Workload

# No WaitReason, since only a simulation knows of a job before it is submitted.
NOT_SUBMITTED = "not_submitted"
# The delay after a job's first memory kill, which doubles with each, as on a node with default settings.
CRASH_BACKOFF, MAX_BACKOFF = 1.0, 300.0
# If nodes only give jobs back for this long, and nothing else is to come, they always will.
STUCK_AFTER = 60.0
_JOB_FIELDS = attrgetter(*WaitingJob.__dataclass_fields__)


class Simulator:
    """A discrete-event simulation: it submits jobs on time, runs what the engine places, and tells it what ends.

    Nothing takes time but jobs. At one moment, endings come first, then submissions, then the engine's cycle.
    Nodes watch their jobs only if some job has `uses`.
    """

    def __init__(self, workload: Workload, reserve_after: float, grace: float) -> None:
        """`grace` is how long a preempted job keeps its room."""
        bookings = count()
        self.workload = workload
        self.histories = [JobHistory(workload_job) for workload_job in workload.workload_jobs]
        self.replicas = [JobRun(booking, 0.0, 0.0) for booking in workload.replicas]
        self.now = 0.0
        self.stopped = False
        self._until = math.inf
        self._finished = 0
        self._grace = grace
        self._engine = Engine(
            workload.default_policy, lambda: f"simulated-{next(bookings)}", reserve_after=reserve_after, grace=grace
        )
        self._by_id = {history.job.id: history for history in self.histories}
        self._by_task_id = {history.workload_job.task_id or history.job.id: history for history in self.histories}
        self._arrivals = deque(sorted(self.histories, key=lambda history: history.workload_job.submit_at))
        self._gangs = GangTracker()
        self._endings = Timers()
        self._evictions = Timers()
        self._versions = count()
        self._any_uses = any(workload_job.uses for workload_job in workload.workload_jobs)
        self._known_memory = {each.job.subject for each in workload.workload_jobs if "memory" in each.uses}
        self._known_memory.update(stored.subject for stored in workload.learned)
        self._watches: dict[str, NodeWatch] = {}
        self._held: dict[JobHistory, Booking] = {}
        self._looks = Timers()
        self._progressed_at = 0.0
        self._engine.apply(workload.learned)
        self._engine.apply([workload.config, RateClocks(workload.rate_clocks), *workload.nodes, *workload.replicas])
        self._engine.ledger.refresh()
        self.usages = self._engine.ledger.usages

    def run(self, until: float = math.inf, on_step: Callable[[], None] = lambda: None) -> None:
        """Go on until nothing more can happen, or through all that happens at `until`."""
        self._until = until
        while self._finished < len(self.histories) and (moment := self._next_moment()) < math.inf:
            if moment > until:
                self.now, self.stopped = until, True
                break
            self.now = moment
            self._end_what_is_due()
            self._submit_what_is_due()
            self._run_cycle()
            for node in self._looks.take_due(self.now):
                self._look_at(node)
            on_step()

    @property
    def progress(self) -> float:
        """From 0 to 1, by jobs or by the clock, whichever will end the run first."""
        return max(self._finished / max(len(self.histories), 1), self.now / self._until if self._until else 1)

    def explain(self) -> None:
        """Give each job that is left waiting its reason. This looks at every node, so it is done on request."""
        waiting = self._engine.waiting
        explainer = WaitExplainer(self._engine, self.now, waiting.values())
        started = {history.job.id for history in self.histories if history.state is JobState.RUNNING}
        unfinished = [self._with_endings(history.job) for history in self.histories if not history.state.final]
        held = explain_holdups(unfinished, started, self.now)
        for job in waiting.values():
            history, why = self._history_of(job), held.get(job.id) or explainer.explain(job)
            history.reason, history.message, history.feasible = why.reason, why.message, why.feasible
        for history in self._held:
            history.reason, history.message = EndReason.NO_ROOM, "its node is not sure that it has room for it"
        for history in self._arrivals:
            history.reason = NOT_SUBMITTED

    def _next_moment(self) -> float:
        arrival = self._arrivals[0].workload_job.submit_at if self._arrivals else math.inf
        moment = min(arrival, self._endings.next_due, self._evictions.next_due, self._engine.next_wake)
        if moment < math.inf or self.now < self._progressed_at + STUCK_AFTER:
            moment = min(moment, self._looks.next_due)
        return max(moment, self.now)

    def _in(self, seconds: float) -> float:
        # Rounded, so that a job of 0.2 s that starts at 0.1 is gone for one that is submitted at 0.3.
        return max(round(self.now + seconds, 9), self.now)

    def _end_what_is_due(self) -> None:
        for job_id in self._endings.take_due(self.now):
            history = self._by_id[job_id]
            workload_job, timeout = history.workload_job, history.job.spec.timeout
            if timeout is not None and workload_job.duration > timeout:
                self._end(
                    history, JobState.FAILED, EndReason.TIMEOUT, f"it ran past its limit of {format_duration(timeout)}"
                )
            else:
                self._end(history, workload_job.outcome)
        for job_id in self._evictions.take_due(self.now):
            self._evict(self._by_id[job_id])

    def _submit_what_is_due(self) -> None:
        formed: dict[SimulatedGang, None] = {}
        while self._arrivals and self._arrivals[0].workload_job.submit_at <= self.now:
            history = self._arrivals.popleft()
            workload_job, gang = history.workload_job, self._gangs.join(history)
            history.order, self._progressed_at = next(self._versions), self.now
            if workload_job.booking:
                self._engine.apply([workload_job.booking])
                self._place(history, workload_job.booking, workload_job.elapsed, may_hold=False)
            else:
                if history.job.after and history.job.after.started:
                    history.state, history.began = JobState.RUNNING, self.now
                self._enqueue(history, GangMembership(gang.id) if gang else None)
            if gang and gang.formed:
                formed[gang] = None
        for gang in formed:
            self._enqueue_gang(gang)

    def _run_cycle(self) -> None:
        plan = self._engine.plan(self.now)
        for placement in plan.placements:
            self._place(self._history_of(placement.job), placement.booking)
        for preemption in plan.preemptions:
            if (victim := self._by_id[preemption.booking.job]) in self._held:
                self._give_back(victim)
            else:
                self._evictions.set(preemption.booking.job, self._in(self._grace))
        for expiry in plan.expiries:
            history = self._history_of(expiry.job)
            if expiry.state.final:
                self._end(history, expiry.state, expiry.reason or None, expiry.message or None)
            else:
                history.state, history.began = expiry.state, self.now

    def _history_of(self, job: WaitingJob) -> JobHistory:
        """Also note when it became ready, which the engine's copy of a job says once its prerequisites are met."""
        history = self._by_id[job.id]
        if history.ready is None and job.after is None and not history.runs:
            history.ready = job.ready_at
        return history

    def _enqueue(
        self, history: JobHistory, membership: GangMembership | None = None, ready_at: float | None = None
    ) -> None:
        assert history.order is not None
        if ready_at is None:
            ready_at = self.now if history.runs else history.job.ready_at
        # A copy, which `replace` takes several times as long to make.
        job = WaitingJob(*_JOB_FIELDS(self._with_endings(history.job)))
        job.order, job.version, job.ready_at, job.gang = history.order, next(self._versions), ready_at, membership
        job.least_memory = history.least_memory or job.least_memory
        if history.given_back or (history.runs and any(run.preempted for run in history.runs)):
            job = job.after_preemption()
        self._engine.apply([job])

    def _with_endings(self, job: WaitingJob) -> WaitingJob:
        if (after := job.after) is None:
            return job
        parents = ((edge.parent, self._by_task_id.get(edge.parent)) for edge in (*after.edges, *after.members))
        ended = {task_id: parent.state for task_id, parent in parents if parent and parent.state.final}
        return replace(job, after=replace(after, ended={**after.ended, **ended}))

    def _enqueue_gang(self, gang: SimulatedGang, ready_at: float | None = None) -> None:
        waiting = gang.members_in(JobState.WAITING)
        for member in waiting:
            self._enqueue(member, GangMembership(gang.id, len(waiting)), ready_at if member.runs else None)

    def _place(self, history: JobHistory, booking: Booking, elapsed: float = 0.0, may_hold: bool = True) -> None:
        held = may_hold and bool(history.workload_job.uses) and needs_care(booking)
        if self._any_uses:
            if booking.node not in self._watches:
                self._watches[booking.node] = NodeWatch(self._engine.ledger.usages[booking.node])
            self._watches[booking.node].add(history, booking, self.now, held)
            self._looks.set(booking.node, self.now)
        if held:
            history.state, self._held[history] = JobState.PLACED, booking
        else:
            self._start(history, booking, elapsed)

    def _start(self, history: JobHistory, booking: Booking, elapsed: float = 0.0) -> None:
        history.state, self._progressed_at = JobState.RUNNING, self.now
        history.runs.append(JobRun(booking, self.now, elapsed))
        length = min(history.workload_job.duration, history.job.spec.timeout or math.inf)
        self._endings.set(history.job.id, self._in(length - elapsed))

    def _look_at(self, node: str) -> None:
        """Do what the node would about what its jobs use."""
        watch = self._watches[node]
        for history, resized in watch.sample(self.now):
            history.runs[-1].resizes += ((self.now, resized),)
            self._engine.apply([Rebooking(resized, 0)])
        while kill := watch.next_kill():
            self._kill(kill)
        for history, booking in watch.admit(self.now):
            if booking is None:
                self._give_back(history)
                continue
            if booking is not self._held.pop(history):
                self._engine.apply([Rebooking(booking, 0)])
            self._start(history, booking)
        if (due := watch.next_look(self.now)) < math.inf:
            self._looks.set(node, round(due, 9))

    def _give_back(self, history: JobHistory) -> None:
        booking = self._held.pop(history)
        self._watches[booking.node].remove(history, self.now, succeeded=False)
        self._engine.apply([BookingReleased(booking.id)])
        history.state, history.given_back = JobState.WAITING, True
        self._enqueue(history)

    def _leave_node(self, history: JobHistory) -> JobRun | None:
        if run := history.last_run:
            run.ended = self._progressed_at = self.now
            self._endings.cancel(history.job.id)
            self._evictions.cancel(history.job.id)
            if watch := self._watches.get(run.booking.node):
                watch.remove(history, self.now, history.state is JobState.SUCCEEDED)
            self._engine.apply([BookingReleased(run.booking.id, self._measured(history, run))])
        return run

    def _measured(self, history: JobHistory, run: JobRun) -> MeasuredRun | None:
        """Without `uses` only a run time is known, which is kept from any task of which more is."""
        job, uses, complete = history.job, history.workload_job.uses, history.state is JobState.SUCCEEDED
        if not job.subject or (job.subject in self._known_memory and "memory" not in uses):
            return None
        if not (uses or (complete and job.task)):
            return None
        memory, cpu = run.killed_at or uses.get("memory", 0), uses.get("cpu", run.booking.needs.get("cpu", 0))
        seconds = self.now - run.started + run.elapsed
        return MeasuredRun(job.subject, job.spec.input_size, memory, cpu, seconds, complete)

    def _kill(self, kill: Kill) -> None:
        """It starts again with twice the memory, if it and the rest of its gang have an attempt left."""
        history, run = kill.history, kill.history.runs[-1]
        run.killed_at, members = kill.reached, self._running_with(history)
        if any(member.spent_attempts + 1 >= member.job.spec.max_attempts for member in members):
            return self._end(history, JobState.FAILED, EndReason.OUT_OF_MEMORY, kill.message)
        booked = run.latest_booking.needs.get("memory", 0)
        is_declared = booked and "memory" not in run.booking.learned
        history.least_memory = 2 * (booked if is_declared else max(booked, kill.reached))
        backoff = min(CRASH_BACKOFF * 2 ** min(history.spent_attempts, 30), MAX_BACKOFF)
        for member in members:
            member.spent_attempts += 1
        return self._requeue(members, self._in(backoff))

    def _evict(self, history: JobHistory) -> None:
        if history.state is JobState.RUNNING:
            members = self._running_with(history)
            for member in members:
                member.runs[-1].preempted = True
            self._requeue(members, self.now)

    def _running_with(self, history: JobHistory) -> list[JobHistory]:
        gang = self._gangs.of(history)
        return gang.members_in(JobState.RUNNING) if gang else [history]

    def _requeue(self, members: list[JobHistory], ready_at: float) -> None:
        """A job or a gang waits again in its old place, and will start from the beginning."""
        gang = self._gangs.of(members[0])
        for member in members:
            run = self._leave_node(member)
            assert run is not None
            member.state, run.requeued = JobState.WAITING, True
            self._enqueue(member, GangMembership(gang.id) if gang else None, ready_at)
        if gang and gang.formed:
            self._enqueue_gang(gang, ready_at)

    def _end(self, history: JobHistory, state: JobState, reason: str | None = None, message: str | None = None) -> None:
        """End a job, and with it the rest of its gang unless it succeeded."""
        if history.state.final:
            return
        self._end_alone(history, state, reason, message)
        if (gang := self._gangs.of(history)) is None:
            return
        if not gang.formed:
            self._gangs.leave(history)
        elif state is not JobState.SUCCEEDED:
            for member in gang.members:
                if not member.state.final:
                    self._end_alone(member, state, EndReason.GANG, f"member {history.workload_job.name} {state}")

    def _end_alone(self, history: JobHistory, state: JobState, reason: str | None, message: str | None) -> None:
        if waiting := self._engine.waiting.get(history.job.id):
            self._history_of(waiting)
        history.state, history.reason, history.message, history.ended = state, reason, message, self.now
        self._finished += 1
        run = history.last_run
        runtime = self.now - run.started + run.elapsed if run else None
        self._engine.apply(
            [JobEnded(history.job.id, state, reason or "", history.job.task, runtime, history.workload_job.task_id)]
        )
        self._leave_node(history)
