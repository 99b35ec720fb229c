"""Revokes that no node hears, their bounds, and what only a node has to answer. compat/cases has the rest."""

import os
import signal
import time

import pytest
from celery import Celery

import allotment
from allotment.store.connection import Store
from allotment.store.jobs import revokes
from compat.cases.site import Site
from compat.cases.test_remote_control import ask, define, how_revoked, start, without_install
from tests.support.harness import PATIENCE, Cluster, wait_until


def state_of(site, task_id):
    return site.client.job(task_id).info().state


def store_of(app) -> Store:
    return app.allotment_install.store


@pytest.fixture
def sender(tmp_path):
    """An installed app, with a Redis and nothing else."""
    with Cluster(tmp_path) as cluster, Celery(broker=cluster.url, set_as_current=False) as app:
        allotment.install(app)
        yield cluster, app


def test_only_so_many_revokes_are_kept_and_only_so_long(sender):
    cluster, app = sender
    revokes.set_limits(store_of(app), expires=3600, most=2)
    app.control.revoke(["c", "b"])
    app.control.revoke("a")
    assert revokes.revoked_ids(store_of(app)) == ["b", "a"]
    assert [state_of(cluster, app.send_task("t", task_id=each).id) for each in "abc"] == [*["cancelled"] * 2, "waiting"]
    revokes.set_limits(store_of(app), expires=0.01, most=2)
    app.control.revoke("d")
    time.sleep(0.05)
    assert state_of(cluster, app.send_task("t", task_id="d").id) == "waiting"


def test_a_stamp_is_found_in_all_of_a_long_backlog(sender):
    cluster, app = sender
    count = revokes.PAGE + 30
    ids = [app.send_task("t", stamped_headers=["part"], part=str(n % 2)).id for n in range(count)]
    app.control.revoke_by_stamped_headers(["part=1"])
    assert [state_of(cluster, each) for each in ids] == ["waiting", "cancelled"] * (count // 2)


def test_the_dispatcher_stores_a_revoke_and_a_draining_node_gets_its_signal(tmp_path):
    with Site("allotment", tmp_path, define) as site, without_install(site) as other:
        node = site.worker("a")
        running = start(site, "tidy")
        os.kill(node.pid, signal.SIGTERM)
        node.wait_for_log("is draining")
        waiting = site.app.tasks["run"].delay()
        other.control.revoke(waiting.id)
        wait_until(lambda: state_of(site, waiting.id) == "cancelled", "the revoke to be stored")
        other.control.terminate(running.id, signal="USR1")
        site.wait_for_journal("tidying", running.id)
        assert how_revoked(site, running.id) == [[True, signal.SIGUSR1]]
        other.control.terminate(running.id, signal="KILL")
        assert node.process.wait(PATIENCE) == 0
        assert site.client.job(running.id).info().reason == "revoked"


@pytest.mark.full
def test_a_change_of_queues_is_explained_and_outlives_the_nodes_record(tmp_path):
    with Site("allotment", tmp_path, define, node_lease=5) as site:
        node = site.worker("a", queues=["old"])
        ask(site, "cancel_consumer", queue="old")
        ask(site, "add_consumer", queue="new")
        with store_of(site.app).redis() as client:
            client.delete(store_of(site.app).key("node", "a"))
        node.wait_for_log("joining again")
        wait_until(lambda: (info := site.node_info("a")) and info.groups == ("new",), "the node to join again")
        held = site.app.tasks["run"].apply_async(queue="old")
        assert "not in group old" in site.allot("why", held.id).stdout
