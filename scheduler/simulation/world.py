"""Stand in for Redis and the nodes: submit jobs on time, run what the engine places, and tell it what ends."""

import math
from collections import deque
from dataclasses import replace
from itertools import count

from allotment.model.records import Booking, BookingReleased, JobEnded, JobState
from allotment.scheduler.engine import Engine
from allotment.scheduler.queueing.timers import Timers
from allotment.scheduler.simulation.stories import Run, Story
from allotment.scheduler.simulation.workload import Workload


class World:
    def __init__(self, workload: Workload) -> None:
        bookings = count()
        self.now = 0.0
        self.engine = Engine(workload.default_policy, lambda: f"simulated-{next(bookings)}")
        self.stories = {script.job.id: Story(script) for script in workload.scripts}
        self._arrivals = deque(sorted(self.stories.values(), key=lambda story: story.script.submit_at))
        self._endings = Timers()
        self._versions = count()
        self.engine.apply([workload.config, *workload.nodes])

    def run(self, until: float = math.inf) -> None:
        while (moment := self._next_moment()) <= until and moment < math.inf:
            self.now = moment
            for job_id in self._endings.take_due(moment):
                self._end(self.stories[job_id], self.stories[job_id].script.outcome)
            while self._arrivals and self._arrivals[0].script.submit_at <= moment:
                self._submit(self._arrivals.popleft())
            plan = self.engine.plan(moment)
            for placement in plan.placements:
                self._start(self.stories[placement.job.id], placement.booking)
            for expiry in plan.expiries:
                self._end(self.stories[expiry.job.id], expiry.state, expiry.reason)

    def _next_moment(self) -> float:
        arrival = self._arrivals[0].script.submit_at if self._arrivals else math.inf
        return max(min(arrival, self._endings.next_due, self.engine.next_wake), self.now)

    def _submit(self, story: Story) -> None:
        number = next(self._versions)
        story.job = replace(story.script.job, order=number, version=number)
        self.engine.apply([story.script.booking or story.job])
        if story.script.booking:
            self._start(story, story.script.booking)

    def _start(self, story: Story, booking: Booking) -> None:
        story.state = JobState.RUNNING
        story.runs.append(Run(booking, self.now))
        self._endings.set(story.id, self.now + story.script.duration)

    def _end(self, story: Story, state: JobState, reason: str | None = None) -> None:
        story.state, story.reason, story.ended = state, reason, self.now
        self.engine.apply([JobEnded(story.id, state, reason or "")])
        if run := story.last_run:
            run.ended = self.now
            self.engine.apply([BookingReleased(run.booking.id)])
