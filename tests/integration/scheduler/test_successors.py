"""Which jobs are lined up, by the engine alone, and when a list holds, by the real scripts."""

import json
from dataclasses import replace
from itertools import count

import pytest
import redis
from hypothesis import given
from hypothesis import strategies as st

import allotment
from allotment.broker_config.local_redis import LocalRedis
from allotment.broker_config.settings import DispatcherSettings
from allotment.model.config import TASK_RATE, ClusterConfig, Policy
from allotment.model.payload import Blob
from allotment.model.quantities import MILLI
from allotment.model.reasons import EndReason
from allotment.model.records import BookingReleased, JobState, NodeState, Succession
from allotment.model.spec import TaskEntry, canonical
from allotment.scheduler.clock import Clock
from allotment.scheduler.fastpath.event_batching import FRUITLESS_ARRIVALS, EventBatching
from allotment.scheduler.fastpath.successors import (
    BUSY_RATE,
    LEAST_LENGTH,
    LIFETIME,
    MANY_PLACEMENTS,
    SHORT_JOB,
    Successors,
)
from allotment.scheduler.fastpath.turns import LONGEST_TURN, Turns
from allotment.scheduler.leader import Leader
from allotment.store.cluster import cluster_records
from allotment.store.connection import Store
from allotment.store.jobs import attempts, job_records, submission
from allotment.store.jobs.new_job import NewJob
from allotment.store.leader.term import Election
from allotment.store.nodes.membership import Heartbeat, Interruption, Membership
from tests.support import builders
from tests.support.builders import config, job, node
from tests.support.harness import wait_until
from tests.support.simulated_cluster import SimulatedBroker

LEASE = 3600


class Planner:
    """An engine and its Successors, fed with events that a test writes."""

    def __init__(self, *events):
        self.engine = builders.engine(builders.ran(), builders.ran("other"))
        self.successors = Successors(self.engine.backlog, self.engine.reservations, "term")
        self.heirs, self.out_of_time = {}, lambda: False
        self.cycle(*events)

    def cycle(self, *events, now=0.0):
        self.successors.apply(events, now)
        self.engine.apply(events)
        self.placements = self.engine.plan(now, self.out_of_time).placements
        heirs = self.successors.heirs_of(self.placements, now)
        self.heirs |= {each.job.id: its and its.name for each, its in zip(self.placements, heirs, strict=True)}
        self.lineup = self.successors.line_up(now)
        return self.lineup and [each.id for listed in self.lineup.lists.values() for each in listed]

    def booking(self, job_id):
        return next(booking for booking in self.engine.ledger.bookings.values() if booking.job == job_id)

    def end(self, job_id, *events, now=0.0):
        return self.cycle(BookingReleased(self.booking(job_id).id), *events, now=now)

    def pass_on(self, job_id, successor):
        old = self.booking(job_id)
        return self.cycle(Succession(old.id, replace(old, id=f"for-{successor}", job=successor)))


def like(names, needs=None, **scheduling):
    return [job(name, needs, **scheduling) for name in names]


def test_the_jobs_behind_a_short_one_are_lined_up_and_stay_waiting():
    planner = Planner(node("n", cpu=1), *like("abcd"))
    assert planner.lineup is None
    assert planner.end("a") == ["c", "d"]
    assert list(planner.lineup.lists) == [planner.heirs["b"]]
    assert set(planner.engine.waiting) == {"c", "d"}
    assert planner.cycle() is None


def test_nothing_is_lined_up_behind_long_jobs():
    assert Planner(node("n", cpu=1), *like("abcd")).end("a", now=SHORT_JOB) is None


def test_longer_jobs_are_lined_up_where_so_many_run_that_their_endings_are_frequent():
    planner = Planner(node("n", cpu=3 * BUSY_RATE), *like(map(str, range(3 * BUSY_RATE + 2))))
    assert planner.end("0", now=2 * SHORT_JOB) == [str(3 * BUSY_RATE + 1)]


def test_a_leader_whose_cycles_are_cut_short_still_lists_jobs():
    planner = Planner(node("n", cpu=2), *like("abcdef"))
    planner.out_of_time = lambda: True
    assert planner.end("a", BookingReleased(planner.booking("b").id)) == ["d", "e", "f"]


def test_the_first_jobs_are_left_to_the_engine_only_while_it_fills_many_slots_in_each_cycle():
    slots = MANY_PLACEMENTS
    planner = Planner(node("n", cpu=slots), *like(map(str, range(100))))
    assert planner.cycle(*(BookingReleased(each) for each in planner.engine.ledger.bookings))[0] == str(5 * slots)
    assert planner.cycle()[0] == str(2 * slots)


@pytest.mark.parametrize(
    "scheduling",
    [{"mutex": "m"}, {"holds": "m"}, {"waits_for": "m"}, {"limits": "wide"}, {"apart": "web"}, {"together": "web"}],
)
def test_jobs_with_keys_limits_or_topology_rules_are_never_lined_up(scheduling):
    planner = Planner(config(limits={"wide": {"concurrent": 9}}), node("n", cpu=1), *like("abcd", **scheduling))
    assert planner.end("a") is None
    assert set(planner.heirs.values()) == {None}


def test_jobs_of_a_task_with_a_rate_limit_are_never_lined_up():
    planner = Planner(node("n", cpu=1), *like("abcd"))
    planner.end("a", ClusterConfig.from_fields({f"{TASK_RATE}task": "1000"}))
    assert planner.heirs["b"] is None


def test_the_leader_lets_events_gather_only_while_no_slot_waits_for_it():
    batching, passed = EventBatching(), Succession("old", None)
    batching.note_events([passed] * 10)
    assert batching.pause(lists_last=1) > batching.pause(lists_last=0.001) == 0.001
    assert batching.pause(lists_last=1, queues=45) > batching.pause(lists_last=1)
    batching.note_events([passed, BookingReleased("other")])
    assert batching.pause(lists_last=1) == 0
    batching.note_events(like(map(str, range(FRUITLESS_ARRIVALS))))
    assert batching.pause(lists_last=0) > 0
    batching.note_placement()
    assert batching.pause(lists_last=0) == 0


def test_a_list_stops_at_a_job_with_a_key_or_another_priority():
    assert Planner(node("n", cpu=1), *like("abc"), job("keyed", mutex="m"), job("d")).end("a") == ["c"]
    assert Planner(node("n", cpu=1), *like("abc"), job("low", priority=-1)).end("a") == ["c"]


def test_tasks_share_a_list_if_its_node_has_them_and_they_use_no_gpu():
    def listed(needs, *nodes):
        backlog = (job(name, needs, "other" if name in "ce" else "task") for name in "abcde")
        return Planner(*nodes, *backlog).end("a")

    both = node("n", tasks=("task", "other"), cpu=1, gpu=1)
    assert listed({"cpu": 1}, both) == ["c", "d", "e"]
    assert listed({"cpu": 1}, both, node("empty")) == ["c", "d", "e"]
    assert listed({"gpu": 1}, both) is None


def test_a_list_has_jobs_of_all_sizes_that_its_nodes_could_hold():
    sizes = {"big": 2, "huge": 8, "small": 0.5}
    backlog = [*like("abcd"), *(job(name, {"cpu": cpu}) for name, cpu in sizes.items())]
    planner = Planner(
        node("n", processes=2, cpu=2), node("large", cpu=8), job("busy", {"cpu": 8}, priority=1), *backlog
    )
    assert planner.end("a") == ["d", "big", "small"]


@pytest.mark.parametrize(
    "settings",
    [{"tenants": {"default": {"quota": {"cpu": 9}}}}, {"groups": {"default": {"limit": {"cpu": 9}}}}],
    ids=["quota", "group limit"],
)
def test_a_list_stops_at_another_size_if_more_than_the_node_bounds_it(settings):
    planner = Planner(config(**settings), node("n", cpu=2), *like("abcd"), job("big", {"cpu": 2}), job("e"))
    assert planner.end("a") == ["d"]


def test_lists_are_withdrawn_for_a_higher_priority_only_if_it_could_use_their_nodes():
    planner = Planner(node("n", cpu=1), node("g", gpu=1), job("busy", {"gpu": 1}), *like("abcd"))
    assert planner.end("a", job("elsewhere", {"gpu": 1}, priority=1)) == ["c", "d"]
    assert planner.cycle(job("here", priority=1)) == []


def test_a_slot_serves_its_tenant_for_a_turn_while_others_wait_and_then_goes_back():
    planner = Planner(node("n", cpu=1), node("g", gpu=1), job("busy", {"gpu": 1}), *like("abcd", estimate=0.01))
    assert planner.end("a", job("elsewhere", {"gpu": 1}, tenant="other")) == ["c", "d"]
    assert planner.lineup.expires_at == LIFETIME
    assert planner.cycle(job("here", tenant="other")) == ["c", "d"]
    assert planner.lineup.expires_at < 0.001
    planner.successors._wanted = dict.fromkeys(planner.successors._slot_counts)
    assert planner.cycle(now=0.001) is None


def test_a_list_for_a_turn_is_long_enough_for_it_and_is_refilled_only_if_it_would_run_out():
    backlog = [*like(map(str, range(3000)), estimate=0.001), job("theirs", tenant="other", estimate=0.001)]
    planner = Planner(node("n", cpu=1), *backlog)
    listed = planner.end("0") or planner.end("theirs")
    assert LEAST_LENGTH < len(listed) < 200

    def pass_on(successor, now):
        (old,) = planner.engine.ledger.bookings.values()
        return planner.cycle(Succession(old.id, replace(old, id=successor, job=successor, placed_at=now)), now=now)

    steady = LONGEST_TURN / len(listed) * 1.1
    assert {pass_on(each, (n + 1) * steady) for n, each in enumerate(listed[:-20])} == {None}
    assert any(pass_on(each, (len(listed) - 20) * steady) for each in listed[-20:-10])


def test_a_turn_grows_with_the_backlog_and_with_the_contest_up_to_a_bound():
    assert Turns().end(10**6, now=0) == LONGEST_TURN
    turns, now = Turns(), 0.0
    for number in range(60):
        assert turns.number(now) == number
        length, now = turns.end(10, now) - now, turns.end(10, now)
        assert length <= min(max(now / 3, 0.0011), 1.001 * LONGEST_TURN)
    assert length == pytest.approx(LONGEST_TURN)


@pytest.mark.parametrize("estimate", [None, SHORT_JOB])
def test_only_short_jobs_are_listed_while_another_tenant_waits(estimate):
    planner = Planner(node("n", cpu=1), *like("abc", estimate=0.01), job("long", estimate=estimate), job("d"))
    assert planner.end("a") == ["c", "long", "d"]
    assert planner.cycle(job("theirs", tenant="other")) == ["c"]


def test_a_job_that_is_let_into_another_tenants_reservation_has_no_successor():
    planner = Planner(node("n", cpu=2), job("slow", estimate=600), job("big", {"cpu": 2}, tenant="other"))
    planner.cycle(*like("abc", estimate=0.01), now=60)
    assert planner.engine.reservations.table.by_job.keys() == {"big"}
    assert planner.heirs["a"] is None


def test_a_list_expires_before_a_delayed_job_is_due():
    planner = Planner(node("n", cpu=1), *like("abcd"))
    planner.end("a")
    assert planner.lineup.expires_at == LIFETIME
    planner.cycle(job("later", ready_at=LIFETIME / 4, priority=1))
    assert planner.lineup.expires_at == LIFETIME / 4


def test_a_booking_is_not_passed_on_once_the_configuration_has_changed():
    planner = Planner(node("n", cpu=2), *like("abcdef"))
    planner.cycle(config(policy="pack"))
    planner.end("a")
    assert planner.end("c") == ["e", "f"]
    assert planner.heirs["b"] not in planner.lineup.lists


def test_a_list_is_refilled_when_half_is_used_and_grows():
    planner = Planner(node("n", cpu=1), *like(map(str, range(200))))
    assert len(planner.end("0")) == LEAST_LENGTH
    *quiet, refilled = [planner.pass_on(str(n), str(n + 1)) for n in range(1, LEAST_LENGTH // 2 + 1)]
    assert set(quiet) == {None}
    assert refilled[0] == str(LEAST_LENGTH // 2 + 2)
    assert len(refilled) > LEAST_LENGTH


KINDS = [{"priority": 1}, {"priority": -1}, {"mutex": "m"}, {"needs": {"cpu": 2}}, {"needs": {"cpu": 0.5}}]
KINDS += [{}, {}, {"task": "other"}] * 3


@given(st.lists(st.sampled_from(KINDS), min_size=4, max_size=14))
def test_the_engine_itself_would_place_the_listed_jobs_next_and_in_that_order(kinds):
    planner = Planner(node("n", processes=1, tasks=("task", "other"), cpu=2), *like("ab"))
    planner.end("a")
    planner.successors._wanted = dict.fromkeys(planner.successors._slot_counts)
    listed = planner.cycle(*(job(str(number), **kind) for number, kind in enumerate(kinds)))
    running = "b"
    for successor in planner.lineup.lists.get(planner.heirs["b"], ()) if listed else ():
        builders.finish(planner.engine, running)
        running = successor.id
        assert list(builders.placed(planner.engine)) == [running]


class Scene:
    """A real leader and Redis, and a node of one slot that is running `b` with `c` and `d` lined up.

    The node has scratch to spare, and a second process.
    """

    def __init__(self, settings):
        self.store, self.broker, self.tokens = Store.open(settings), SimulatedBroker(), map(str, count())
        spec = node("n", processes=2, cpu=1, scratch=100).spec
        self.node = Membership(self.store, spec, {"task": TaskEntry()}, LEASE)
        self.node.register(Heartbeat([], {}))
        self.term, self.clock = self.new_term(), Clock()
        self.leader = Leader(self.term, self.broker, settings, clock=self.clock)
        self.leader.rebuild()
        self.leader.engine.apply([builders.ran()])
        self.submit(*"abcd")
        self.start_invited()
        assert self.finish() is None
        self.start_invited()

    hands_over = False

    def new_term(self):
        with self.store.redis() as client:
            client.hset(self.store.key("leader"), "lease_until", 0)
        return Election(self.store, "dispatcher", LEASE, Policy.FIT).try_to_lead()

    def submit(self, *names, **options):
        spec = builders.spec_text(**options)
        submission.submit(self.store, [NewJob(n, "task", n, spec, "{}", Blob().to_bytes()) for n in names])

    def submit_with_unknown_option(self):
        """As a sender of a later release might."""
        spec = canonical(json.loads(builders.spec_text()) | {"deadline": 60})
        submission.submit(self.store, [NewJob("novel", "task", "novel", spec, "{}", Blob().to_bytes())])

    def want_new_lists(self):
        successors = self.leader._fast_paths.successors
        successors._wanted = dict.fromkeys(successors._lists)
        return successors

    def start_invited(self):
        self.leader.step(0)
        _, self.booking = self.broker.messages.pop()
        self.claim, _ = self.node.claim(self.booking.id, next(self.tokens))

    def release(self):
        cause = Interruption(EndReason.CRASHED, "")
        return self.node.release(self.booking, self.claim.token, cause, True, None, {}, next(self.tokens))

    def commit(self):
        assert attempts.commit(self.store, self.claim, attempts.FinalState(JobState.SUCCEEDED), Blob())

    def hand_over(self, entry=None, jobs=()):
        asked = attempts.SettleInCommit(entry), attempts.ReleaseInCommit(next(self.tokens), attempts.Usage(7, 0.5))
        return attempts.commit(self.store, self.claim, attempts.FinalState(JobState.SUCCEEDED), Blob(), jobs, *asked)

    def hand_over_unsettled(self):
        asked = attempts.ReleaseInCommit("next", attempts.Usage(7, 0.5))
        return attempts.commit(self.store, self.claim, attempts.FinalState(JobState.SUCCEEDED), Blob(), handover=asked)

    def finish(self):
        """Return the job that the node starts next."""
        answer = self.hand_over().successor if self.hands_over else self.commit()
        if successor := self.node.read_successor(answer) if answer else self.release():
            self.booking, self.claim = successor.booking, successor.claim
        return successor and successor.booking.job


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with LocalRedis(tmp_path_factory.mktemp("successors"), options=("--appendonly", "no")) as server:
        yield server.url


_namespaces = count()


@pytest.fixture
def make_scene(url, monkeypatch):
    def make(lifetime=LEASE):
        monkeypatch.setattr("allotment.scheduler.fastpath.successors.SHORT_JOB", LEASE)
        monkeypatch.setattr("allotment.scheduler.leader.PLACING_TIME", LEASE)
        monkeypatch.setattr("allotment.scheduler.fastpath.successors.LIFETIME", lifetime)
        return Scene(DispatcherSettings(url=url, namespace=f"scene-{next(_namespaces)}", leader_lease=LEASE))

    return make


@pytest.fixture(params=["by the release", "by the commit"])
def scene(make_scene, request):
    scene = make_scene()
    scene.hands_over = request.param == "by the commit"
    return scene


def test_a_node_takes_successors_in_order_and_the_leader_follows(scene):
    assert job_records.find(scene.store, "c").fields["state"] == "waiting"
    assert [scene.finish(), scene.finish()] == ["c", "d"]
    scene.leader.step(0)
    assert not scene.leader.engine.waiting
    assert list(scene.leader.engine.ledger.bookings.values()) == [scene.booking]
    assert scene.finish() is None


def test_a_successor_is_booked_with_the_estimate_that_its_own_task_has(scene):
    scene.leader.engine.apply([builders.ran(seconds=600.0)] * 2)
    scene.want_new_lists()
    scene.leader.step(0)
    assert scene.booking.estimate is None
    assert (scene.finish(), scene.booking.estimate) == ("c", 600.0)


VOIDING = {
    "a higher priority": lambda scene: scene.submit("urgent", priority=1),
    "another tenant": lambda scene: scene.submit("theirs", tenant="other"),
    "an option that the lists do not name": Scene.submit_with_unknown_option,
    "a cordon": lambda scene: cluster_records.set_cordon(scene.store, "n", NodeState.CORDONED),
    "a drain": lambda scene: cluster_records.set_cordon(scene.store, "n", NodeState.DRAINING),
    "a quota": lambda scene: cluster_records.configure(
        scene.store, config(tenants={"default": {"quota": {"cpu": 0.5}}})
    ),
    "a pause": lambda scene: allotment.Client(scene.store.settings.url, scene.store.settings.namespace).pause(
        task="task"
    ),
    "a new term": Scene.new_term,
    "pressure": lambda scene: scene.node.heartbeat(Heartbeat([(scene.booking, scene.claim.token)], {}, pressure="hot")),
}


@pytest.mark.parametrize("cause", VOIDING)
def test_a_list_is_void_before_the_leader_has_heard_of(scene, cause):
    VOIDING[cause](scene)
    assert scene.finish() is None
    assert job_records.find(scene.store, "c").fields["state"] == "waiting"


def test_a_list_survives_arrivals_that_come_after_its_jobs(scene):
    scene.submit("like")
    scene.submit("low", priority=-1, tenant="other")
    assert scene.finish() == "c"


@pytest.mark.parametrize("script", ["submit_plain", "submit"])
@pytest.mark.parametrize(
    ("options", "successor"), [(" needs max_attempts timeout ", "c"), (" needs max_attempts ", None)]
)
def test_a_list_survives_an_arrival_only_if_it_names_all_of_its_options(make_scene, script, options, successor):
    scene = make_scene()
    with scene.store.redis() as client:
        client.hset(scene.store.key("succession"), "options", options)
    job = NewJob("new", "task", "new", builders.spec_text(timeout=60), "{}", Blob().to_bytes())
    # A job with an owner is not plain.
    submission.submit(scene.store, [job if script == "submit_plain" else replace(job, owner="service:web")])
    assert scene.finish() == successor


def test_a_list_that_was_planned_before_an_urgent_job_arrived_is_void_as_it_is_written(scene):
    planned = scene.want_new_lists().line_up(scene.clock.now())
    scene.submit("urgent", priority=1)
    scene.term.commit([], [], successors=planned)
    assert scene.finish() is None


def booked_scratch(scene):
    return {
        each.job: each.needs.get("scratch", 0) // MILLI for each in cluster_records.read_nodes(scene.store)[0].bookings
    }


def line_up_sizes(scene, **scratch):
    """Run `c` and `d`, with these jobs listed behind them."""
    for name, amount in scratch.items():
        scene.submit(name, needs={"cpu": 1, "scratch": amount})
    scene.want_new_lists()
    scene.leader.step(0)
    assert [scene.finish(), scene.finish()] == ["c", "d"]


def test_a_successor_is_booked_with_its_own_needs_and_only_if_the_node_has_room(scene):
    scene.submit("beside", needs={"cpu": 0, "scratch": 40})
    line_up_sizes(scene, fits=60, smaller=10, too_large=61, last=1)
    assert (scene.finish(), booked_scratch(scene)) == ("fits", {"beside": 40, "fits": 60})
    assert (scene.finish(), booked_scratch(scene)) == ("smaller", {"beside": 40, "smaller": 10})
    assert (scene.finish(), booked_scratch(scene)) == (None, {"beside": 40})


@pytest.mark.parametrize(("needs", "holds"), [({"scratch": 40}, True), ({"scratch": 41}, False)])
def test_a_placement_is_checked_against_a_successor_that_has_grown_since_the_plan(scene, needs, holds):
    line_up_sizes(scene, larger=60)
    scene.submit("placed", needs={"cpu": 0, **needs})
    scene.leader.read_events(0)
    plan = scene.leader.engine.plan(scene.clock.now())
    assert scene.finish() == "larger"
    assert len(plan.placements) == 1
    assert bool(scene.leader._commit(plan)) == holds
    assert sum(booked_scratch(scene).values()) == (100 if holds else 60)


def test_a_list_that_lasts_only_for_a_turn_survives_the_arrivals_of_other_tenants(scene):
    scene.term.commit([], [], successors=replace(scene.want_new_lists().line_up(scene.clock.now()), tenant=None))
    scene.submit("theirs", tenant="other")
    assert scene.finish() == "c"
    scene.submit("urgent", tenant="other", priority=1)
    assert scene.finish() is None


def next_step(scene, name, needs=None, **fields):
    """End the running job with a continuation, and say whether that took its slot."""
    spec = builders.spec_text(needs, estimate=0.01)
    step = NewJob(name, "task", name, spec, "{}", Blob().to_bytes(), **fields)
    if answer := scene.hand_over(jobs=[step]).successor:
        successor = scene.node.read_successor(answer)
        scene.booking, scene.claim = successor.booking, successor.claim
    return bool(answer)


@pytest.fixture
def chained(make_scene):
    """The engine has placed one step of a chain, and nothing waits."""
    scene = make_scene()
    assert [scene.finish(), scene.finish()] == ["c", "d"]
    assert not next_step(scene, "first")
    assert scene.release() is None
    scene.start_invited()
    return scene


def test_a_continuation_like_one_that_the_engine_has_just_placed_takes_the_slot(chained):
    assert next_step(chained, "second") and next_step(chained, "third")
    chained.leader.step(0)
    assert not chained.leader.engine.waiting
    assert list(chained.leader.engine.ledger.bookings.values()) == [chained.booking]


@pytest.mark.parametrize("cause", [*VOIDING, "an earlier job"])
def test_a_continuation_passes_nothing_that_a_list_would_not(chained, cause):
    VOIDING.get(cause, lambda scene: scene.submit("earlier"))(chained)
    assert not next_step(chained, "second")


@pytest.mark.parametrize("step", [{"needs": {"cpu": 0.5}}, {"not_before": 10.0**10}, {"expires_at": 10.0**10}])
def test_a_continuation_that_is_unlike_its_precedent_goes_to_the_engine(chained, step):
    assert not next_step(chained, "second", **step)


def test_a_cancelled_successor_is_passed_over(scene):
    job_records.cancel(scene.store, "c")
    assert scene.finish() == "d"


def test_a_list_expires(make_scene):
    scene = make_scene(lifetime=0.05)
    with scene.store.redis() as client:
        wait_until(lambda: not client.keys(scene.store.key("success*")), "the list to expire")
    assert scene.finish() is None


def test_an_attempt_that_committed_nothing_passes_nothing_on(scene):
    assert scene.release() is None


def test_a_node_that_missed_the_answer_gets_the_same_successor_and_loses_nothing(scene):
    answer = scene.hand_over().successor if scene.hands_over else scene.commit()
    missed = scene.node.read_successor(answer) if answer else scene.release()
    assert not scene.hand_over().successor
    assert not scene.node.heartbeat(Heartbeat([(scene.booking, scene.claim.token)], {})).stops
    assert [booking.job for booking in cluster_records.read_nodes(scene.store)[0].bookings] == ["c"]
    assert scene.release() == missed
    assert job_records.find(scene.store, "d").fields["state"] == "waiting"


def test_a_commit_that_hands_over_leaves_its_job_settled_and_measured(make_scene):
    scene = make_scene()
    assert scene.hand_over().successor
    record = job_records.find(scene.store, "b").fields
    assert (record["peak_memory"], record["cpu_seconds"], "unsettled" in record) == ("7", "0.5", False)
    assert [step.event for step in job_records.history(scene.store, "b")][-2:] == ["succeeded", "measured"]


@pytest.mark.parametrize("news", ["settled", "released as settled", "crashed", "lost by Redis"])
def test_a_job_that_hands_over_before_it_is_settled_is_settled_or_becomes_a_chore(make_scene, news):
    scene = make_scene()
    committed = scene.hand_over_unsettled()
    successor = scene.node.read_successor(committed.successor)
    report = Heartbeat([(successor.booking, successor.claim.token)], {})
    assert (committed.settled, scene.node.heartbeat(report).has_chores) == (False, False)
    if news == "settled":
        scene.node.settled("b")
    elif news == "lost by Redis":
        with scene.store.redis() as client:
            client.hincrby(scene.store.key("job", "b"), "ended_at", -1000 * LEASE)
        assert scene.node.heartbeat(report).has_chores
    else:
        cause = Interruption(EndReason.CRASHED, "")
        again = scene.node.release(scene.booking, scene.claim.token, cause, news != "crashed", None, {})
        assert again.claim.token == "next"
    is_settled, chore = "settled" in news, scene.node.take_chore()
    assert ("unsettled" not in job_records.find(scene.store, "b").fields) == is_settled
    assert (chore and chore.job.id) == (None if is_settled else "b")


def test_a_successor_that_is_held_up_waits_again_and_uses_no_attempt(make_scene):
    scene = make_scene()
    assert scene.hand_over_unsettled().successor
    report = Heartbeat([(scene.booking, scene.claim.token)], {}, held_up=[scene.booking.id])
    for _ in range(2):
        assert not scene.node.heartbeat(report).stops
        assert not cluster_records.read_nodes(scene.store)[0].bookings
    assert scene.release() is None
    record = job_records.find(scene.store, "c").fields
    assert (record["state"], record["spent"]) == ("waiting", "0")
    assert "unsettled" not in job_records.find(scene.store, "b").fields


def test_a_successor_that_has_not_begun_when_its_node_is_drained_waits_again_and_uses_no_attempt(make_scene):
    scene = make_scene()
    assert scene.hand_over_unsettled().successor
    cluster_records.set_cordon(scene.store, "n", NodeState.DRAINING, 0)
    assert scene.release() is None
    record = job_records.find(scene.store, "c").fields
    assert (record["state"], record["spent"]) == ("waiting", "0")
    assert not cluster_records.read_nodes(scene.store)[0].bookings


@pytest.mark.parametrize(("db", "written"), [(0, True), (3, True), (999, False)])
def test_a_commit_writes_the_result_in_the_backends_database_or_leaves_the_job_to_be_settled(
    make_scene, url, db, written
):
    scene, key = make_scene(), f"result-{db}".encode()
    committed = scene.hand_over(attempts.BackendEntry(key, b"value", 0, db))
    assert (committed.settled, bool(committed.successor)) == (written, True)
    assert job_records.find(scene.store, "b").state is JobState.SUCCEEDED
    assert ("unsettled" not in job_records.find(scene.store, "b").fields) == written
    if written:
        assert redis.Redis.from_url(f"{url[:-1]}{db}").get(key) == b"value"
