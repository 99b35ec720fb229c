"""Several runs of one node's name, and several versions of one task, in the store alone."""

import random
from contextlib import closing

import pytest

from allotment.broker_config.local_redis import LocalRedis
from allotment.model.payload import Blob
from allotment.model.records import JobState, NodeState
from allotment.model.spec import TaskEntry
from allotment.store.cluster import cluster_records
from allotment.store.jobs import attempts, job_records, submission
from allotment.store.leader.successor_lists import SuccessorLists
from allotment.store.nodes.membership import LEAVING, ClaimRefusal, Heartbeat, Membership
from tests.integration.store.test_transitions import CRASH, LEASE, Scene
from tests.support import builders

IDLE, STOPPING = Heartbeat([], {}), Heartbeat([], {}, stopping=True)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with LocalRedis(tmp_path_factory.mktemp("takeover")) as server:
        yield server


@pytest.fixture
def scene(server):
    with closing(Scene(server)) as scene:
        yield scene


def run_of(scene, name="n", version=1, **defaults):
    entry = TaskEntry(defaults=defaults, max_attempts=version)
    return Membership(scene.store, builders.node(name).spec, {"task": entry}, LEASE)


def holding(scene, *job_ids, stopping=True):
    return Heartbeat([(scene.bookings[job_id], job_id) for job_id in job_ids], {}, stopping=stopping)


def take_over(scene, *job_ids):
    """Drain the scene's node, which starts these jobs first, and put a new run in its place."""
    scene.submit(*job_ids)
    scene.start(*job_ids)
    old, scene.node = scene.node, run_of(scene)
    old.heartbeat(holding(scene, *job_ids))
    assert scene.node.register(IDLE) is None
    return old


def seen(scene):
    found = [each for each in cluster_records.read_nodes(scene.store) if each.node.spec.name == "n"]
    return (found[0].node.state, sorted(booking.id for booking in found[0].bookings)) if found else None


def state_of(scene, job_id):
    return job_records.find(scene.store, job_id).fields["state"]


def expire(scene, leases):
    with scene.store.redis() as client:
        key = scene.store.key(leases)
        client.zadd(key, {name: 0 for name in client.zrange(key, 0, -1) if name.endswith(b"n")})
        client.hset(scene.store.key("leader"), "watching_since", 0)
    scene.term.renew()


def left_over(scene):
    with scene.store.redis() as client:
        return client.keys(scene.store.key("outgoing*"))


def test_each_run_answers_only_for_its_own_jobs(scene):
    old = take_over(scene, "old")
    scene.submit("new", "placed")
    scene.start("new")
    scene.place("placed")
    assert old.heartbeat(holding(scene, "old")).stops == {} and old.is_outgoing
    assert scene.node.heartbeat(holding(scene, "new", stopping=False)).stops == {}
    # Each may be sent an invitation that was meant for the other.
    assert old.claim("placed", "placed") is ClaimRefusal.STALE
    old.release(scene.bookings["new"], "other", CRASH, True, None, {})
    scene.node.release(scene.bookings["old"], "other", CRASH, True, None, {})
    assert seen(scene) == (NodeState.READY, ["new", "old", "placed"])

    scene.commit("old")
    old.release(scene.bookings["old"], "old", CRASH, True, None, {})
    old.leave()
    assert (seen(scene), state_of(scene, "old")) == ((NodeState.READY, ["new", "placed"]), "succeeded")
    assert not left_over(scene)


def hand_over_unsettled(scene, job_id):
    """Commit a running job, and pass its booking to a successor. Its token must differ from its booking's id."""
    scene.submit(job_id, successor := f"after-{job_id}")
    scene.place(job_id)
    claim, _ = scene.node.claim(job_id, f"token-{job_id}")
    while scene.term.read_events(0):
        pass
    lists = SuccessorLists({"next": [scene.waiting(successor)]}, 10**11, 0, "default", (), lambda job: None)
    scene.term.commit([], [], successors=lists)
    ending, asked = attempts.FinalState(JobState.SUCCEEDED), attempts.ReleaseInCommit("next", attempts.Usage(0, 0.0))
    assert attempts.commit(scene.store, claim, ending, Blob(), handover=asked).successor
    return scene.bookings[job_id], claim.token


@pytest.mark.parametrize(("lost", "expected"), [("outgoing-leases", "old"), ("leases", "new")])
def test_a_run_that_ends_gives_up_only_its_own_settling_though_the_bookings_were_passed_on(scene, lost, expected):
    scene.node.heartbeat(Heartbeat([hand_over_unsettled(scene, "old")], {}, stopping=True))
    old, scene.node = scene.node, run_of(scene)
    assert scene.node.register(IDLE) is None
    hand_over_unsettled(scene, "new")
    expire(scene, lost)
    survivor, settled = old if lost == "leases" else scene.node, []
    while chore := survivor.take_chore():
        survivor.settled(chore.job.id)
        settled.append(chore.job.id)
    assert sorted(settled) == [f"after-{expected}", expected]


def test_a_run_that_leaves_does_not_offer_what_the_new_run_has_yet_to_report_as_settled(scene):
    old = take_over(scene, "old")
    hand_over_unsettled(scene, "new")
    with scene.store.redis() as client:
        client.hdel(scene.store.key("bookings", "n"), "token-new")  # The successor has ended too.
    scene.commit("old")
    old.leave()
    assert scene.node.take_chore() is None


def test_a_cancel_reaches_the_outgoing_run(scene):
    old = take_over(scene, "j")
    old.heartbeat(holding(scene, "j"))
    job_records.cancel(scene.store, "j")
    assert scene.node.wait_for_wakeup() == "" and scene.node.heartbeat(IDLE).stops == {}
    assert old.wait_for_wakeup() == "" and old.heartbeat(holding(scene, "j")).stops == {"j": "cancelled"}


def test_a_lost_outgoing_run_loses_only_its_jobs_and_may_come_back(scene):
    old = take_over(scene, "old")
    scene.submit("new")
    scene.start("new")
    expire(scene, "outgoing-leases")
    assert (seen(scene), state_of(scene, "old")) == ((NodeState.READY, ["new"]), "failed")
    assert not left_over(scene) and old.heartbeat(holding(scene, "old")) is None

    assert old.register(holding(scene, "old")) is None
    scene.node.heartbeat(holding(scene, "new", stopping=False))
    assert seen(scene) == (NodeState.READY, ["new", "old"])
    assert old.heartbeat(holding(scene, "old")).stops == {"old": "stale"}


@pytest.mark.parametrize("ending", ["leaves", "is lost"])
def test_the_name_goes_back_if_the_new_run_ends_first(scene, ending):
    oldest, old = take_over(scene, "oldest"), take_over(scene, "old")
    scene.submit("new")
    scene.start("new")
    scene.node.leave() if ending == "leaves" else expire(scene, "leases")
    assert seen(scene) == (NodeState.DRAINING, ["old", "oldest"])
    assert old.heartbeat(holding(scene, "old")).stops == {} and not old.is_outgoing
    assert run_of(scene).register(IDLE) is None
    old.leave()
    assert oldest.heartbeat(holding(scene, "oldest")).stops == {}
    assert seen(scene) == (NodeState.READY, ["oldest"])


def test_only_a_draining_run_gives_up_its_name(scene):
    assert run_of(scene).register(IDLE) > 0
    cluster_records.set_cordon(scene.store, "n", NodeState.CORDONED)
    assert run_of(scene).register(IDLE) > 0
    cluster_records.set_cordon(scene.store, "n", NodeState.DRAINING, 600)
    assert run_of(scene).register(IDLE) is None
    assert scene.node.heartbeat(IDLE).evict_in > 0 and scene.node.is_outgoing
    assert seen(scene) == (NodeState.DRAINING, [])


def test_a_run_of_a_release_that_cannot_share_its_name_is_waited_for(scene):
    scene.node.heartbeat(STOPPING)
    with scene.store.redis() as client:
        client.hdel(scene.store.key("node", "n"), "shares_name")
    assert run_of(scene).register(IDLE) == LEAVING


def in_force(scene):
    entry = submission.registered_tasks(scene.store, ["task"])["task"]
    assert cluster_records.read_config(scene.store).task_rates["task"] == entry.max_attempts
    return entry.max_attempts


@pytest.mark.parametrize("seed", range(5))
def test_the_newest_version_that_a_working_node_has_is_in_force(scene, seed):
    scene.node.leave()
    chance, runs, order, expected = random.Random(seed), {}, [], None
    for step in range(60):
        name, version = chance.choice("abc"), chance.randint(2, 6)
        if name in runs:
            run, _ = runs.pop(name)
            run.heartbeat(STOPPING) if chance.random() < 0.5 else run.leave()
        else:
            runs[name] = run_of(scene, name, version, marker=f"<object object at 0x{step:x}>"), version
            assert runs[name][0].register(IDLE, {"task": version}) is None
            order += [version] * (version not in order)
        expected = max((version for _, version in runs.values()), key=order.index, default=expected)
        assert in_force(scene) == expected


def test_the_versions_of_a_task_are_bounded_and_those_in_use_stay(scene):
    for version in range(2, 30):
        (run := run_of(scene, "other", version)).register(IDLE)
        run.leave()
    with scene.store.redis() as client:
        assert client.llen(scene.store.key("declarations", "task")) == 8
    assert submission.registered_tasks(scene.store, ["task"])["task"].max_attempts == 1
