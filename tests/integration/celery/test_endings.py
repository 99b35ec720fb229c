"""However a job ends, its caller, its canvas and its hooks are told, and a replay takes that back."""

import itertools
import signal

import celery
import pytest
import redis
from celery import chain, chord, group
from celery.exceptions import ChordError, TaskRevokedError

from allotment.broker_config.local_redis import LocalRedis
from tests.support.harness import PATIENCE, Cluster, wait_until

APP = "tests.support.apps.endings"
COUNTING = "tests.support.apps.counting_backend:CountingBackend+file"
NOREPLICAS = "NOREPLICAS Not enough good replicas to write."


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("endings"), kill_grace=1, node_lease=5) as cluster:
        node = cluster.node("n1", app=APP, wait=False)
        cluster.dispatcher()
        node.wait_for_log(" joined")
        yield cluster


@pytest.fixture
def app(shared, sender):
    return sender(shared)


def state_of(app, result):
    """An AsyncResult keeps the first final state that it sees."""
    return app.backend.get_task_meta(result.id, cache=False)["status"]


def wait_for_state(app, result, state):
    wait_until(lambda: state_of(app, result) == state, state)
    return app.backend.get_task_meta(result.id, cache=False)["result"]


def hooks_of(cluster, result):
    path = cluster.folder / f"hooks-{result.id}"
    return sorted(path.read_text().splitlines()) if path.exists() else []


def wait_until_settled(cluster, result):
    store, job = cluster.client._store, cluster.client.job(result.id)
    wait_until(lambda: job.state.final and not store.command("HGET", store.key("job", job.info().id), "unsettled"))


@pytest.mark.parametrize(
    ("how", "options", "error", "cause"),
    [
        ("raise", {}, "KeyError", ""),
        ("reject", {}, "Reject", "never"),
        ("segfault", {}, "WorkerLostError", "SIGSEGV"),
        ("hog", {"needs": {"memory": "20MiB"}}, "WorkerLostError", "out_of_memory"),
        ("hang", {"time_limit": 0.2}, "TimeLimitExceeded", "0.2"),
        ("wait", {"needs": {"cpu": 99}, "scheduling": {"queue_timeout": 0.1}}, "JobFailed", "queue_timeout"),
        ("pickled", {"serializer": "pickle"}, "ContentDisallowed", "pickle"),
    ],
)
def test_every_final_failure_runs_each_hook_once(shared, app, how, options, error, cause):
    result = app.send_task("doomed", [how], **options)
    raised = wait_for_state(app, result, "FAILURE")
    wait_until_settled(shared, result)
    assert type(raised).__name__ == error
    assert cause in repr(raised)
    assert hooks_of(shared, result) == [f"{hook} {error}" for hook in ("after_return", "on_failure", "request")]


def test_any_node_writes_the_ending_of_a_task_that_no_node_has(shared, app):
    expired = app.send_task("renamed", expires=0.2)
    part = app.signature("renamed").set(scheduling={"queue_timeout": 0.2})
    body = chord([app.signature("add", (1, 2)), part], app.signature("total"))()
    assert isinstance(wait_for_state(app, expired, "REVOKED"), TaskRevokedError)
    assert "queue_timeout" in str(wait_for_state(app, body, "FAILURE"))


def test_a_cancelled_job_ends_its_chain_and_the_chord_that_this_is_a_part_of(shared, app):
    first = app.signature("add", (1, 2), countdown=600)
    cancelled = first.freeze()
    body = chord([first | app.signature("echo"), app.signature("add", (1, 2))], app.signature("total"))()
    shared.client.job(cancelled.id).cancel()
    assert "cancelled" in str(wait_for_state(app, body, "FAILURE"))


@pytest.mark.full
def test_a_node_that_joins_with_the_task_runs_its_hooks(cluster, sender):
    app = sender(cluster)
    cluster.node("without")
    cluster.dispatcher()
    result = app.send_task(
        "doomed", ["wait"], scheduling={"queue_timeout": 0.1}, link_error=app.signature("errback_by_id")
    )
    wait_for_state(app, result, "FAILURE")
    cluster.node("with", app=APP)
    wait_until_settled(cluster, result)
    cluster.wait_for_journal("errback")
    assert len(hooks_of(cluster, result)) == 3
    assert len(cluster.journal("errback")) == 1


@pytest.mark.parametrize("retry", [False, True])
def test_a_huge_error_is_stored_short_and_keeps_its_type(shared, app, retry):
    result = app.send_task("shout", [retry])
    error = wait_for_state(app, result, "RETRY" if retry else "FAILURE")
    shared.wait_until_idle()
    assert type(error) is ValueError
    assert str(error).startswith("xxx")
    assert "in shout" in result.traceback
    server = redis.Redis.from_url(shared.url)
    assert sum(server.memory_usage(key) for key in server.keys(f"*{result.id}*")) < 200_000


@pytest.mark.parametrize("shape", ["task", "chains", "nested", "failing"])
def test_a_chord_ends_right_whichever_command_of_its_settling_is_refused(shared, app, shape):
    add, refuse = app.signature("add", (1, 2)), shared.folder / "refuse"
    for passing in itertools.count():
        last = {
            "task": add.clone(),
            "chains": app.signature("fail") | app.signature("echo"),
            "nested": chord([add.clone()], app.signature("total")),
            "failing": app.signature("fail"),
        }[shape]
        refuse.write_text(f"{passing} {NOREPLICAS}")
        body = chord([last], app.signature("total"))()
        if shape in ("task", "nested"):
            assert body.get(PATIENCE) == 3
        else:
            assert "boom" in str(wait_for_state(app, body, "FAILURE"))
        shared.wait_until_idle()
        if refuse.exists():
            break
    refuse.unlink()
    # Celery 5.5 takes one round trip fewer.
    assert passing > (3 if shape == "task" and celery.VERSION < (5, 6) else 4)


def test_a_result_is_written_after_an_error_that_is_not_known_to_pass(shared, app):
    (shared.folder / "refuse").write_text("0 WHOKNOWS what this is")
    assert chord([app.signature("add", (1, 2))], app.signature("total"))().get(PATIENCE) == 3


@pytest.mark.full
def test_a_result_that_can_never_be_settled_becomes_a_failure(shared, app):
    part = app.signature("fail").set(task_id="blocked", group_id="broken", chord=app.signature("total"))
    redis.Redis.from_url(shared.url).set(app.backend.get_key_for_group("broken", ".d"), "not a set")
    result = part.delay()
    wait_until_settled(shared, result)
    assert state_of(app, result) == "FAILURE"


@pytest.mark.parametrize("body_is_group", [False, True])
def test_replaying_the_failed_parts_of_a_chord_runs_its_body(shared, app, body_is_group):
    if body_is_group and not hasattr(app.backend, "_handle_group_chord_error"):
        pytest.skip("Celery 5.5 leaves such a body pending when its chord fails")
    gate = f"chord-{body_is_group}"
    gated = app.signature("gated", kwargs={"gate": gate})
    parts = [gated.clone(), app.signature("add", (1, 2)), gated.clone() | app.signature("add", (5,))]
    failing = [parts[0].freeze(), parts[2].tasks[0].freeze()]
    totals = [app.signature("total") for _ in range(1 + body_is_group)]
    body = totals[0].freeze()
    chord(parts, group(totals) if body_is_group else totals[0])()
    assert isinstance(wait_for_state(app, body, "FAILURE"), ChordError | ConnectionError)
    assert len(shared.journal("start", gate)) == 6

    shared.open_gate(gate)
    shared.client.job(failing[0].id).retry()
    wait_for_state(app, failing[0], "SUCCESS")
    wait_for_state(app, body, "FAILURE")
    shared.client.job(failing[1].id).retry()
    assert wait_for_state(app, body, "SUCCESS") == 28
    assert [start["retries"] for start in shared.journal("start", gate)[6:]] == [0, 0]


def test_a_replay_stops_saying_failure_with_no_node_running(cluster, sender):
    app, node = sender(cluster), cluster.node("n1", app=APP, wait=False)
    cluster.dispatcher()
    last = chain(app.signature("gated", kwargs={"gate": "g"}), app.signature("echo"))()
    wait_for_state(app, last, "FAILURE")
    node.stop()
    cluster.client.job(last.parent.id).retry()
    assert [state_of(app, last.parent), state_of(app, last)] == ["PENDING", "PENDING"]


@pytest.mark.full
@pytest.mark.parametrize("kind", ["redis", "file", COUNTING])
def test_a_chord_is_replayed_on_a_backend_elsewhere(cluster, sender, tmp_path, kind):
    (tmp_path / "results").mkdir()
    with LocalRedis(tmp_path / "backend") as other:
        env = {"CELERY_RESULT_BACKEND": other.url if kind == "redis" else f"{kind}://{tmp_path}/results"}
        app = sender(cluster, {"result_backend": env["CELERY_RESULT_BACKEND"]})
        cluster.node("n1", app=APP, env=env)
        dispatcher = cluster.dispatcher()
        part = app.signature("gated", kwargs={"gate": "g"})
        failing = part.freeze()
        body = chord([part, app.signature("add", (1, 2))], app.signature("total"))()
        wait_for_state(app, body, "FAILURE")
        dispatcher.stop()
        cluster.open_gate("g")
        cluster.client.job(failing.id).retry()
        wait_for_state(app, failing, "PENDING")
        wait_for_state(app, body, "PENDING")
        cluster.dispatcher()
        assert wait_for_state(app, body, "SUCCESS") == 13
        assert len(cluster.journal("total")) == 1


@pytest.mark.full
@pytest.mark.parametrize("kind", ["file", COUNTING])
def test_a_part_of_a_polled_chord_is_replayed_early_or_from_within_another(cluster, sender, tmp_path, kind):
    (tmp_path / "results").mkdir()
    url = f"{kind}://{tmp_path}/results"
    app = sender(cluster, {"result_backend": url})
    cluster.node("n1", app=APP, env={"CELERY_RESULT_BACKEND": url}, wait=False)
    cluster.dispatcher()
    gated, total = app.signature("gated", kwargs={"gate": "g"}), app.signature("total")
    parts = [gated.clone() for _ in range(3)]
    failing = [part.freeze() for part in parts]
    early = chord([*parts[:2], app.signature("hold", ("slow",))], total.clone())()
    inner = total.clone()
    inner_result = inner.freeze()
    nested = chord([chord([parts[2]], inner), app.signature("add", (1, 2))], total.clone())()
    # Celery does not count a body that never ran, so only a polled chord fails for an inner one.
    for result in (*failing, nested if kind == "file" else inner_result):
        wait_for_state(app, result, "FAILURE")
    cluster.open_gate("g")
    for result in failing:
        wait_until_settled(cluster, result)
        cluster.client.job(result.id).retry()
    assert wait_for_state(app, nested, "SUCCESS") == 13
    assert state_of(app, early) == "PENDING"
    cluster.open_gate("slow")
    assert wait_for_state(app, early, "SUCCESS") == 21
    assert len(cluster.journal("total")) == 3


def test_a_job_whose_process_dies_in_a_hook_is_not_settled_again(shared, app):
    result = app.send_task("die_in_hook", link_error=app.signature("errback_in_place"))
    assert isinstance(wait_for_state(app, result, "FAILURE"), KeyError)
    wait_until_settled(shared, result)
    assert hooks_of(shared, result) == ["errback KeyError"]


@pytest.mark.full
def test_hooks_run_and_the_result_follows_when_the_backend_is_away_for_long(cluster, sender, tmp_path):
    with LocalRedis(tmp_path / "backend") as other:
        app = sender(cluster, {"result_backend": other.url})
        node = cluster.node("n1", app=APP, env={"CELERY_RESULT_BACKEND": other.url, "TEST_SETTLING_PATIENCE": "0.2"})
        cluster.dispatcher()
        server = redis.Redis.from_url(other.url)
        server.config_set("min-replicas-to-write", 1)
        result = app.send_task("doomed", ["raise"])
        wait_until(lambda: len(hooks_of(cluster, result)) == 3, "the hooks")
        cluster.wait_until_idle()
        server.config_set("min-replicas-to-write", 0)
        assert isinstance(wait_for_state(app, result, "FAILURE"), KeyError)
        wait_until_settled(cluster, result)
        assert len(hooks_of(cluster, result)) == 3
        assert "WorkerLostError" not in node.log


@pytest.mark.full
def test_a_thread_of_an_attempt_that_was_superseded_writes_nothing(make_cluster, sender):
    cluster = make_cluster(node_lease=3, leader_lease=2)
    app, frozen = sender(cluster), cluster.node("frozen", app=APP, wait=False)
    cluster.dispatcher()
    result = app.send_task("leave_thread", ["superseded"], scheduling={"max_attempts": 1})
    wait_for_state(app, result, "EARLY")
    # The job's own process runs on.
    frozen.process.send_signal(signal.SIGSTOP)
    cluster.node("other", app=APP, wait=False)
    wait_for_state(app, result, "FAILURE")
    cluster.open_gate("superseded-thread")
    wait_until((cluster.folder / "gate-superseded-written").exists)
    assert state_of(app, result) == "FAILURE"


def test_a_thread_that_outlives_its_task_cannot_change_the_result(shared, app):
    result = app.send_task("leave_thread", ["outlived"])
    wait_for_state(app, result, "EARLY")
    shared.open_gate("outlived")
    wait_for_state(app, result, "FAILURE")
    shared.wait_until_idle()
    shared.open_gate("outlived-thread")
    wait_until((shared.folder / "gate-outlived-written").exists)
    assert state_of(app, result) == "FAILURE"


def test_a_frozen_chord_counts_a_part_that_ends_before_the_last_is_sent(shared, app):
    canvas = chord([app.signature("work", ("early",)), app.signature("add", (3, 4))], app.tasks["work"].si("again"))
    canvas.freeze()
    canvas.apply_async()
    shared.wait_for_journal("end", "again")
    shared.wait_until_idle()
    set_chord_size = app.backend.set_chord_size

    def after_the_first_part(*arguments):
        shared.wait_for_journal("end", "early", 2)
        shared.wait_until_idle()
        set_chord_size(*arguments)

    app.backend.set_chord_size = after_the_first_part
    canvas.apply_async()
    shared.wait_for_journal("end", "again", 2)
