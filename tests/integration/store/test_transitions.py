"""The scripts make every change of state that the table lists, and no other."""

from contextlib import closing
from functools import partial
from itertools import count, product

import pytest

from allotment.broker_config.local_redis import LocalRedis
from allotment.broker_config.settings import Settings
from allotment.model.config import Policy
from allotment.model.payload import Blob
from allotment.model.prerequisites import APPROVAL, WORKFLOW, Edge, StoredPrerequisites
from allotment.model.reasons import EndReason, Requeue
from allotment.model.records import Booking, Expiry, NodeChoice, Placement, Preemption
from allotment.model.spec import TaskEntry
from allotment.model.transitions import CANCELLED, FAILED, RUNNING, SCRIPTS, SKIPPED, SUCCEEDED, Action
from allotment.policy.placement.container_groups import stand_in_name
from allotment.store import decoding
from allotment.store.cluster import cluster_records
from allotment.store.connection import Store
from allotment.store.jobs import attempts, job_records, submission
from allotment.store.jobs.hand_back import Outbox
from allotment.store.jobs.new_job import NewJob
from allotment.store.leader.successor_lists import Heirs, SuccessorLists
from allotment.store.leader.term import Election
from allotment.store.nodes import unresolved
from allotment.store.nodes.membership import Heartbeat, Interruption, Membership
from allotment.store.pods import pod_records
from allotment.store.rollouts import leader_writes
from allotment.store.services import service_records
from allotment.store.workflows import workflow_records
from tests.support import builders
from tests.support.state_watcher import ALL_TRANSITIONS, StateWatcher

LEASE = 3600
STAND_IN = stand_in_name("pods")
PAIR = {"key": "pair", "size": 2}
CRASH = Interruption(EndReason.CRASHED, "", Requeue.COUNTED)
_namespaces = count()


def new_job(job_id, task="task", scheduling=None, **fields):
    fields.setdefault("task_id", job_id)
    spec = builders.spec_text(**scheduling or {})
    return NewJob(id=job_id, task=task, spec=spec, options="{}", payload=Blob().to_bytes(), **fields)


class Scene:
    """An empty cluster with the node `n` and a container group, in which a scenario plays the leader and the node.

    A job's id is also that of its booking, and its token.
    """

    def __init__(self, server):
        self.store = Store.open(Settings(url=server.url, namespace=f"scene-{next(_namespaces)}"))
        self.watcher = StateWatcher(self.store, server.port)
        self.term = Election(self.store, "dispatcher", LEASE, Policy.FIT).try_to_lead()
        self.node = self.join("n")
        pod_records.set_stand_in(self.term, "pods", builders.node(STAND_IN).spec)
        self.bookings, self.shown = {}, []

    def close(self):
        self.watcher.close()
        self.store.close()

    def shows(self, action, job_id, back=0):
        """Say that the job's last change, or the one `back` before it, was made by this action."""
        self.watcher.check()
        change = [change for change in self.watcher.changes if change.job == job_id][-1 - back]
        assert change.is_by(action), f"{change} is not {action}"
        self.shown.append((action, change))

    def join(self, name, task="task"):
        node = Membership(self.store, builders.node(name).spec, {task: TaskEntry()}, LEASE)
        assert node.register(Heartbeat([], {})) is None
        return node

    def submit(self, *job_ids, **scheduling):
        submission.submit(self.store, [new_job(job_id, scheduling=scheduling) for job_id in job_ids])

    def submit_workflow(self):
        """The workflow `w`, with the one member `m`."""
        workflow = new_job(
            "w", WORKFLOW, name="w", after=StoredPrerequisites(members=(Edge("m", "success", "m"),), name="w")
        )
        submission.submit(self.store, [workflow, new_job("m", after=StoredPrerequisites(workflow="w"), root="w")])

    def waiting(self, job_id):
        return decoding.waiting_job(job_records.find(self.store, job_id).fields)

    def place(self, *job_ids, node="n"):
        """Each booking may pass to the list of successors `next`."""
        versions = {stored.node.spec.name: stored.node.version for stored in cluster_records.read_nodes(self.store)}
        placements = []
        for job in map(self.waiting, job_ids):
            booking = self.bookings[job.id] = Booking.of(job, job.id, node, gang=job.gang and job.gang.id)
            placements.append(Placement(job, booking, versions[node], NodeChoice(group="any")))
        assert all(self.term.commit(placements, [], heirs=[Heirs("next")] * len(job_ids)))

    def start(self, *job_ids):
        self.place(*job_ids)
        # The first members of a gang are told to wait for the last.
        for job_id in job_ids * 2:
            self.node.claim(job_id, job_id)

    def commit(self, job_id, state=SUCCEEDED, reason=None, jobs=(), handover=None):
        record = attempts.JobRecord.from_fields(job_records.find(self.store, job_id).fields)
        ending = attempts.FinalState(state, reason, continued=bool(jobs))
        claim, shortcut = attempts.Claim(record, "n", job_id, job_id), attempts.SettleInCommit()
        assert attempts.commit(self.store, claim, ending, Blob(), jobs, shortcut, handover)

    def release(self, job_id, cause=CRASH, usage=None, next_token=None):
        self.node.release(self.bookings[job_id], job_id, cause, True, usage, {}, next_token)

    def decide(self, job_id, state, reason=EndReason.PREREQUISITE):
        self.term.commit([], [Expiry(self.waiting(job_id), state, reason, "the scenario says so")])

    def end_lease(self):
        with self.store.redis() as client:
            client.zadd(self.store.key("leases"), {"n": 0})
            client.hset(self.store.key("leader"), "watching_since", 0)


def a_plain_job(scene, state, reason):
    scene.submit("j")
    scene.start("j")
    scene.commit("j", state, reason)
    scene.term.sweep(0)
    for back, action in enumerate([Action.SWEEP, Action.COMMIT, Action.CLAIM, Action.PLACE, Action.SUBMIT]):
        scene.shows(action, "j", back)


def a_job_that_the_leader_ends(scene, state):
    scene.submit("j")
    scene.decide("j", state)
    scene.shows(Action.DECIDE, "j")
    scene.node.settled(scene.node.take_chore().job.id)
    with scene.store.redis() as client:  # Only what ended before this millisecond gives way.
        client.zadd(scene.store.key("finished"), {"j": 1})
    assert scene.store.run("jobs/make_room", {"lacking": 1, "db": "0", "limit": 10})
    scene.shows(Action.SWEEP, "j")


def a_job_that_follows_another(scene):
    scene.submit("j")
    attempts.follow_up(scene.store, "j", new_job("callback"))
    scene.shows(Action.SUBMIT, "callback")


def a_claim_that_redis_lost(scene, repeat, back):
    scene.submit("j")
    scene.place("j")
    repeat(scene)
    scene.shows(Action.CLAIM, "j", back)


def a_successor(scene, by_commit):
    scene.submit("j", "successor")
    scene.start("j")
    while scene.term.read_events(0):
        pass
    lists = SuccessorLists({"next": [scene.waiting("successor")]}, 10**11, 0, "default", (), lambda job: None)
    scene.term.commit([], [], successors=lists)
    if by_commit:
        scene.commit("j", handover=attempts.ReleaseInCommit("token", attempts.Usage(0, 0.0)))
    else:
        scene.commit("j")
        scene.release("j", next_token="token")
    scene.shows(Action.START_SUCCESSOR, "successor")


def an_attempt_that_crashes(scene, max_attempts, cancelled=False):
    scene.submit("j", max_attempts=max_attempts)
    scene.start("j")
    if cancelled:
        job_records.cancel(scene.store, "j")
    scene.release("j")
    scene.shows(Action.INTERRUPT, "j")


def a_job_that_is_never_started(scene):
    scene.submit("j")
    scene.place("j")
    scene.release("j")
    scene.shows(Action.INTERRUPT, "j")


def a_gang_that_cannot_restart(scene, interrupt, both_run=False):
    """`peer` runs on another node and may start only once, so the gang ends when `j` is taken from its node."""
    other = scene.join("other")
    scene.submit("j", "peer", gang=PAIR, max_attempts=1)
    scene.place("j", node="n")
    scene.place("peer", node="other")
    scene.node.claim("j", "j")
    other.claim("peer", "peer")
    if both_run:
        scene.node.claim("j", "j")
    interrupt(scene)
    scene.shows(Action.INTERRUPT, "j")
    scene.shows(Action.END_GANG, "peer")


def a_gang_whose_pod_keeps_failing(scene, fail):
    scene.submit("j", "peer", gang=PAIR)
    for _ in range(3):
        scene.place("j", "peer", node=STAND_IN)
        fail(scene)
        scene.shows(Action.INTERRUPT, "j")
    scene.shows(Action.END_GANG, "peer")


def revoke_on_the_node(scene):
    scene.release("j", Interruption(EndReason.REVOKED, "", state=CANCELLED))


def lose_the_node(scene):
    scene.end_lease()
    scene.term.renew()


def restart_the_node(scene):
    scene.end_lease()
    scene.join("n")


def ignore_the_invitations(scene):
    while scene.term.check_overdue([scene.bookings["j"]])[0]:
        pass


def refuse_the_pod(scene):
    pod_records.give_back(
        scene.term, [pod_records.PodStartFailure("j", "pods", EndReason.POD_FAILED, "", counted=True)]
    )


def start_a_pod_without_the_task(scene):
    pod = scene.join("pod", task="other")
    pod_records.take_over(scene.store, "pod", "pods", scene.bookings["j"])
    pod.leave()


def end_the_pod(scene):
    pod_records.end(scene.term, [pod_records.PodEnding("n", EndReason.LOST, "")])


def a_container_group_that_is_removed(scene):
    scene.submit("j")
    scene.place("j", node=STAND_IN)
    pod_records.set_stand_in(scene.term, "pods", None)
    scene.shows(Action.INTERRUPT, "j")


def a_preemption(scene):
    scene.submit("j", preemptible=True)
    scene.place("j")
    scene.term.commit([], [], [Preemption(scene.bookings["j"], "urgent")])
    scene.shows(Action.INTERRUPT, "j")


def a_member_that_ends(scene, state, peer_is):
    """With a placed or running peer, the member that ends is a retry that waits for that peer."""
    scene.submit("j", "peer", gang=PAIR)
    if peer_is != "waiting":
        scene.place("j", "peer")
        for job_id in ("peer", "j", "peer") if peer_is == "running" else ("peer", "j"):
            scene.node.claim(job_id, job_id)
        scene.commit("j", FAILED, EndReason.RETRIED, [new_job("retry", task_id="j", scheduling={"gang": PAIR})])
        scene.shows(Action.SUBMIT, "retry")
    if state is CANCELLED:
        job_records.cancel(scene.store, "j")
    else:
        scene.decide("j", state)
    scene.shows(Action.END_GANG, "peer")


def a_member_that_fails(scene):
    scene.submit("j", "peer", gang=PAIR)
    scene.start("j", "peer")
    scene.commit("j", FAILED, EndReason.ERROR)
    scene.shows(Action.END_GANG, "peer")


def a_workflow(scene, state):
    scene.submit_workflow()
    scene.shows(Action.SUBMIT, "w")
    scene.decide("w", RUNNING)
    scene.shows(Action.DECIDE, "w")
    scene.start("m")
    if state is CANCELLED:
        job_records.cancel(scene.store, "w")
    scene.release("m")
    scene.decide("w", state)
    scene.shows(Action.DECIDE, "w")


def a_workflow_whose_members_have_ended(scene):
    scene.submit_workflow()
    scene.start("m")
    scene.commit("m")
    scene.decide("w", SUCCEEDED)
    scene.shows(Action.DECIDE, "w")


def a_workflow_that_is_skipped(scene):
    scene.submit_workflow()
    scene.decide("w", SKIPPED)
    scene.shows(Action.CANCEL, "m")


def a_workflow_that_is_cancelled_and_retried(scene):
    scene.submit_workflow()
    scene.decide("w", RUNNING)
    job_records.cancel(scene.store, "w")
    scene.shows(Action.CANCEL, "w")
    job_records.replay(scene.store, "w")
    scene.shows(Action.REPLAY, "w")
    scene.shows(Action.REPLAY, "m")


def a_workflow_that_is_retried_from_its_failure(scene):
    """The step that cleaned up after the failure runs again too."""
    members = StoredPrerequisites(members=(Edge("m", "success", "m"), Edge("cleanup", "success", "cleanup")), name="w")
    cleanup = new_job("cleanup", after=StoredPrerequisites((Edge("m", "always", "m"),), workflow="w"), root="w")
    member = new_job("m", after=StoredPrerequisites(workflow="w"), root="w")
    submission.submit(scene.store, [new_job("w", WORKFLOW, name="w", after=members), member, cleanup])
    scene.start("m", "cleanup")
    scene.commit("m", FAILED, EndReason.ERROR)
    scene.commit("cleanup")
    scene.decide("w", FAILED)
    job_records.replay(scene.store, "w")
    scene.shows(Action.REPLAY, "m")
    scene.shows(Action.REPLAY, "cleanup")


def a_follower_that_a_replay_left_for_later(scene):
    scene.submit("j")
    scene.decide("j", SKIPPED)
    scene.store.run("jobs/replay_followers", {"ids": ["j"]})
    scene.shows(Action.REPLAY, "j")


def an_approval(scene, approved):
    submission.submit(scene.store, [new_job("j", APPROVAL)])
    workflow_records.answer(scene.store, "j", approved, None)
    scene.shows(Action.ANSWER, "j")


def a_job_with_invalid_options(scene):
    submission.submit(scene.store, [new_job("j", resolved=False)])
    _, [(job, _)] = unresolved.take(scene.store, ["j"])
    unresolved.resolve(scene.store, [unresolved.Resolution(job, error="its key names no argument")])
    scene.shows(Action.RESOLVE, "j")


def a_job_that_cannot_be_handled(scene, state):
    scene.submit("j")
    {"waiting": lambda job_id: None, "placed": scene.place, "running": scene.start}[state]("j")
    scene.term.run("leader/fail_invalid", jobs=[{"id": "j", "problem": "the scenario says so"}], bookings=[])
    scene.shows(Action.INVALIDATE, "j")


def a_step_of_a_rollout(scene):
    leader_writes.advance(scene.term, "rollout", {}, "{}", [new_job("j", shared_payload="step")], None)
    scene.shows(Action.SUBMIT, "j")
    scene.place("j")
    leader_writes.withdraw(scene.term, ["j"], spare_placed=False)
    scene.shows(Action.CANCEL, "j")


def a_job_that_is_handed_back(scene):
    scene.submit("j")
    with Outbox(scene.store) as outbox:
        outbox.take({"j": Blob({"queue": "celery"})})
    scene.shows(Action.CANCEL, "j")


def a_replica(scene):
    service_records.define(scene.store, [service_records.NewService("web", "{}", "1", "[]", "{}", True, b"")], {})
    version = scene.store.command("HGET", scene.store.key("service", "web"), "version").decode()
    nothing = {name: [] for name in ("forget", "leave", "demote", "cancel", "start", "promote", "tickets")}
    service = {"name": "web", "version": version, "task": "task", "revision": "1"}
    scene.term.run(
        "services/steer", **service | nothing | {"start": [{"id": "j", "node": "n", "spec": builders.spec_text()}]}
    )
    scene.shows(Action.SUBMIT, "j")
    scene.term.run("services/steer", **service | nothing | {"cancel": ["j"]})
    scene.shows(Action.CANCEL, "j")


SCENARIOS = [
    partial(a_plain_job, state=SUCCEEDED, reason=None),
    partial(a_plain_job, state=FAILED, reason=EndReason.ERROR),
    *(partial(a_job_that_the_leader_ends, state=state) for state in (FAILED, CANCELLED, SKIPPED)),
    a_job_that_follows_another,
    partial(
        a_claim_that_redis_lost, repeat=lambda s: s.node.heartbeat(Heartbeat([(s.bookings["j"], "j")], {})), back=0
    ),
    partial(a_claim_that_redis_lost, repeat=lambda s: s.commit("j"), back=1),
    partial(a_claim_that_redis_lost, repeat=lambda s: s.release("j", usage=attempts.Usage(0, 0.0)), back=1),
    *(partial(a_successor, by_commit=by_commit) for by_commit in (True, False)),
    *(partial(an_attempt_that_crashes, max_attempts=max_attempts) for max_attempts in (1, 2)),
    partial(an_attempt_that_crashes, max_attempts=2, cancelled=True),
    a_job_that_is_never_started,
    a_preemption,
    *(
        partial(a_gang_that_cannot_restart, interrupt=interrupt)
        for interrupt in (revoke_on_the_node, lose_the_node, restart_the_node, ignore_the_invitations, end_the_pod)
    ),
    *(partial(a_gang_whose_pod_keeps_failing, fail=fail) for fail in (refuse_the_pod, start_a_pod_without_the_task)),
    a_container_group_that_is_removed,
    partial(a_gang_that_cannot_restart, interrupt=lambda s: s.node.leave()),
    partial(a_gang_that_cannot_restart, interrupt=lambda s: s.node.heartbeat(Heartbeat([], {})), both_run=True),
    *(
        partial(a_member_that_ends, state=state, peer_is=peer_is)
        for state, peer_is in product((FAILED, CANCELLED, SKIPPED), ("waiting", "placed", "running"))
    ),
    a_member_that_fails,
    *(partial(a_workflow, state=state) for state in (SUCCEEDED, FAILED, CANCELLED)),
    a_workflow_whose_members_have_ended,
    a_workflow_that_is_skipped,
    a_workflow_that_is_cancelled_and_retried,
    a_workflow_that_is_retried_from_its_failure,
    a_follower_that_a_replay_left_for_later,
    *(partial(an_approval, approved=approved) for approved in (True, False)),
    a_job_with_invalid_options,
    *(partial(a_job_that_cannot_be_handled, state=state) for state in ("waiting", "placed", "running")),
    a_step_of_a_rollout,
    a_replica,
    a_job_that_is_handed_back,
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with LocalRedis(tmp_path_factory.mktemp("transitions"), options=("--appendonly", "no")) as server:
        yield server


def test_the_scripts_make_every_change_in_the_table_and_no_other(server):
    shown = []
    for scenario in SCENARIOS:
        with closing(Scene(server)) as scene:
            scenario(scene)
            scene.watcher.check()
            shown += scene.shown
    assert {(action, change.source, change.target) for action, change in shown} == ALL_TRANSITIONS
    assert {action: {change.script for each, change in shown if each is action} for action in Action} == SCRIPTS


def test_a_change_that_the_table_lacks_is_caught(server):
    with closing(Scene(server)) as scene:
        scene.submit("j")
        scene.start("j")
        scene.commit("j", SKIPPED)
        with pytest.raises(AssertionError, match="source='running', target='skipped', script='jobs/commit'"):
            scene.watcher.check()
