"""The node's main loop, from joining the cluster to leaving it.

Each turn renews the lease if that is due, claims the jobs that the node was invited to, releases those that have
ended, sizes the pool, and sleeps until a pool process or another thread has news.
"""

import math
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

from allotment.broker_config.logs import logger
from allotment.broker_config.settings import NodeSettings
from allotment.celery_glue.installed_app import InstalledApp
from allotment.celery_glue.internals.worker import Consumer, request_shutdown
from allotment.model.config import ClusterConfig
from allotment.model.errors import AllotmentError, Unavailable
from allotment.model.reasons import EndReason, Requeue
from allotment.model.records import NodeSpec
from allotment.model.spec import TaskEntry
from allotment.store.cluster import cluster_records
from allotment.store.nodes.membership import Interruption, Membership
from allotment.workers.agent.deferred_work import DeferredWork
from allotment.workers.agent.heartbeats import Heartbeats
from allotment.workers.agent.mailbox import Mailbox
from allotment.workers.agent.node_metrics import NodeMetrics
from allotment.workers.agent.resizing import Resizing
from allotment.workers.agent.succession import LifecycleWithSuccessors
from allotment.workers.agent.use_reports import UseReports
from allotment.workers.control.commands import take_over_commands
from allotment.workers.host.gpus import Gpus
from allotment.workers.pool.node_pool import NodePool
from allotment.workers.pool.shared_pool import SharedPool
from allotment.workers.pool.supervisor import Supervisor

HEARTBEATS_PER_LEASE = 5
RETRY_DELAY = 0.25
CHORES_PATIENCE = 10.0


class Agent:
    """The thread that makes all of a node's decisions, so leases and time limits hold while Celery's loop is stuck."""

    def __init__(
        self,
        installed: InstalledApp,
        settings: NodeSettings,
        spec: NodeSpec,
        gpus: Gpus,
        tasks: Mapping[str, TaskEntry],
        consumer: Consumer,
    ) -> None:
        self.failure: AllotmentError | None = None
        self._settings = settings
        self._name = spec.name
        self._store = installed.store
        self._consumer = consumer
        self._mailbox = Mailbox()
        self._membership = membership = Membership(installed.store, spec, tasks, settings.node_lease)
        kind = SharedPool if settings.shares_processes else NodePool
        self.pool = kind(installed, settings, spec, gpus, tasks, consumer, self._mailbox.ring, self._read_config)
        self._supervisor = Supervisor(self.pool, spec.capacity, settings.enforce_memory)
        self._attempts = self._supervisor.attempts
        self._resizing = Resizing(self._supervisor, spec.capacity)
        self._lifecycle = LifecycleWithSuccessors(
            spec.name, settings, consumer, membership, self._supervisor, self._mailbox
        )
        self._deferred_work = DeferredWork(
            installed, membership, consumer, self.pool.chore_running, self.pool.agent_awake
        )
        self._heartbeats = Heartbeats(
            settings, consumer, membership, self._supervisor, self._lifecycle, self._deferred_work
        )
        self._take_over_commands = partial(take_over_commands, installed, consumer, membership)
        self._use_reports = UseReports(membership, self._supervisor, self._lifecycle)
        self._thread = threading.Thread(target=self._run, name="allotment-agent", daemon=True)
        self._retry_at = 0.0
        self._drain_ends_at = math.inf
        self._cold = self._disconnected = self._leaves_when_idle = False

    def start(self) -> None:
        self._take_over_commands()
        self._heartbeats.join()
        self.pool.open()
        self._consumer.pool.delegate = self
        self._thread.start()
        self._deferred_work.start()
        threading.Thread(target=self._listen_for_wakeups, name="allotment-wakeups", daemon=True).start()

    # These may be called from any thread, and from a signal handler.

    def invite(self, invitations: Sequence[Sequence[str]]) -> None:
        """Take the invitations in one message from the dispatcher. Each names a booking that the node may claim."""
        self._mailbox.post(partial(self._lifecycle.take_invitations, invitations))

    def serve_only(self, invitations: Sequence[Sequence[str]]) -> None:
        """Take these, and shut the node down once they have ended."""
        self.invite(invitations)
        self._mailbox.post(partial(setattr, self, "_leaves_when_idle", True))

    def drain(self) -> None:
        self._mailbox.post(self._begin_stopping)

    def finish(self, cold: bool) -> None:
        """Return once the node has left: after its jobs end, or if `cold`, after evicting them."""
        self._mailbox.post(partial(self._begin_stopping, cold))
        if self._thread.is_alive():
            self._thread.join()

    @property
    def spec(self) -> NodeSpec:
        return self._membership.spec

    def process_ids(self) -> list[int]:
        return [child.pid for child in list(self.pool.children)]

    def metrics(self) -> NodeMetrics:
        return NodeMetrics(
            cpu_seconds=self._lifecycle.cpu_seconds,
            attempts=list(self._attempts.values()),
            used=self._use_reports.used,
            processes=len(self.pool.children),
            joined=True,
            stopping=self._lifecycle.stopping,
            disconnected=self._disconnected,
            failed=self.failure is not None,
        )

    # The rest belongs to the agent's own threads.

    def _run(self) -> None:
        try:
            with self.pool.agent_awake:
                while not self._has_stopped():
                    self._turn()
            self._leave()
        except (Exception, SystemExit) as error:
            logger.exception("the node's agent failed")
            self._fail(AllotmentError(f"the node's agent failed: {error!r}"))
        finally:
            self.pool.watchdog.dismiss()
            self.pool.monitor.stop()

    def _turn(self) -> None:
        now, heartbeats = time.monotonic(), self._heartbeats
        self._evict_if_due(now)
        if self.pool.is_stalled(self._attempts.values(), self._wants_spare, now):
            self._lifecycle.decline_invited()
        self._resizing.step()
        heartbeats.hasten_if_news()
        if now >= self._retry_at:
            self._talk_to_redis()
        if self._leaves_when_idle and not self._attempts and not self._lifecycle.stopping:
            request_shutdown(exit_code=0)
            self._begin_stopping()
        resize_at = self.pool.resize(self._attempts.values(), self._wants_spare)
        if self._lifecycle.stopping and not self._attempts:
            self.pool.retire_all()
        if self._resizing.take_news():
            heartbeats.hasten_for_resizing()
        talk_at = max(min(heartbeats.due_at, self._lifecycle.report_at), self._retry_at)
        wake_at = min(talk_at, resize_at, heartbeats.evict_at, self._drain_ends_at, now + self._settings.node_lease)
        wake_at = min(wake_at, self._resizing.due_at)
        if self._supervisor.wait(now if self._has_stopped() else wake_at, self._mailbox.descriptor):
            self._mailbox.run_posted()

    def _talk_to_redis(self) -> None:
        try:
            if time.monotonic() >= self._heartbeats.due_at:
                self._heartbeats.send(next_in=self._settings.node_lease / HEARTBEATS_PER_LEASE)
            self._use_reports.send_if_changed(at_least_every=self._settings.node_lease)
            self._lifecycle.claim_invited()
            self._lifecycle.release_ended()
        except Unavailable as error:
            if not self._disconnected:
                logger.warning("holding endings until Redis is back: %s", error)
            self._disconnected, self._retry_at = True, time.monotonic() + RETRY_DELAY
            self._heartbeats.hasten()
        except AllotmentError as error:
            self._fail(error)
        else:
            if self._disconnected:
                logger.warning("Redis is back")
            self._disconnected = False

    def _read_config(self) -> ClusterConfig | None:
        with suppress(AllotmentError):
            return None if self._disconnected else cluster_records.read_config(self._store)
        return None

    @property
    def _wants_spare(self) -> bool:
        """An idle node keeps one process ready. A stalled one keeps trying, to learn when it has recovered."""
        return not self._lifecycle.stopping and (self.pool.stalled or not self._attempts)

    def _listen_for_wakeups(self) -> None:
        """Redis wakes the node when a heartbeat would bring it new orders."""
        while self._thread.is_alive():
            try:
                if (message := self._membership.wait_for_wakeup()) is not None:
                    self._mailbox.post(self._heartbeats.hasten)
                    self.pool.monitor.on_message(message)
            except AllotmentError:
                time.sleep(1)

    def _evict_if_due(self, now: float) -> None:
        if now >= min(self._heartbeats.evict_at, self._drain_ends_at):
            self._heartbeats.evict_at = self._drain_ends_at = math.inf
            for attempt in self._attempts.values():
                attempt.stop(Interruption(EndReason.EVICTED, f"node {self._name} was drained", Requeue.FREE))

    def _begin_stopping(self, cold: bool = False) -> None:
        if not self._lifecycle.stopping:
            logger.info("node %s is draining, with %d jobs", self._name, len(self._attempts))
            self._lifecycle.drain()
            self._heartbeats.hasten()
            if self._settings.drain_deadline is not None:
                self._drain_ends_at = time.monotonic() + self._settings.drain_deadline
            # Celery's loop only sees that it must stop when something wakes it.
            self._consumer.call_soon(lambda: None)
        if cold:
            self._cold, self._drain_ends_at = True, 0.0

    def _has_stopped(self) -> bool:
        cannot_release = self._disconnected or self.failure
        if self._cold and cannot_release and all(attempt.ended for attempt in self._attempts.values()):
            self._attempts.clear()
        return self._lifecycle.stopping and not self._attempts and not self.pool.children

    def _leave(self) -> None:
        self._deferred_work.finish(0 if self._disconnected or self.failure else CHORES_PATIENCE)
        with suppress(AllotmentError):
            self._membership.leave()
        logger.info("node %s left", self._name)

    def _fail(self, error: AllotmentError) -> None:
        self.failure = self.failure or error
        self._retry_at = math.inf
        self._begin_stopping(cold=True)
        request_shutdown(exit_code=1)
