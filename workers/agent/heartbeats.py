"""The node's lease: registering, renewing it with a report, and following the orders that come back."""

import math
import time

from allotment.broker_config.logs import logger
from allotment.broker_config.settings import NodeSettings
from allotment.celery_glue.internals.worker import Consumer, raise_if_shutting_down, request_shutdown
from allotment.model.errors import InvalidInput
from allotment.model.reasons import EndReason
from allotment.model.records import JobState
from allotment.store.connection import retry_until_available
from allotment.store.nodes.membership import (
    LEAVING,
    STALE,
    STOPPED,
    Heartbeat,
    HeartbeatReply,
    Interruption,
    Membership,
)
from allotment.workers.agent.attempt_lifecycle import AttemptLifecycle
from allotment.workers.agent.deferred_work import DeferredWork
from allotment.workers.agent.replica_reports import ReplicaReports
from allotment.workers.host.capacity import SHORT_OF_MEMORY, measure_pressure
from allotment.workers.pool.attempt import Attempt
from allotment.workers.pool.supervisor import Supervisor
from allotment.workers.replicas.shared_state import lease_clock

JOIN_PERIOD = 0.25
RESIZING_PERIOD = 0.05
# Only a brief job hands over. If it still settles at this age, its successor goes back, or it could be lost unstarted.
HELD_UP_AFTER = 0.25


class Heartbeats:
    """The sender of a node's heartbeats. `evict_at` is when a drain that a user ordered runs out."""

    def __init__(
        self,
        settings: NodeSettings,
        consumer: Consumer,
        membership: Membership,
        supervisor: Supervisor,
        lifecycle: AttemptLifecycle,
        deferred_work: DeferredWork,
    ) -> None:
        self.due_at = 0.0
        self.evict_at = math.inf
        self._settings = settings
        self._consumer = consumer
        self._membership = membership
        self._supervisor = supervisor
        self._attempts = supervisor.attempts
        self._pool = supervisor.pool
        self._lifecycle = lifecycle
        self._deferred_work = deferred_work
        self._replicas = ReplicaReports(self._attempts)
        self._reported_stall = False
        self._answered_at = time.monotonic()

    def join(self) -> None:
        """Join the cluster. An earlier run under this name gives it up if it is draining, or once its lease is over."""
        first_seen = None
        while (lease_until := retry_until_available(self._register)) is not None:
            if first_seen is None:
                logger.info("waiting for the lease of an earlier node %s to run out", self._lifecycle.node)
            elif lease_until not in (first_seen, LEAVING):
                raise self._name_taken()
            first_seen = lease_until
            raise_if_shutting_down()
            time.sleep(JOIN_PERIOD)

    def send(self, next_in: float) -> None:
        sent_at, counted_from = time.monotonic(), lease_clock()
        while (orders := self._membership.heartbeat(self._report())) is None:
            logger.warning("node %s was declared lost, or Redis lost its record; joining again", self._lifecycle.node)
            # Even one that has committed may have processes left, and its key has been free to go to another.
            for attempt in self._attempts.values():
                if attempt.exclusive:
                    attempt.stop_as_lost()
            self._supervisor.update_watchdog()
            if self._register() is not None:
                raise self._name_taken()
        # A longer gap than that between heartbeats was an outage.
        connected_for, self._answered_at = min(sent_at - self._answered_at, next_in), sent_at
        # Refusals come before the renewal, which lets suspended jobs go on.
        self._follow(orders, connected_for)
        self._supervisor.renewed(sent_at, self._settings.node_lease)
        self._supervisor.update_watchdog()
        self._replicas.apply_orders(orders.replicas, counted_from)
        self.due_at = sent_at + next_in

    def hasten(self) -> None:
        """Make the next heartbeat due now."""
        self.due_at = 0.0

    def hasten_for_resizing(self) -> None:
        """A heartbeat is what changes a booking in Redis."""
        self.due_at = min(self.due_at, self._answered_at + RESIZING_PERIOD)

    def hasten_if_news(self) -> None:
        if self._pool.stalled != self._reported_stall or self._replicas.have_news():
            self.hasten()
        if any(attempt.started_at + HELD_UP_AFTER > self._answered_at for attempt in self._held_up()):
            self.hasten()

    def _held_up(self) -> list[Attempt]:
        before = time.monotonic() - HELD_UP_AFTER
        return [each for each in self._attempts.values() if each.started_at < before and each.is_settling]

    def _register(self) -> int | None:
        return self._membership.register(self._report(), self._consumer.rate_limits())

    def _report(self) -> Heartbeat:
        pressure = measure_pressure(self._settings.min_free_memory, self._settings.min_free_disk)
        self._pool.short_of_memory = pressure == SHORT_OF_MEMORY
        self._reported_stall = self._pool.stalled
        for attempt in self._attempts.values():
            attempt.reported = True
        return Heartbeat(
            held=[(attempt.booking, attempt.token if attempt.claimed else None) for attempt in self._attempts.values()],
            free=self._supervisor.free(),
            received=self._lifecycle.received,
            pressure="unable to start a process" if self._pool.stalled else pressure,
            stopping=self._lifecycle.stopping,
            replicas=self._replicas.report(),
            held_up=[attempt.booking.id for attempt in self._held_up()],
        )

    def _follow(self, orders: HeartbeatReply, connected_for: float) -> None:
        for booking_id, reason in orders.stops.items():
            if reason == STALE:
                self._attempts[booking_id].stop_as_lost()
            elif reason.isdigit():
                self._lifecycle.terminate(self._attempts[booking_id], int(reason))
            else:
                self._attempts[booking_id].stop(Interruption(EndReason(reason), STOPPED, state=JobState.CANCELLED))
        for attempt in self._attempts.values():
            attempt.on_heartbeat(connected_for)
        self._lifecycle.decline_overdue()
        self.evict_at = math.inf if orders.evict_in is None else time.monotonic() + orders.evict_in
        if self._membership.is_outgoing and not self._lifecycle.stopping:
            logger.info("a newer process has taken over node %s, which is being drained", self._lifecycle.node)
            request_shutdown(exit_code=0)
            self._consumer.call_soon(lambda: None)
        if orders.has_chores:
            self._deferred_work.wake()

    def _name_taken(self) -> InvalidInput:
        return InvalidInput(f"another live node is named {self._lifecycle.node}; give this one its own --name")
