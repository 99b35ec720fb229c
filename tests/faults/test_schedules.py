"""Each tick of a schedule makes at most one run, and is accounted for, whatever befalls the leader and Redis."""

import signal
import time

import pytest
import redis

from allotment.store.schedules import schedule_records
from tests.faults.test_full_redis import fill
from tests.support.harness import wait_until

pytestmark = pytest.mark.full

TICKING = {"every": 1, "overlap": "allow", "job": {"task": "work", "args": ["tick"]}}


def wait_for_runs(schedule, count):
    wanted = schedule.info().fired + count
    wait_until(lambda: schedule.info().fired >= wanted, f"{count} more runs")


def assert_each_tick_once(cluster, schedule):
    """The jobs' own journal judges: each run has the id of one tick, and no id ran twice."""
    schedule.pause()
    state = schedule_records.read(cluster.client._store)[schedule.name]
    cursor = state.cursor
    ticks = range(state.since + 1000, cursor.through + 1, 1000)
    ran = [entry["job"] for entry in cluster.wait_for_journal("end", "tick", cursor.fired)]
    assert len(ran) == len(set(ran)) == cursor.fired == len(cluster.client.jobs(limit=None))
    assert set(ran) <= {state.run_id(tick) for tick in ticks}
    assert (cursor.fired + cursor.missed, cursor.skipped) == (len(ticks), 0)


def test_leaders_are_killed_and_frozen(make_cluster):
    cluster = make_cluster(leader_lease=2, redis_timeout=1)
    leader = cluster.dispatcher()
    cluster.node("n1")
    schedule = cluster.client.apply_schedule("s", **TICKING)
    for fault in (signal.SIGKILL, signal.SIGSTOP, signal.SIGKILL, signal.SIGTERM):
        standby = cluster.dispatcher(wait_for="standing by")
        wait_for_runs(schedule, 2)
        time.sleep(max(schedule.info().next_run.timestamp() - time.time(), 0))  # Strike as it fires.
        leader.signal_tree(fault)
        standby.wait_for_log("leading")
        if fault == signal.SIGSTOP:
            leader.signal_tree(signal.SIGCONT)
            leader.wait_for_log("standing by", 2)
            leader.kill()
        leader = standby
    wait_for_runs(schedule, 2)
    assert_each_tick_once(cluster, schedule)


def test_redis_is_killed_and_restarted(make_cluster):
    cluster = make_cluster(redis_options=("--appendonly", "yes", "--appendfsync", "always"), leader_lease=2)
    cluster.dispatcher()
    cluster.node("n1")
    schedule = cluster.client.apply_schedule("s", **TICKING)
    for _ in range(2):
        wait_for_runs(schedule, 2)
        cluster.redis.process.kill()
        cluster.redis.process.wait()
        time.sleep(0.2)  # For so short a while, the client would trust its old connection.
        cluster.redis.start()
    wait_for_runs(schedule, 2)
    assert_each_tick_once(cluster, schedule)


def test_a_full_redis_holds_runs_back_and_says_why(make_cluster):
    cluster = make_cluster()
    dispatcher = cluster.dispatcher()
    cluster.node("n1")
    schedule = cluster.client.apply_schedule("s", **TICKING)
    other = cluster.client.apply_schedule("other", cron="0 0 29 2 *", job={"task": "echo"})
    fill(cluster)
    wait_until(lambda: schedule.info().state == "failing")
    assert "maxmemory" in schedule.info().message
    cluster.client.apply_schedule("other", cron="0 0 29 2 *", job={"task": "echo"})
    assert other.pause()
    other.delete()

    redis.Redis.from_url(cluster.url).config_set("maxmemory", "0")
    wait_for_runs(schedule, 2)
    assert (schedule.info().state, dispatcher.log.count("leading")) == ("active", 1)
    assert_each_tick_once(cluster, schedule)


def test_ticks_without_a_leader_are_made_up_once_or_missed(cluster):
    caught, missed = (
        cluster.client.apply_schedule(name, every=4, overlap="allow", catch_up=catch_up, job={"task": "echo"})
        for name, catch_up in (("caught", "1h"), ("missed", 0))
    )
    second_tick = missed.info().next_run.timestamp() + 4
    wait_until(lambda: time.time() > second_tick)
    cluster.dispatcher()
    wait_until(lambda: caught.info().fired and missed.info().missed)
    assert caught.info().missed == missed.info().missed - 1 >= 1
