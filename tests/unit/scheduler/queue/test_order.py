"""`order: shortest`: short jobs go first, and long ones still get their turns."""

import random
from dataclasses import replace

import pytest

from allotment.model.config import ClusterConfig
from allotment.policy.placement.ordering import HANDICAP, LONGEST_HANDICAP
from tests.support.builders import config, engine, finish, job, node, placed, ran, why

SHORTEST = config(order="shortest")


def one_by_one(scheduler, now=0.0):
    started = []
    while running := placed(scheduler, now):
        started += running
        finish(scheduler, *running)
    return started


def test_jobs_go_in_order_of_submission_by_default():
    assert one_by_one(engine(node("n", cpu=1), job("long", estimate=900), job("short", estimate=9))) == [
        "long",
        "short",
    ]


@pytest.mark.parametrize("fast_paths", [True, False])
@pytest.mark.parametrize(("nodes", "cpus"), [(1, 1), (300, 2)])
def test_jobs_go_by_priority_then_by_length_then_by_submission(nodes, cpus, fast_paths):
    chance = random.Random(1)
    jobs = [job(f"j{n}", estimate=chance.randint(1, 9), priority=chance.randint(0, 1)) for n in range(200)]
    scheduler = engine(SHORTEST, *(node(f"n{n}", cpu=cpus) for n in range(nodes)), *jobs, fast_paths=fast_paths)
    wanted = sorted(jobs, key=lambda each: (-each.priority, each.spec.estimate, each.order))
    assert one_by_one(scheduler) == [each.id for each in wanted]


def test_a_timeout_stands_in_for_an_estimate_and_an_unknown_length_is_neither_first_nor_last():
    jobs = job("hour", timeout=3600), job("unknown"), job("second", timeout=1)
    assert one_by_one(engine(SHORTEST, node("n", cpu=1), *jobs)) == ["second", "unknown", "hour"]


def test_jobs_that_already_wait_are_ordered_by_what_is_learned():
    machine = node("n", cpu=1, tasks=("task", "slow", "quick"))
    scheduler = engine(SHORTEST, machine, job("first"), job("a", task="slow"), job("b", task="quick"))
    assert list(placed(scheduler)) == ["first"]
    scheduler.apply([ran("slow", seconds=20), ran("quick", seconds=2)])
    finish(scheduler, "first")
    assert one_by_one(scheduler) == ["b", "a"]


@pytest.mark.parametrize(("seconds", "passed_for"), [(100, 100 * HANDICAP), (10**7, LONGEST_HANDICAP)])
def test_a_long_job_is_passed_only_for_so_long(seconds, passed_for):
    early, late = (job(name, estimate=1, ready_at=passed_for + at) for name, at in (("early", -20), ("late", 1)))
    scheduler = engine(SHORTEST, node("n", cpu=1), job("long", estimate=seconds), early, late)
    assert one_by_one(scheduler, passed_for + 1) == ["early", "long", "late"]


@pytest.mark.parametrize(("cluster", "group"), [("submitted", "shortest"), ("shortest", "submitted")])
def test_a_group_has_its_own_order(cluster, group):
    settings = config(order=cluster, groups={"g": {"order": group}})
    for order, named in ((group, {"groups": ["g"]}), (cluster, {})):
        jobs = job("long", estimate=900, **named), job("short", estimate=9, **named)
        first = one_by_one(engine(settings, node("n", cpu=1, groups=["g"]), *jobs))[0]
        assert first == ("short" if order == "shortest" else "long")


@pytest.mark.parametrize(("before", "after", "first"), [("submitted", "shortest", "b"), ("shortest", "submitted", "a")])
def test_a_new_order_holds_for_the_jobs_that_wait(before, after, first):
    jobs = job("running", priority=1), job("a", estimate=900), job("b", estimate=9)
    scheduler = engine(config(order=before), node("n", cpu=1), *jobs)
    placed(scheduler)
    scheduler.apply([ClusterConfig.from_fields(config(order=after).to_fields())])
    finish(scheduler, "running")
    assert one_by_one(scheduler)[0] == first


def test_why_says_that_shorter_jobs_go_first():
    scheduler = engine(SHORTEST, node("n", cpu=1), job("long", estimate=900), job("short", estimate=9))
    placed(scheduler)
    assert "shorter jobs go first" in why(scheduler, "long").message


def test_a_job_whose_reservation_goes_ahead_of_another_takes_the_room_that_this_kept():
    machines = node("n", cpu=5), node("m", cpu=1, groups=["g"], dedicated=True)
    scheduler = engine(SHORTEST, *machines, *(job(f"busy{n}", {"cpu": 2}, priority=1) for n in range(2)))
    scheduler.apply([job("large", {"cpu": 3}, tenant="a", estimate=2)])
    placed(scheduler)
    scheduler.apply([job("small", tenant="b", estimate=1, ready_at=10)])
    assert not placed(scheduler, 40)
    scheduler.apply([job("passer", tenant="b", groups=["g"], ready_at=41)])
    assert [*placed(scheduler, 41), *placed(scheduler, 41)] == ["passer", "small"]


def test_a_reservation_keeps_its_place_when_the_order_becomes_submitted():
    scheduler = engine(SHORTEST, node("n", cpu=9), *(job(f"busy{n}", {"cpu": 4}, priority=1) for n in range(2)))
    scheduler.apply([job("large", {"cpu": 5}, estimate=1), job("later", {"cpu": 4})])
    placed(scheduler)
    scheduler.apply([job("passer", ready_at=40)])
    assert not placed(scheduler, 40)
    scheduler.apply([config(order="submitted")])
    assert not placed(scheduler, 41)
    assert [each.jobs for each in scheduler.queue_status.reservations] == [["large"], ["later"]]


def test_jobs_that_wait_again_do_not_put_back_the_like_jobs_behind_them():
    *victims, last = (job(name, estimate=100) for name in "abc")
    scheduler, later = engine(SHORTEST, node("n", cpu=2), *victims, last), 100 * HANDICAP
    finish(scheduler, *placed(scheduler))
    scheduler.apply([*(replace(each, ready_at=later) for each in victims), job("short", estimate=1, ready_at=later)])
    assert one_by_one(scheduler, later) == ["a", "b", "c", "short"]


def test_an_urgent_job_gains_nothing_from_the_wait_of_a_like_job_of_lower_priority():
    urgent = (job(name, estimate=seconds, priority=1, ready_at=9000) for name, seconds in (("long", 100), ("short", 1)))
    scheduler = engine(SHORTEST, node("n", cpu=1), job("old", estimate=100), *urgent)
    assert one_by_one(scheduler, 9000) == ["short", "long", "old"]
