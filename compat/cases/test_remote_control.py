"""Revokes, their signals, and the other commands of `celery control` and `celery inspect`."""

import os
import signal
import subprocess
import sys
import time
import uuid

import pytest
from celery import Celery, chain, chord, signals
from celery.exceptions import SoftTimeLimitExceeded

from compat.cases.app import note, wait_for_gate
from compat.cases.site import APP
from tests.support.harness import PATIENCE, ROOT, is_alive, wait_until


def define(app):
    @app.task(name="run", shared=False, needs={"cpu": 1})
    def run(*args, label=None):
        note("ran", label)
        return label

    @app.task(name="hold", shared=False, bind=True, needs={"cpu": 1})
    def hold(self, label, retry=False):
        note("ran", label)
        wait_for_gate(label)
        if retry:
            raise self.retry(countdown=3600)

    @app.task(name="tidy", shared=False)
    def tidy(label):
        helper = subprocess.Popen(["sleep", "300"])
        try:
            note("ran", label, helper=helper.pid)
            wait_for_gate("never")
        except SoftTimeLimitExceeded:
            note("tidying", label)
            wait_for_gate(label)
            return helper.poll() is None
        finally:
            helper.kill()

    if "CASE_WORKER" in os.environ:
        signals.task_revoked.connect(_note_revoked)


def _note_revoked(request, terminated, signum, **details):
    note("revoked", request.id, how=[terminated, signum and int(signum)])


@pytest.fixture(scope="module")
def site(side, make_site):
    with make_site(side, define, kill_grace=1) as site:
        site.worker("a", queues=["celery", "reports"])
        yield site


def celery_command(site, *arguments):
    command = [sys.executable, "-m", "celery", "-A", APP, *arguments]
    return subprocess.run(command, env=site.env, cwd=ROOT, text=True, capture_output=True, check=True).stdout


def without_install(site):
    return Celery(broker=site.app.conf.broker_url, set_as_current=False)


def ask(site, command, **arguments):
    # A worker subscribes just after it says that it is ready, and misses what is broadcast before.
    wait_until(lambda: site.app.control.ping(limit=1), "the worker to listen")
    (reply,) = site.app.control.broadcast(command, arguments, reply=True, limit=1, timeout=PATIENCE)
    return next(iter(reply.values()))


def wait_for_state(site, task_id, state):
    wait_until(lambda: site.app.AsyncResult(task_id).state == state, f"{task_id} to be {state}")


def how_revoked(site, task_id):
    site.wait_for_journal("revoked", task_id)
    wait_for_state(site, task_id, "REVOKED")
    return [entry["how"] for entry in site.journal("revoked", task_id)]


def start(site, task, *args):
    label = uuid.uuid4().hex
    result = site.app.tasks[task].apply_async((label, *args), task_id=label)
    site.wait_for_journal("ran", label)
    return result


def test_an_id_is_revoked_before_it_has_a_task(site):
    run, ids = site.app.tasks["run"], [uuid.uuid4().hex for _ in range(3)]
    with without_install(site) as other:
        other.control.revoke(ids, destination=["celery@a"], reply=True, timeout=PATIENCE)
    assert set(ids) <= set(ask(site, "revoked"))
    run.apply_async(kwargs={"label": "early"}, task_id=ids[0], countdown=3600)
    chain(run.s(), run.s(label="early").set(task_id=ids[1])).delay()
    joined = chord([run.s(), run.s(label="early").set(task_id=ids[2])], run.s(label="early")).delay()
    assert [how_revoked(site, each) for each in ids] == [[[False, None]]] * 3
    wait_for_state(site, joined.id, "FAILURE")
    assert site.journal("ran", "early") == []


def test_the_retry_of_a_revoked_task_is_dropped(site):
    result = start(site, "hold", True)
    ask(site, "revoke", task_id=result.id)
    site.open_gate(result.id)
    if site.is_plain:  # Its worker may store REVOKED before its process has stored RETRY.
        assert site.wait_for_journal("revoked", result.id)
    else:
        assert how_revoked(site, result.id) == [[False, None]]


def test_a_revoke_for_another_worker_does_nothing(site):
    task_id = uuid.uuid4().hex
    site.app.control.revoke(task_id, destination=["celery@elsewhere"])
    assert site.app.tasks["run"].apply_async(kwargs={"label": "kept"}, task_id=task_id).get(PATIENCE) == "kept"


@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL", "SIGHUP"])
def test_a_signal_that_ends_the_process(site, name):
    result = start(site, "hold")
    site.app.control.revoke(result.id, terminate=True, signal=name)
    wait_until(lambda: not is_alive(site.journal("ran", result.id)[0]["pid"]), "the process to end")
    if not site.is_plain:
        site.wait_until_idle()
    assert how_revoked(site, result.id) == [[True, signal.Signals[name]]]


def test_sigusr1_leaves_the_ending_to_the_task(site):
    result = start(site, "tidy")
    result.revoke(terminate=True, signal="SIGUSR1")
    site.wait_for_journal("tidying", result.id)
    assert how_revoked(site, result.id) == [[True, signal.SIGUSR1]]
    time.sleep(3)  # Past the grace of a job that is being stopped.
    site.open_gate(result.id)
    wait_for_state(site, result.id, "SUCCESS")
    assert site.app.AsyncResult(result.id).result is True
    assert len(site.journal("revoked", result.id)) == 1


def test_stamps_are_revoked(site):
    def stamped(task, label, batch):
        signature = site.app.tasks[task].s(label=label).set(task_id=label)
        signature.stamp(batch=batch)
        return signature.delay()

    stamped("hold", "stamped and running", "x")
    site.wait_for_journal("ran", "stamped and running")
    ask(site, "revoke_by_stamped_headers", headers={"batch": ["x", 7]}, terminate=True, signal="KILL")
    assert how_revoked(site, "stamped and running") == [[True, signal.SIGKILL]]
    assert how_revoked(site, stamped("run", "stamped later", 7).id) == [[False, None]]
    assert stamped("run", "stamped otherwise", "y").get(PATIENCE) == "stamped otherwise"


@pytest.mark.parametrize("queue", ["celery", "reports"])
def test_consumers_change_what_is_served(site, queue):
    def served():
        return {each["name"] for each in ask(site, "active_queues")}

    run, (other,) = site.app.tasks["run"], {"celery", "reports"} - {queue}
    assert served() == {"celery", "reports"}
    assert "ok" in ask(site, "cancel_consumer", queue=queue)
    wait_until(lambda: served() == {other}, "the queue to be dropped")
    run.apply_async(queue=other).get(PATIENCE)
    time.sleep(1.5)  # A worker's last read of the queue is still waiting in Redis.
    held = run.apply_async(kwargs={"label": f"held in {queue}"}, queue=queue)
    run.apply_async(queue=other).get(PATIENCE)
    assert held.state == "PENDING"
    assert "ok" in ask(site, "add_consumer", queue=queue)
    assert held.get(PATIENCE) == f"held in {queue}"
    assert served() == {"celery", "reports"}


def test_inspect_shows_what_waits(site):
    running = [start(site, "hold") for _ in range(2)]
    run = site.app.tasks["run"]
    due, later = run.delay(1), run.apply_async((2,), countdown=3600)
    (entry,) = wait_until(lambda: [each for each in ask(site, "scheduled") if each["request"]["id"] == later.id])
    assert (entry["request"]["name"], entry["request"]["args"], bool(entry["eta"])) == ("run", [2], True)
    assert {each["id"] for each in ask(site, "active")} == {each.id for each in running}
    assert [(each["id"], each["args"]) for each in ask(site, "reserved")] == [(due.id, [1])]
    states = {name: state for name, (state, _) in ask(site, "query_task", ids=[due.id, running[0].id]).items()}
    assert states == {due.id: "reserved", running[0].id: "active"}
    for each in running:
        site.open_gate(each.id)
    due.get(PATIENCE)


def test_the_other_commands_answer(site):
    assert ask(site, "ping") == {"ok": "pong"}
    assert ask(site, "stats")["pool"]["max-concurrency"] >= 2
    assert ask(site, "conf")["broker_connection_retry_on_startup"] is True
    assert {"run", "hold"} <= set(ask(site, "registered"))
    assert ask(site, "clock")["clock"] > 0
    assert "revoked" in ask(site, "hello", from_node="other")
    assert "ok" in ask(site, "report")
    assert ask(site, "enable_events") == {"ok": "task events enabled"}
    assert ask(site, "disable_events") == {"ok": "task events disabled"}
    assert "ok" in ask(site, "rate_limit", task_name="run", rate_limit="1000/s")
    assert "error" in ask(site, "autoscale", max=4, min=1)
    assert "error" in ask(site, "pool_restart")
    for command in ("pool_grow", "pool_shrink"):
        assert site.is_plain or "--capacity" in ask(site, command, n=1)["error"]
    assert "ok" in ask(site, "time_limit", task_name="hold", soft=0.2)
    if not site.is_plain:  # Celery's worker goes on with the limits that it read as it connected.
        with pytest.raises(SoftTimeLimitExceeded):
            start(site, "hold").get(PATIENCE)
    ask(site, "time_limit", task_name="hold")


def test_the_purge_command_counts_what_it_drops(site):
    for queue in ("unread", "unread", "spared"):
        site.app.tasks["run"].apply_async(queue=queue)
    assert "Purged 2 messages from 1 known task queue." in celery_command(site, "purge", "-f", "-Q", "unread")
    assert "Purged 1 message " in celery_command(site, "purge", "-f", "-Q", "unread,spared")


def test_a_revoke_reaches_a_worker_that_joins_later(site):
    """The last case on this site, as it leaves it without a worker."""
    result = site.app.tasks["run"].apply_async(kwargs={"label": "late"}, queue="late")
    celery_command(site, "control", "--timeout", "30", "--destination", "celery@a", "revoke", result.id)
    joined = site.worker("b", queues=["late"])
    assert how_revoked(site, result.id) == [[False, None]]
    assert site.journal("ran", "late") == []
    wait_until(lambda: site.app.control.ping(["celery@b"]), "the worker to listen")
    site.app.control.shutdown()
    assert joined.process.wait(PATIENCE) == 0


def test_revokes_and_purges_on_rabbitmq(site_of):
    site = site_of(define, broker="rabbitmq")
    worker, run = site.worker("a"), site.app.tasks["run"]
    run.apply_async(queue="unread")
    assert "Purged 1 message " in celery_command(site, "purge", "-f", "-Q", "unread,absent")
    if not site.is_plain:  # Only the dispatcher is left to hear it.
        worker.stop()
    with without_install(site) as other:
        other.control.revoke("doomed", reply=True, limit=1, timeout=5)
    run.apply_async(task_id="doomed")
    if not site.is_plain:
        site.worker("b")
    assert how_revoked(site, "doomed") == [[False, None]]
