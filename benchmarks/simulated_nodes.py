"""Hundreds of nodes in one process. Each has its own record, lease and blocked connections, and its jobs take no time.

They run the node's own store code, and read their Celery queues as kombu's Redis transport does.
"""

import heapq
import json
import selectors
import sys
import threading
import time
import uuid
from collections.abc import Sequence
from typing import Any

from allotment.broker_config.names import INVITATIONS_HEADER, node_queue
from allotment.broker_config.settings import NodeSettings, Settings, load_settings
from allotment.model.payload import Blob
from allotment.model.quantities import MILLI, Amounts
from allotment.model.records import Booking, JobState, NodeSpec
from allotment.model.spec import TaskEntry
from allotment.store.connection import MAX_BLOCK, Store
from allotment.store.jobs import attempts
from allotment.store.nodes.membership import ClaimRefusal, Heartbeat, Interruption, Membership
from allotment.workers.agent.agent import HEARTBEATS_PER_LEASE

TASK = "nothing"
CPUS = 4
CAPACITY = {"cpu": CPUS * MILLI, "memory": 16 * 1024**3}
LEASE = NodeSettings.model_fields["node_lease"].default
POLL_SECONDS = 1  # As kombu polls.
# Real nodes do not wait for each other's answers. With one thread, a slow answer would hold up hundreds of them.
THREADS = 10


class SimulatedNode:
    """A node with no worker behind it, whose jobs succeed at once."""

    def __init__(self, store: Store, name: str) -> None:
        self.name = name
        self._store = store
        spec = NodeSpec(name, CAPACITY, CPUS, frozenset({TASK}))
        self.membership = Membership(store, spec, {TASK: TaskEntry(parameters=["number"])}, LEASE)
        self.running: list[tuple[Booking, attempts.Claim]] = []
        self._received = 0

    def join(self) -> None:
        self.membership.register(self._report())

    def heartbeat(self) -> None:
        if self.membership.heartbeat(self._report()) is None:
            self.join()

    def receive(self, message: bytes) -> None:
        self._received += 1
        for booking_id, job, terms, *_ in json.loads(message)["headers"][INVITATIONS_HEADER]:
            if not isinstance(claimed := self.membership.claim(booking_id, uuid.uuid4().hex), ClaimRefusal):
                self.running.append((Booking.from_terms(booking_id, self.name, job, terms), claimed[0]))

    def finish_one(self) -> None:
        booking, claim = self.running.pop(0)
        final_state, usage, token = attempts.FinalState(JobState.SUCCEEDED), attempts.Usage(1, 0.0), uuid.uuid4().hex
        shortcuts = attempts.SettleInCommit(), attempts.ReleaseInCommit(token, usage)
        committed = attempts.commit(self._store, claim, final_state, Blob(body=b"null"), (), *shortcuts)
        if committed and committed.successor:
            successor = self.membership.read_successor(committed.successor)
        else:
            cause = Interruption("crashed", "")
            successor = self.membership.release(booking, claim.token, cause, True, usage, self._free(), token)
        if successor:
            self.running.append((successor.booking, successor.claim))

    def _free(self) -> Amounts:
        return {name: has - sum(b.needs.get(name, 0) for b, _ in self.running) for name, has in CAPACITY.items()}

    def _report(self) -> Heartbeat:
        return Heartbeat([(booking, claim.token) for booking, claim in self.running], self._free(), self._received)


def open_store(url: str) -> Store:
    return Store.open(load_settings(Settings, None, url=url, namespace="default"))


def register_task(url: str) -> None:
    """Leave the task in the registry, with no node to run it."""
    node = SimulatedNode(open_store(url), "registrar")
    node.join()
    node.membership.leave()


class NodeLoop:
    """The event loop of one thread, which serves many simulated nodes."""

    def __init__(self, url: str) -> None:
        self._store = open_store(url)
        self._selector = selectors.DefaultSelector()
        self._heartbeats: list[tuple[float, str, SimulatedNode]] = []
        self._nodes: list[SimulatedNode] = []

    def add(self, name: str) -> None:
        node = SimulatedNode(self._store, name)
        node.join()
        self._nodes.append(node)
        self._plan_heartbeat(node)
        queue = ("BRPOP", node_queue(self._store.settings.namespace, name), POLL_SECONDS)
        inbox = ("BLPOP", self._store.key("inbox", f"node:{name}"), MAX_BLOCK)
        for command, react in ((queue, node.receive), (inbox, lambda _: node.heartbeat())):
            with self._store.redis() as client:
                connection = client.connection_pool.get_connection()
            connection.send_command(*command)
            self._selector.register(connection._sock, selectors.EVENT_READ, (connection, command, react))

    def listen(self, timeout: float) -> None:
        for ready, _ in self._selector.select(timeout):
            self._answer(*ready.data)
            self._send_heartbeats()
        self._send_heartbeats()

    def work(self) -> None:
        """Finish a job on each node that has one."""
        busy = [node for node in self._nodes if node.running]
        for node in busy:
            node.finish_one()
            self._send_heartbeats()
        self.listen(0 if busy else 0.05)

    def _answer(self, connection: Any, command: tuple[Any, ...], react: Any) -> None:
        popped = connection.read_response()
        connection.send_command(*command)
        if popped:
            react(popped[1])

    def _send_heartbeats(self) -> None:
        now = time.monotonic()
        while self._heartbeats[0][0] <= now:
            node = heapq.heappop(self._heartbeats)[-1]
            node.heartbeat()
            self._plan_heartbeat(node)

    def _plan_heartbeat(self, node: SimulatedNode) -> None:
        heapq.heappush(self._heartbeats, (time.monotonic() + LEASE / HEARTBEATS_PER_LEASE, node.name, node))


def _run_nodes(url: str, names: Sequence[str], joined: threading.Semaphore) -> None:
    loop = NodeLoop(url)
    for name in names:
        loop.add(name)
        loop.listen(0)
    joined.release()
    while True:
        loop.work()


def main(url: str, prefix: str, count: int) -> None:
    names, joined = [f"{prefix}-{number}" for number in range(count)], threading.Semaphore(0)
    for start in range(THREADS):
        threading.Thread(target=_run_nodes, args=(url, names[start::THREADS], joined)).start()
    for _ in range(THREADS):
        joined.acquire()
    print("all joined", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
