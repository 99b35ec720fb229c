"""A commit that starts the successor itself."""

import os
import signal
from types import SimpleNamespace

import pytest
from celery import chord

from allotment.store.jobs.attempts import Usage
from allotment.workers.executor import handover
from allotment.workers.executor.handover import BRIEF_HOOKS, HandoverPolicy
from allotment.workers.host.metering import LEAST_SAMPLED_AGE
from tests.support.harness import PATIENCE, wait_until

APP = "tests.support.apps.handing_over"


@pytest.fixture
def offers(monkeypatch):
    """Return a function that runs a job on a clock of its own, and says whether it offered to hand over."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(handover, "time", SimpleNamespace(monotonic=lambda: clock.now))
    handovers = HandoverPolicy(SimpleNamespace(read=lambda: Usage(0, 0.0)), at_limit=lambda: False)

    def run(task="t", body=0.0, hooks=0.0, next_token="next"):
        work = SimpleNamespace(next_token=next_token, claim=SimpleNamespace(job=SimpleNamespace(task=task)))
        handovers.begin()
        clock.now += body
        offer, committed_at = handovers.offer(work), clock.now
        clock.now += hooks
        handovers.end(work, committed_at)
        return offer is not None

    return run


def test_only_a_short_job_whose_node_wants_a_successor_hands_over(offers):
    offers()
    assert offers()
    assert not offers(body=2 * LEAST_SAMPLED_AGE)
    assert not offers(next_token=None)


def test_a_task_hands_over_only_once_its_hooks_have_proved_brief(offers):
    assert [offers(hooks=2 * BRIEF_HOOKS), offers(), offers()] == [False, False, True]
    assert not offers(task="other")


@pytest.mark.parametrize("mishap", ["crash", "shutdown"])
def test_a_successor_runs_once_though_the_process_that_claimed_it_has_a_mishap(make_cluster, mishap):
    cluster = make_cluster()
    nodes = [cluster.node(name, "cpu=1", app=APP, wait=False) for name in ("a", "b")]
    cluster.dispatcher()
    for node in nodes:
        node.wait_for_log(" joined")
    labels = []

    def run_backlog():
        new = [str(len(labels) + number) for number in range(40)]
        labels.extend(new)
        jobs = cluster.client.submit_many({"task": "brief", "args": [label, mishap]} for label in new)
        assert [job.result(PATIENCE) for job in jobs] == new
        return cluster.journal("mishap")

    wait_until(run_backlog, "a handover")
    assert sorted(entry["label"] for entry in cluster.journal("start")) == sorted(labels)
    cluster.wait_until_idle()


def hold_up_a_chord(cluster, sender, env=None):
    """Send chords until a part waits at a gate after its handover. Return their results, and the part's note."""
    node = cluster.node("a", "cpu=1", app=APP, env=env, wait=False)
    cluster.dispatcher()
    node.wait_for_log(" joined")
    tasks, results = sender(cluster).tasks, []

    def is_held_up():
        if not results or results[-1].ready():
            results.append(chord([tasks["add"].si(n, 0) for n in range(40)], tasks["total"].s())())
        return cluster.journal("settling")

    (held_up,) = wait_until(is_held_up, "a handover")
    return results, held_up


def test_a_successor_does_not_wait_for_a_job_whose_settling_is_held_up(make_cluster, sender):
    cluster = make_cluster()
    results, held_up = hold_up_a_chord(cluster, sender, {"TEST_GIVES_BACK": "1"})
    successor = cluster.client.job(held_up["successor"])
    wait_until(lambda: successor.state == "succeeded", "the successor to run elsewhere")
    assert not results[-1].ready()
    cluster.open_gate("settling")
    assert results[-1].get(PATIENCE) == sum(range(40))
    assert len(cluster.journal("total")) == len(results)
    cluster.wait_until_idle()


def test_a_chord_is_counted_whole_though_a_part_is_killed_between_its_handover_and_its_settling(make_cluster, sender):
    cluster = make_cluster()
    results, held_up = hold_up_a_chord(cluster, sender)
    successor = cluster.client.job(held_up["successor"])
    assert successor.state == "running"
    os.kill(held_up["pid"], signal.SIGKILL)
    assert results[-1].get(PATIENCE) == sum(range(40))
    assert len(cluster.journal("total")) == len(results)
    assert [step.event for step in successor.history()].count("started") == 1
