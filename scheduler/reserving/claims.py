"""What is done for a line that finds no room: it is parked, and may preempt, or get a reservation when passed."""

import math
from collections.abc import Sequence

from allotment.model.placing.allowances import never_admitting, rates_of, within_quotas
from allotment.model.records import Preemption, WaitingJob
from allotment.scheduler.placement.ledger import Ledger
from allotment.scheduler.queueing.backlog import Backlog
from allotment.scheduler.queueing.estimates import Estimates
from allotment.scheduler.queueing.reach import Reach
from allotment.scheduler.queueing.shapes import ShapeLine, Until
from allotment.scheduler.reserving.claimants import Claimants
from allotment.scheduler.reserving.reservations import Reservations


def jobs_at_front(line: ShapeLine) -> list[WaitingJob]:
    return line.jobs() if line.first.gang else [line.first]


class Claims:
    def __init__(
        self,
        ledger: Ledger,
        backlog: Backlog,
        reach: Reach,
        estimates: Estimates,
        reservations: Reservations,
        claimants: Claimants,
    ) -> None:
        self._ledger = ledger
        self._backlog = backlog
        self._queues = backlog.queues
        self._reach = reach
        self._estimates = estimates
        self._reservations = reservations
        self._claimants = claimants

    @property
    def lowest_preemptible(self) -> float:
        return min(self._ledger.preemptible_priorities, default=math.inf)

    def refuse(self, line: ShapeLine, until: Until, reason: str, now: float) -> list[Preemption]:
        job = line.first
        may_preempt = job.priority > self.lowest_preemptible and self._could_start(jobs := jobs_at_front(line), now)
        if may_preempt and (preemptions := self._reservations.preempt_for(jobs, now)) is not None:
            if self._goes_alone(line):
                self._queues.set_apart(job)
            self._queues.park(self._queues.line_of(job), Until.NEWS, "preempting")
            return preemptions
        self._park(line, until, reason)
        return []

    def reserve_before(self, passer: WaitingJob, now: float) -> None:
        """Reserve room for the jobs that this one is about to pass, if they are owed it."""
        for line in self._claimants.owed(passer, now):
            jobs, until, reason = jobs_at_front(line), line.parked, line.reason
            if jobs[0] in self._reservations or until not in (Until.ROOM, Until.NEWS):
                continue
            if not jobs[0].gang and self._backlog.keys.blocker(jobs[0], now):
                self._queues.wake_line(line)
            elif not (self._could_start(jobs, now) and self._reservations.reserve(jobs, now)):
                self._claimants.set_aside(line)
            else:
                # The job behind it was refused too, and may be owed another.
                if reason != "quota" and self._goes_alone(line):
                    self._queues.set_apart(jobs[0])
                    self._park(line, until, reason)
                self._park(self._queues.line_of(jobs[0]), until, reason)

    def _park(self, line: ShapeLine, until: Until, reason: str) -> None:
        job, reserved = line.first, line.first in self._reservations
        length = min(job.spec.timeout or math.inf, self._estimates.of(job) or math.inf)
        self._queues.park(line, until, reason, 0.0 if reserved or job.spec.preemptible else length)
        if not reserved:
            self._claimants.add(line)

    def _goes_alone(self, line: ShapeLine) -> bool:
        """Under a limit or a rate only so many could start, so room is found for one at a time."""
        job = line.first
        return len(line) > 1 and not (job.gang or job.spec.limits or rates_of(self._ledger, job))

    def _could_start(self, jobs: Sequence[WaitingJob], now: float) -> bool:
        """Say whether room would be of any use to these jobs."""
        patience, ledger = jobs[0].spec.queue_timeout, self._ledger
        if patience is not None and jobs[0].ready_at + patience <= now:
            return False
        allowed = within_quotas(ledger, jobs, alone=True) and not never_admitting(ledger.config, jobs)
        return allowed and all(map(self._reach.has_a_node, jobs))
