"""Successors on a real node of one cpu, where the order of starts shows every decision."""

from itertools import accumulate

import pytest
from celery import chord

from tests.support.harness import PATIENCE, Cluster, wait_until


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("successors"), kill_grace=1) as cluster:
        node = cluster.node("n", "cpu=1", wait=False)
        cluster.dispatcher()
        node.wait_for_log(" joined")
        yield cluster


def hold_all(cluster, name, gates):
    return [cluster.client.submit("hold", [f"{name}-{number}", gate]) for number, gate in enumerate(gates)]


def starts(cluster, name):
    return [entry["label"] for entry in cluster.journal("start") if entry["label"].startswith(name)]


def blocked_backlog(cluster, name):
    """Return the jobs of a backlog whose first 20 have run, whose next holds the slot, and whose last 10 wait."""
    cluster.open_gate("open")
    jobs = hold_all(cluster, name, [f"{name}-all-sent", *["open"] * 19, name, *["open"] * 10])
    cluster.open_gate(f"{name}-all-sent")
    cluster.wait_for_journal("start", f"{name}-20")
    return jobs


def finish(cluster, name, jobs):
    cluster.open_gate(name)
    for job in jobs:
        job.result(PATIENCE)
    cluster.wait_until_idle()


def test_a_backlog_runs_in_order_by_succession_and_each_job_has_its_own_story(cluster):
    jobs = blocked_backlog(cluster, "plain")
    finish(cluster, "plain", jobs)
    assert starts(cluster, "plain") == [f"plain-{number}" for number in range(31)]
    assert [entry["job"] for entry in cluster.journal("start")[-31:]] == [job.id for job in jobs]
    for job in jobs:
        assert [step.event for step in job.history()] == ["submitted", "placed", "started", "succeeded", "measured"]
    with cluster.client._store.redis() as client:
        choices = [client.hget(cluster.client._store.key("job", job.id), "choice") for job in jobs]
    assert any(b"succession" in choice for choice in choices)


@pytest.mark.parametrize("claim", [{"priority": 1}, {"tenant": "other"}], ids=["priority", "tenant"])
def test_a_job_with_a_better_claim_does_not_wait_for_the_list(cluster, claim):
    name = next(iter(claim))
    jobs = blocked_backlog(cluster, name)
    jobs.append(cluster.client.submit("hold", [f"{name}-rival", "open"], **claim))
    finish(cluster, name, jobs)
    # Two tenants that have had nothing while both waited are tied, and then the earlier job goes first.
    assert f"{name}-rival" in starts(cluster, name)[21 : 22 if name == "priority" else 23]


def test_a_cordon_stops_the_backlog_and_a_cancelled_successor_never_starts(cluster):
    jobs = blocked_backlog(cluster, "cordon")
    cluster.client.cordon("n")
    jobs.pop(22).cancel()
    cluster.open_gate("cordon")
    wait_until(lambda: cluster.node_info("n").jobs == 0, "the running job to be released")
    assert starts(cluster, "cordon")[-1] == "cordon-20"
    cluster.client.uncordon("n")
    finish(cluster, "cordon", jobs)
    assert starts(cluster, "cordon") == [f"cordon-{number}" for number in range(31) if number != 22]


def test_a_successor_can_be_cancelled_while_it_runs(cluster):
    jobs = blocked_backlog(cluster, "stop")
    stopped = jobs.pop(20)
    stopped.cancel()
    wait_until(lambda: stopped.state == "cancelled", "the job to be cancelled")
    finish(cluster, "stop", jobs)
    assert not cluster.journal("end", "stop-20")


def test_a_mixed_backlog_never_overfills_the_node_and_each_tenant_gets_turns(cluster):
    cluster.client.cordon("n")
    sizes = {f"mixed-{number}": (250, 500, 750)[number % 3] for number in range(200)}
    tenants = {label: "ab"[number >= 100] for number, label in enumerate(sizes)}
    jobs = cluster.client.submit_many(
        {"task": "work", "args": [label], "needs": {"cpu": cpu / 1000}, "tenant": tenants[label], "estimate": 0.01}
        for label, cpu in sizes.items()
    )
    cluster.client.uncordon("n")
    finish(cluster, "mixed", jobs)
    steps = [sizes.get(each["label"], 0) * (1 if each["event"] == "start" else -1) for each in cluster.journal()]
    assert max(accumulate(steps)) <= 1000
    assert {tenants[label] for label in starts(cluster, "mixed")[:100]} == {"a", "b"}


def test_the_parts_of_a_chord_follow_each_other_and_all_end_up_settled(cluster, sender):
    tasks, store = sender(cluster).tasks, cluster.client._store
    assert chord([tasks["add"].si(n, 0) for n in range(60)], tasks["total"].s())().get(PATIENCE) == sum(range(60))
    with store.redis() as client:
        wait_until(lambda: not client.exists(store.key("settling", "n")), "the node to report its settling")
        assert not client.exists(store.key("chores", "settle"))
