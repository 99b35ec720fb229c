"""A cycle that is out of time does a bounded amount of work, however much happens at once, and order still holds."""

import sys
from collections import Counter
from dataclasses import replace
from itertools import count, islice

import pytest

from allotment.model.prerequisites import Edge, StoredPrerequisites
from allotment.model.records import JobEnded, JobState
from allotment.scheduler.metrics.snapshot import Snapshot
from allotment.scheduler.queue.fair_share import FairShare
from tests.support.builders import config, engine, finish, job, node, placed
from tests.support.counting import counting

STEP = 20
NOW = 100


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    for name, module in list(sys.modules.items()):
        if name.startswith("allotment.scheduler.") and hasattr(module, "AT_ONCE"):
            monkeypatch.setattr(module, "AT_ONCE", STEP)
    monkeypatch.setattr("allotment.scheduler.engine.cycle.MAX_PLAN_ITEMS", STEP)
    monkeypatch.setattr("allotment.scheduler.placement.fit.job_mix.REMEMBERED_JOBS", STEP)


def many(size, distinct=False, **fields):
    """The last is urgent."""
    needs = ({"cpu": 1, "memory": f"{1 + n * distinct}KiB"} for n in range(size))
    return [job(f"j{n}", each, priority=int(n == size - 1), **fields) for n, each in enumerate(needs)]


def after(waiting, parent):
    return replace(waiting, after=StoredPrerequisites(edges=(Edge(parent, "success", parent),)))


def at_rest(*events):
    scheduler = engine(node("n", cpu=1, memory="1GiB"), *events)
    while scheduler.next_wake <= 0:
        scheduler.plan(0)
    return scheduler


def then(scheduler, *events, ended=()):
    scheduler.apply(events)
    finish(scheduler, *ended)
    return scheduler


def chain(size):
    links = [after(job(f"link{n}"), f"link{n - 1}" if n else f"j{size - 1}") for n in range(size)]
    scheduler = at_rest(job("first"), *(job(f"j{n}") for n in range(size)), *links)
    return then(scheduler, after(job("urgent", priority=1), f"link{size - 1}"), ended=["first"])


def rates(size):
    firsts = [job(f"first{n}", {}, limits=f"api:{n}") for n in range(size)]
    seconds = [job(f"j{n}", limits=f"api:{n}", priority=int(n == size - 1)) for n in range(size)]
    scheduler = then(at_rest(config(limits={"api": {"rate": 1 / NOW}}), *firsts), *seconds)
    while scheduler.next_wake <= 0:
        scheduler.plan(0)
    return scheduler


def parked(size, holder, **fields):
    scheduler = then(at_rest(job("first", **holder)), *many(size, distinct=True, **fields))
    scheduler.plan(0)
    return then(scheduler, ended=["first"])


FLOODS = {
    "arrivals": lambda size: then(at_rest(), *many(size)),
    "delays": lambda size: at_rest(*many(size, ready_at=NOW)),
    "prerequisites": lambda size: then(
        at_rest(*(after(each, "parent") for each in many(size))), JobEnded("parent", JobState.SUCCEEDED)
    ),
    "inheritance": chain,
    "parked queues": lambda size: parked(size, {"needs": {}, "apart": "x"}, apart="x"),
    "semaphores": lambda size: parked(size, {"holds": "k"}, waits_for="k"),
    "expiries": lambda size: then(at_rest(*many(size - 1, ready_at=1, expires_at=2)), job(f"j{size - 1}")),
    "rates": rates,
}


def lines_run_by_cycle(scheduler):
    """Return the lines of Python that each cycle runs until one places a job, and that job."""
    lines = []
    while scheduler.next_wake <= NOW:
        with counting(lines):
            plan = scheduler.plan(NOW, out_of_time=lambda: True)
        if plan.placements:
            return lines, plan.placements[0].job.id
    return lines, None


@pytest.mark.parametrize("flood", FLOODS)
def test_a_flood_is_spread_over_cycles_and_the_urgent_job_still_goes_first(flood):
    most = {}
    for size in (5 * STEP, 30 * STEP):
        lines, first = lines_run_by_cycle(FLOODS[flood](size))
        assert first == f"j{size - 1}"
        most[size] = max(lines)
    assert most[30 * STEP] < 1.3 * most[5 * STEP]


def test_a_job_that_outranks_a_flood_does_not_wait_for_it():
    scheduler = then(at_rest(*many(10 * STEP, ready_at=NOW)), job("top", priority=2))
    assert [placement.job.id for placement in scheduler.plan(NOW, lambda: True).placements] == ["top"]


def test_no_job_times_out_before_the_flood_has_let_it_try():
    scheduler = at_rest(job("quick", ready_at=1, queue_timeout=0), *many(10 * STEP, ready_at=2))
    assert not scheduler.plan(NOW, lambda: True).expiries
    assert placed(scheduler, NOW)


def test_a_cycle_ranks_only_so_many_tenants_and_all_get_their_turns_by_priority(monkeypatch):
    waiting = [job(f"j{n}", {}, tenant=f"t{n // 2}", priority=n % 2) for n in range(20 * STEP)]
    scheduler, ranked, rank_of = then(at_rest(), *waiting), [], FairShare.rank_of
    monkeypatch.setattr(FairShare, "rank_of", lambda *args: ranked.append(args) or rank_of(*args))
    started = list(placed(scheduler))
    assert len(ranked) < 5 * STEP
    while scheduler.next_wake <= 0:
        started += placed(scheduler)
    assert [int(name[1:]) % 2 for name in started] == [1] * 10 * STEP + [0] * 10 * STEP


def lines_for_a_job(tenants, sizes):
    """One job ends in each cycle, and the backlog stays as it is."""
    numbers, lines = count(), []

    def new_jobs(number):
        return [job(f"j{n}", {"cpu": 1 + n % sizes}, tenant=f"t{n % tenants}") for n in islice(numbers, number)]

    scheduler = engine(*(node(f"n{n}", cpu=8) for n in range(4)), *new_jobs(2 * tenants))
    while scheduler.next_wake <= 0:
        scheduler.plan(0)
    for step in range(100):
        finish(scheduler, next(iter(scheduler.ledger.bookings.values())).job)
        with counting(lines):
            started = scheduler.plan(step / 10).placements
        scheduler.apply(new_jobs(len(started)))
    return sum(lines[20:])


@pytest.mark.parametrize("sizes", [1, 4])
def test_a_job_costs_the_same_however_many_tenants_wait(sizes):
    assert lines_for_a_job(1000, sizes) < 1.3 * lines_for_a_job(100, sizes)


@pytest.mark.parametrize("sizes", [1, 4])
def test_each_of_many_tenants_is_served_before_any_is_served_three_times(sizes):
    tenants, started = 3 * STEP, []
    waiting = [job(f"{t}-{n}", {"cpu": 1 + t % sizes}, tenant=f"t{t}") for t in range(tenants) for n in range(12)]
    scheduler = engine(node("n", cpu=4), *waiting)
    for now in range(4 * tenants):
        running = []
        while scheduler.next_wake <= now:
            running += placed(scheduler, now)
        finish(scheduler, *running)
        started += [int(name.split("-")[0]) for name in running]
    until_all = max(map(started.index, range(tenants)))
    assert max(Counter(started[:until_all]).values()) < 3


def test_an_urgent_job_among_many_blocked_tenants_has_room_reserved_before_it_is_passed():
    blocked = [job(f"j{n}", {"cpu": 4}, tenant=f"t{n}", priority=int(n == STEP)) for n in range(2 * STEP)]
    scheduler = engine(node("n", cpu=4), job("running", priority=2), *blocked)
    while scheduler.next_wake <= 0:
        scheduler.plan(0)
    assert not placed(then(scheduler, job("small")))
    assert f"j{STEP}" in scheduler.reservations.table.by_job


def of_tenants(size):
    return [job(f"j{n}", tenant=f"t{n}", priority=int(n == size - 1)) for n in range(size)]


def test_an_ending_costs_the_same_however_many_children_it_has_and_queues_its_estimate_is_for():
    lines = []
    for size in (STEP, 10 * STEP):
        scheduler = at_rest(*of_tenants(size), *(after(job(f"child{n}"), "parent") for n in range(size)))
        with counting(lines):
            scheduler.apply(JobEnded(name, JobState.SUCCEEDED, task="task", runtime=1) for name in ("a", "b", "parent"))
    assert lines[0] == lines[1]


def test_a_child_that_waits_anew_is_not_released_by_an_earlier_ending():
    scheduler = at_rest(after(job("child"), "parent"))
    assert not placed(then(scheduler, JobEnded("parent", JobState.SUCCEEDED), after(job("child"), "parent")))
    assert list(placed(then(scheduler, JobEnded("parent", JobState.SUCCEEDED)))) == ["child"]


def test_freed_room_is_offered_to_only_so_many_tenants_and_the_urgent_one_gets_it():
    most = {}
    for size in (5 * STEP, 30 * STEP):
        scheduler = then(at_rest(job("first", priority=2), *of_tenants(size)), ended=["first"])
        lines, first = lines_run_by_cycle(scheduler)
        assert first == f"j{size - 1}"
        most[size] = max(lines)
    assert most[30 * STEP] < 1.3 * most[5 * STEP]


def test_reserved_room_is_not_offered_to_the_earlier_jobs_of_other_tenants():
    total = {}
    for size in (5 * STEP, 30 * STEP):
        earlier = [job(f"j{n}", tenant=f"t{n}") for n in range(size)]
        scheduler = at_rest(node("n", cpu=4), *(job(f"running{n}") for n in range(3)), job("large", {"cpu": 4}))
        assert not placed(then(scheduler, job("passer")), NOW)
        assert "large" in scheduler.reservations.table.by_job
        assert not lines_run_by_cycle(then(scheduler, *earlier))[1]
        lines, first = lines_run_by_cycle(then(scheduler, ended=["running0"]))
        assert not first
        total[size] = sum(lines)
    assert total[30 * STEP] < 1.3 * total[5 * STEP]


def test_jobs_run_and_end_while_very_many_queues_are_counted():
    keyed = [job(f"k{n}", {}, mutex=f"key{n // 2}") for n in range(4 * STEP)]
    delayed = [job(f"d{n}", tenant=f"d{n}", ready_at=2 * NOW) for n in range(2 * STEP)]
    scheduler, started = at_rest(*of_tenants(10 * STEP), *keyed, *delayed), []

    def let_jobs_run():
        finish(scheduler, *(booking.job for booking in list(scheduler.ledger.bookings.values())))
        scheduler.apply(JobEnded(name, JobState.CANCELLED) for name in list(scheduler.waiting)[::7])
        started.extend(placed(scheduler, NOW))

    snapshot = Snapshot.of(scheduler, NOW, {}, let_jobs_run=let_jobs_run)
    assert len(started) > 5
    assert snapshot.overview(snapshot.cluster(), {}).waiting
