"""The real leader and the real scripts, run one step at a time in an order that a seed fixes.

Nodes are models that speak the real protocol. The broker is a list that drops, doubles, delays and reorders, and
time passes and leases run out only when a step says so. Each public method that takes no argument is a step.
"""

import random
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import count

import pytest

from allotment.broker_config.settings import DispatcherSettings
from allotment.model.config import Policy
from allotment.model.measured import Shown
from allotment.model.payload import Blob
from allotment.model.reasons import EndReason, Requeue
from allotment.model.records import (
    Booking,
    BookingReleased,
    JobEnded,
    JobState,
    NodeSpec,
    NodeState,
    Succession,
    WaitingJob,
)
from allotment.model.spec import TaskEntry
from allotment.scheduler.leader import RENEWALS_PER_LEASE, Leader
from allotment.store.cluster import cluster_records
from allotment.store.connection import Store
from allotment.store.jobs import attempts, job_records, submission
from allotment.store.jobs.new_job import NewJob
from allotment.store.leader.event_feed import TermOver
from allotment.store.leader.term import Election, Term
from allotment.store.nodes.membership import ClaimRefusal, Heartbeat, Interruption, Membership
from tests.support import builders, invariants
from tests.support.state_watcher import StateWatcher

LEASE = 3600
START = 10.0**11  # Far ahead of Redis's real clock, so every delay that a script sets is over.
# A small hash keeps its order. A large one is in an order that each Redis draws at random, and no seed would fix a run.
REDIS_OPTIONS = ("--appendonly", "no", "--hash-max-ziplist-value", "65536", "--hash-max-ziplist-entries", "4096")


class SimulatedClock:
    def __init__(self):
        self.time = START

    def now(self):
        return self.time

    monotonic = now

    def set(self, redis_time):
        """Redis's clock is the real one, which no seed fixes."""


class SimulatedBroker:
    """`messages` are pairs of a node's name and a booking, which a probe lacks."""

    def __init__(self):
        self.messages = []

    def send(self, invitations, probes=()):
        self.messages += [(each.booking.node, each.booking) for each in invitations] + [(name, None) for name in probes]

    def empty_queues(self, nodes):
        emptied = set(nodes)
        self.messages = [message for message in self.messages if message[0] not in emptied]


class SlowTerm(Term):
    """A real term whose commits are late, so that anything may happen between a plan and its commit."""

    def __init__(self, store, number, before_commit=None):
        super().__init__(store, number, LEASE, START)
        self._before_commit = before_commit

    def commit(self, placements, expiries, preemptions, *rest):
        self._before_commit(self, preemptions)
        return super().commit(placements, expiries, preemptions, *rest)

    def snapshot(self):
        return map(_without_real_times, super().snapshot())

    def read_events(self, timeout):
        return _without_real_times(super().read_events(timeout))


def _without_real_times(events):
    """The times that Redis stamps depend on how fast the test runs."""
    for event in events:
        if isinstance(event, BookingReleased | Succession) and event.run:
            event.run = event.run._replace(seconds=1.0, cpu=0)
        match event:
            case WaitingJob():
                event.ready_at = 0.0
            case JobEnded() if event.runtime is not None:
                event.runtime = 1.0
            case Succession(_, booking) | (Booking() as booking) if booking.placed_at < START:
                booking.placed_at = 0.0
    return events


@dataclass
class Attempt:
    booking: Booking
    token: str
    claim: attempts.Claim | None = None
    over: bool = False
    out_of_memory: bool = False
    committed: bool = False
    has_successor: bool = False


@dataclass
class ModelNode:
    spec: NodeSpec
    membership: Membership
    held: dict[str, Attempt] = field(default_factory=dict)
    received: int = 0
    # Jobs that passed their slots on before they were settled. Redis is told of several at once.
    settled: list[str] = field(default_factory=list)

    def report(self):
        held = [(attempt.booking, attempt.token if attempt.claim else None) for attempt in self.held.values()]
        return Heartbeat(held, {}, self.received)


class SimulatedCluster:
    def __init__(self, server, seed, namespace):
        self.random = random.Random(seed)
        self.settings = DispatcherSettings(url=server.url, namespace=namespace, leader_lease=LEASE)
        self.store = Store.open(self.settings)
        self.watcher = StateWatcher(self.store, server.port)
        self.clock, self.broker = SimulatedClock(), SimulatedBroker()
        self.nodes, self.submitted = {}, {}
        self.starts, self.commits, self.replays, self.preemptions = Counter(), Counter(), Counter(), Counter()
        self.successions = self.larger_successors = self.resizings = 0
        self.checked_bookings = set()
        self.leader = self.term = self.deposed = None
        self._numbers = count()
        self._in_cycle = None  # The leader that is inside its `step`.
        self._weights, self._check, self._steps_left = {}, None, 0
        for name, cpu in (("a", 2), ("b", 4), ("c", 4)):
            self._start_node(builders.node(name, processes=3, cpu=cpu, memory="4GiB", gpu=2).spec)
        cluster_records.configure(self.store, builders.config(limits={"two": {"concurrent": 2}}))
        self.fail_over()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.watcher.close()
        self.store.close()

    def run(self, steps, weights, check=lambda cluster: None):
        """Take steps, drawn by the weights of their names. After each, check the transitions and call `check`."""
        self._weights, self._check, self._steps_left = weights, check, steps
        while self._steps_left > 0:
            self._take(self._draw())

    def _draw(self):
        self._steps_left -= 1
        return self.random.choices(list(self._weights), list(self._weights.values()))[0]

    def _take(self, step):
        getattr(self, step)()
        self.watcher.check()
        self._check(self)

    # What the invariants read.

    @property
    def is_between_cycles(self):
        return self.leader is not self._in_cycle

    @property
    def records(self):
        return job_records.read_many(self.store, [job.encode() for job in self.submitted])

    @property
    def rebuilt_engine(self):
        """What a new leader would know."""
        return builders.engine(*(event for page in SlowTerm(self.store, "reader").snapshot() for event in page))

    # What happens in a healthy cluster.

    def submit(self):
        job = self._random_job()
        self._sometimes_twice(lambda: submission.submit(self.store, [job]))
        self.submitted[job.id] = job

    def submit_member(self):
        job = self._random_job(gang={"key": "train", "size": 3})
        submission.submit(self.store, [job])
        self.submitted[job.id] = job

    def submit_like_jobs(self):
        """They form a backlog that successors are taken from, and at times one that outranks it."""
        options = self.random.choice([*[{}] * 6, {"priority": 1}, {"priority": -1}, {"tenant": "x"}, {"mutex": "k"}])
        batch = [self._job_of(builders.spec_text({"cpu": 2}, **options)) for _ in range(2 if options else 6)]
        submission.submit(self.store, batch)
        self.submitted |= {job.id: job for job in batch}

    def submit_mixed_jobs(self):
        """Successors then differ from the jobs that they follow."""
        specs = (
            ({"cpu": self.random.choice([0.5, 1, 2]), "memory": "1GiB"}, self.random.choice("xxy")) for _ in range(8)
        )
        batch = [self._job_of(builders.spec_text(needs, tenant=tenant, estimate=0.5)) for needs, tenant in specs]
        submission.submit(self.store, batch)
        self.submitted |= {job.id: job for job in batch}

    def dispatch(self):
        leader = self._in_cycle = self.leader
        try:
            leader.step(0)
        except TermOver:
            assert leader is not self.leader, "the leader lost its term for no cause"
        else:
            assert leader is self.leader, "a deposed leader committed its plan"
        self._in_cycle = None

    def _before_commit(self, term, preemptions):
        """Other steps go on until the leader's turn comes again."""
        if term is self.term:
            while (step := self._draw()) != "dispatch":
                self._take(step)
        if term is self.term:
            self.preemptions.update(preemption.booking.job for preemption in preemptions)

    def deliver(self):
        if message := self._take_message():
            name, booking = message
            node = self.nodes[name]
            node.received += 1
            if booking:
                node.held.setdefault(booking.id, Attempt(booking, self._new_id()))

    def claim(self):
        node, attempt = self._any_attempt(lambda attempt: not attempt.claim and not attempt.over)
        claimed = attempt and self._sometimes_twice(lambda: node.membership.claim(attempt.booking.id, attempt.token))
        if claimed is ClaimRefusal.STALE:
            attempt.over = True
        elif isinstance(claimed, tuple):
            attempt.claim = claimed[0]
            self.starts[attempt.booking.job] += 1

    def commit(self):
        node, attempt = self._any_attempt(lambda attempt: attempt.claim and not attempt.over)
        if not attempt:
            return
        after = [self._random_job()] if self.random.random() < 0.2 else []
        ending = attempts.FinalState(JobState.SUCCEEDED)
        handover = self.random.choice([None, attempts.ReleaseInCommit(self._new_id(), attempts.Usage(0, 0.0))])
        shortcut = self.random.choice([None, attempts.SettleInCommit()])
        committed = self._sometimes_twice(
            lambda: attempts.commit(self.store, attempt.claim, ending, Blob(), after, shortcut, handover)
        )
        attempt.over, attempt.committed = True, committed is not None
        if committed:
            self.commits[attempt.booking.job] += 1
            self.submitted |= {job.id: job for job in after}
        if committed and committed.successor:
            node.settled += [] if committed.settled else [attempt.booking.job]
            self._take_successor(node, attempt, node.membership.read_successor(committed.successor), is_new=True)

    def release(self):
        node, attempt = self._any_attempt(lambda attempt: attempt.over)
        if not attempt:
            return
        crashed, unclaimed = (EndReason.CRASHED, "", Requeue.COUNTED), (EndReason.UNCLAIMED, "", Requeue.ALWAYS)
        cause = Interruption(*(crashed if attempt.claim else unclaimed))
        if attempt.out_of_memory:
            cause = Interruption(EndReason.OUT_OF_MEMORY, "", Requeue.COUNTED)
        shown = attempt.booking.shown
        usage = attempts.Usage(shown.memory, 0.0) if shown else None
        settled = attempt.committed and self.random.random() < 0.8
        next_token = self._new_id() if attempt.committed else None
        successor = self._sometimes_twice(
            lambda: node.membership.release(attempt.booking, attempt.token, cause, settled, usage, {}, next_token)
        )
        if successor:
            self._take_successor(node, attempt, successor, is_new=successor.claim.token == next_token)
        else:
            del node.held[attempt.booking.id]

    def _take_successor(self, node, attempt, successor, is_new):
        attempt.has_successor = True
        if is_new:
            self.successions += 1
            self.larger_successors += successor.booking.needs["cpu"] > attempt.booking.needs["cpu"]
            invariants.check_succession(self, node, successor)
        # If the answer is lost, the node goes on reporting the old booking, and asks again some steps later.
        if self.random.random() >= 0.2:
            del node.held[attempt.booking.id]
            node.held[successor.booking.id] = Attempt(successor.booking, successor.claim.token, successor.claim)
            self.starts[successor.booking.job] += 1

    def heartbeat(self):
        node = self._any_node()
        while (orders := node.membership.heartbeat(node.report())) is None:
            assert node.membership.register(node.report()) is None
        for booking in orders.stops:
            node.held[booking].over = True
        if node.settled:
            self._sometimes_twice(lambda: node.membership.settled(*node.settled))
            node.settled.clear()
        if chore := node.membership.take_chore():
            node.membership.settled(chore.job.id)

    def pass_deadline(self):
        self._pass_time(self.settings.start_deadline)

    def pass_deadline_once_delivered(self):
        """A healthy broker delivers before the start deadline. One that never catches up is a lasting fault."""
        if not self.broker.messages:
            self.pass_deadline()

    # Faults.

    def drop(self):
        self._take_message()

    def duplicate(self):
        self.broker.messages += self.random.sample(self.broker.messages, min(len(self.broker.messages), 2))

    def grow(self):
        """A job outgrows a learned booking, which the node's next heartbeat reports."""
        _, attempt = self._any_attempt(lambda each: each.claim and not each.over and "memory" in each.booking.learned)
        if attempt:
            needs = attempt.booking.needs
            memory = min(needs.get("memory", 0) + self.random.choice([1, 3, 20]) * 2**27, 2**32)
            attempt.booking = replace(attempt.booking, needs=needs | {"memory": memory}, shown=Shown("task", memory, 0))
            self.resizings += 1

    def kill_for_memory(self):
        _, attempt = self._any_attempt(lambda attempt: attempt.claim and not attempt.over)
        if attempt:
            attempt.over = attempt.out_of_memory = True

    def crash_job(self):
        _, attempt = self._any_attempt(lambda attempt: attempt.claim and not attempt.over)
        if attempt:
            attempt.over = True

    def freeze_node(self):
        """Its lease runs out, and it carries on later as if nothing had happened."""
        self.redis("ZADD", "leases", "XX", 0, self._any_node().spec.name)
        self.redis("HSET", "leader", "watching_since", 0)
        self.term.renew()

    def restart_node(self):
        spec = self._any_node().spec
        self.redis("ZADD", "leases", "XX", 0, spec.name)
        self._start_node(spec)

    def fail_over(self):
        self.redis("HSET", "leader", "lease_until", 0)
        settings = self.settings.model_copy(update={"policy": self.random.choice(list(Policy))})
        won = Election(self.store, "dispatcher", LEASE, settings.policy).try_to_lead()
        self.deposed, self.term = self.leader, SlowTerm(self.store, won.number, self._before_commit)
        self.leader = Leader(self.term, self.broker, settings, clock=self.clock, new_booking_id=self._new_id)
        self.leader.rebuild()

    def wake_deposed(self):
        """It changes nothing, and finds out by its next renewal at the latest."""
        if self.deposed and self.deposed is not self._in_cycle:
            with pytest.raises(TermOver):
                self.deposed.step(0)
                self._pass_time(LEASE / RENEWALS_PER_LEASE)
                self.deposed.step(0)
            assert self.watcher.check() == []
            self.deposed = None

    def cancel(self):
        if self.submitted:
            job_records.cancel(self.store, self.random.choice(sorted(self.submitted)))

    def replay(self):
        if failed := [record["id"] for record in self.records if record["state"] == "failed"]:
            self.store.run("jobs/replay", {"id": self.random.choice(failed)})
            self.replays.update(change.job for change in self.watcher.check())

    def cordon(self):
        state = self.random.choice([NodeState.CORDONED, None, None])
        cluster_records.set_cordon(self.store, self._any_node().spec.name, state)

    # What the steps share.

    def redis(self, command, key, *arguments):
        with self.store.redis() as client:
            return client.execute_command(command, self.store.key(key), *arguments)

    def _pass_time(self, seconds):
        self.clock.time += seconds
        self.redis("DEL", "succession")  # Redis would have let the lists of successors expire.

    def _new_id(self):
        return f"id-{next(self._numbers)}"

    def _start_node(self, spec):
        node = self.nodes[spec.name] = ModelNode(spec, Membership(self.store, spec, {"task": TaskEntry()}, LEASE))
        assert node.membership.register(node.report()) is None

    def _any_node(self):
        return self.nodes[self.random.choice(sorted(self.nodes))]

    def _any_attempt(self, wanted):
        found = [(node, attempt) for node in self.nodes.values() for attempt in node.held.values() if wanted(attempt)]
        return self.random.choice(found) if found else (None, None)

    def _take_message(self):
        messages = self.broker.messages
        return messages.pop(self.random.randrange(len(messages))) if messages else None

    def _random_job(self, gang=None):
        pick = self.random.choice
        options = {"priority": pick([0, 0, 1]), "tenant": pick("xy"), "apart": pick([None, "web"])}
        if gang:
            needs = {"cpu": 1}
            options |= {"gang": gang, "preemptible": pick([None, *[True] * 5]), "max_attempts": pick([1, 3, 3, 3])}
        else:
            needs = {"cpu": pick([0.5, 1, 3]), "memory": pick(["1GiB", "3GiB"]), "gpu": pick([0, 0, 0.6, 1])}
            options |= {"mutex": pick([None, None, "k", "l"]), "limits": pick([None, None, "two"])}
            options |= {"preemptible": pick([None, True]), "max_attempts": pick([1, 3])}
        return self._job_of(builders.spec_text(needs, **options))

    def _job_of(self, spec):
        job_id = self._new_id()
        return NewJob(job_id, "task", job_id, spec, "{}", Blob().to_bytes())

    def _sometimes_twice(self, call):
        """A call whose answer is lost is made again."""
        if self.random.random() < 0.2:
            call()
        return call()
