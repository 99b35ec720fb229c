"""The score cache, which ranks nodes for a burst of jobs, against the rules and the exact ranking."""

import random
from collections import Counter
from dataclasses import replace
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from allotment.model.config import Policy
from allotment.model.records import BookingReleased, JobEnded, JobState, NodeState
from allotment.policy.placement.explain import explain_choice
from allotment.policy.placement.fits import any_fits, bookings_for
from allotment.policy.placement.rules import refusal_on
from allotment.scheduler.cluster.feasible_nodes import FeasibleNodes
from allotment.scheduler.cluster.ledger import Ledger
from allotment.scheduler.fastpath import burst_ranker, score_cache
from allotment.scheduler.fastpath.batch_placer import BatchPlacer
from allotment.scheduler.placement.fit import fragmentation, free_value
from tests.support.builders import config, engine, job, node
from tests.support.random_workloads import random_cluster, random_jobs


class Rig:
    """A ranker and its ledger, used as the engine uses them."""

    def __init__(self, nodes, shapes, **settings):
        self.ledger, self._ids = Ledger(), map(str, count())
        self.ledger.set_config(config(**settings))
        for each in nodes:
            self.ledger.set_node(each)
        self.ledger.refresh()
        self.ranker = burst_ranker.BurstRanker(FeasibleNodes(self.ledger), Policy.FIT)
        for each in shapes * fragmentation.ENOUGH_JOBS:
            self.ranker.note_arrival(each)

    def place(self, job):
        if fit := self.ranker.best(job):
            assert not refusal_on(self.ledger, job, fit.usage)
            self.ledger.book(bookings_for(self.ledger, job, fit, next(self._ids))[0])
            self.ranker.note_placement(fit.usage)
        return fit


def test_only_a_burst_on_a_large_cluster_is_ranked_in_batches_and_it_spreads_uniform_jobs():
    small, plain = job("small"), [node(f"n{n}", cpu=8) for n in range(burst_ranker.MIN_NODES)]
    rig = Rig(plain, [small])
    fits = [rig.place(small) for _ in range(2 * len(plain))]
    exact = burst_ranker.MIN_PLACEMENTS_A_CYCLE
    assert [fit.choice.decided_by == "burst" for fit in fits] == [n >= exact for n in range(len(fits))]
    assert set(Counter(fit.usage for fit in fits).values()) == {2}
    assert explain_choice(fits[-1].choice) == "the policy fit ranked it first, in a burst of jobs"
    for _ in range(60):
        rig.ranker.begin_cycle()
    assert rig.place(small).choice.decided_by != "burst"
    rig = Rig(plain[1:], [small])
    assert "burst" not in {rig.place(small).choice.decided_by for _ in range(2 * exact)}


@pytest.mark.usefixtures("small_bursts")
@pytest.mark.parametrize(
    "options",
    [
        {"prefer": {"node": "b", "score": 1}},
        {"apart": "k"},
        {"oversize": True},
        {"groups": ["g", "h"]},
        {"groups": "h"},
    ],
    ids=str,
)
def test_jobs_that_one_rank_cannot_describe_are_placed_exactly(options):
    special = job("j", **options)
    rig = Rig([node(name, cpu=8, groups="gh") for name in "ab"], [special], groups={"h": {"policy": "pack"}})
    assert rig.place(special).choice.decided_by != "burst"


@pytest.mark.usefixtures("small_bursts")
@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([{}, {"groups": {"g": {"match": {"model": "x"}, "max_jobs": 3}}}]))
def test_a_burst_breaks_no_rule_and_refuses_no_job_that_fits(seed, settings):
    chance = random.Random(seed)
    nodes, shapes = random_cluster(chance, 6), [*random_jobs(chance, 8), job("alone", exclusive="k")]
    rig = Rig(nodes, shapes, **settings)
    ledger, how = rig.ledger, set()
    for each in chance.choices(shapes, k=80):
        if fit := rig.place(each):
            how.add(fit.choice.decided_by)
        else:
            assert not any(any_fits(ledger, each))
        assert all(load <= usage.device_size for usage in ledger.by_row for load in usage.devices)
        assert all(free >= 0 for usage in ledger.by_row for free in usage.free_device_memory)
        if ledger.bookings and chance.random() < 0.3:
            ledger.release(chance.choice(list(ledger.bookings.values())))
        if chance.random() < 0.1:
            ledger.set_node(replace(chance.choice(nodes), state=chance.choice([NodeState.READY, NodeState.CORDONED])))
    assert "burst" in how


@pytest.mark.usefixtures("small_bursts")
@pytest.mark.parametrize("seed", range(10))
def test_with_no_node_sitting_out_the_cache_agrees_with_the_exact_ranking(monkeypatch, seed):
    monkeypatch.setattr(score_cache, "NODES_PER_ABSENCE", 8)
    chance = random.Random(seed)
    shapes = [each for each in random_jobs(chance, 8) if each.spec.needs]
    rig = Rig(random_cluster(chance, 8), shapes)
    for each in chance.choices(shapes, k=50):
        rig.ranker.begin_cycle()
        exact, fit = next(rig.ranker.fits(each), None), rig.place(each)
        assert (fit and (fit.usage, fit.gap)) == (exact and (exact.usage, exact.gap))
        if rig.ledger.bookings and chance.random() < 0.3:
            rig.ledger.release(chance.choice(list(rig.ledger.bookings.values())))


SEEDS = 10
SOMETIMES = [
    {"priority": 1},
    {"priority": -1, "preemptible": True},
    {"tenant": "other"},
    {"mutex": "k"},
    {"holds": "k"},
    {"limits": "two"},
    {"queue_timeout": 20},
    {"timeout": 5},
    {"exclusive": "e"},
]
USUAL = {"limits": {"two": {"concurrent": 2}}, "tenants": {"t0": {"weight": 3}}}
SETTINGS = [
    {},
    {},
    {},
    {"groups": {"g": {"match": {"model": "x"}, "max_jobs": 30}}},
    {"tenants": {"default": {"quota": {"cpu": 200}}}},
    {"control_cost": {"cpu": 0.1}},
]


def plans_of(seed):
    """Return every plan of a random workload that sometimes fills its cluster."""
    chance = random.Random(seed)
    scheduler = engine(*random_cluster(chance, 24), config(**USUAL | chance.choice(SETTINGS)))
    shapes = random_jobs(chance, 8) * 3 + [job("", **options) for options in chance.sample(SOMETIMES, 3)]
    if seed % 2:
        shapes += [job("", {"cpu": 1 + n % 3}, tenant=f"t{n % 4}") for n in range(24)]
    orders, told = count(), []
    for now in range(0, 80, 10):
        for shape, order in zip(chance.choices(shapes, k=chance.choice([5, 40])), orders, strict=False):
            scheduler.apply([replace(shape, id=f"j{order}", order=order, ready_at=now)])
        plan = scheduler.plan(now)
        told.append([(p.job.id, replace(p.booking, id=""), p.choice) for p in plan.placements])
        told.append([[each.job.id for each in plan.expiries], scheduler.queue_status, list(scheduler.waiting)])
        for booking in list(scheduler.ledger.bookings.values()):
            if chance.random() < 0.4:
                scheduler.apply([JobEnded(booking.job, JobState.SUCCEEDED), BookingReleased(booking.id)])
    return told


@pytest.mark.usefixtures("small_bursts")
def test_jobs_that_are_placed_in_batches_get_what_they_would_get_one_by_one(monkeypatch):
    monkeypatch.setattr(free_value, "STATES_AT_ONCE", 500)
    batched, place = [], BatchPlacer.place
    monkeypatch.setattr(BatchPlacer, "place", lambda *args: batched.extend(run := place(*args)) or run)
    expected = list(map(plans_of, range(SEEDS)))
    assert len(batched) > 10 * SEEDS
    assert len({placement.job.spec.tenant for placement in batched}) > 4
    monkeypatch.setattr(BatchPlacer, "place", lambda *args: [])
    assert list(map(plans_of, range(SEEDS))) == expected


@pytest.mark.usefixtures("small_bursts")
def test_a_batch_keeps_to_the_size_of_a_plan_and_to_the_cycles_time(monkeypatch):
    monkeypatch.setattr("allotment.scheduler.engine.cycle.MAX_PLAN_ITEMS", 7)
    scheduler = engine(*(node(f"n{n}", cpu=8) for n in range(40)), *(job(f"j{n}") for n in range(30)))
    assert len(scheduler.plan(0).placements) == 7
    monkeypatch.setattr("allotment.scheduler.engine.cycle.MAX_PLAN_ITEMS", 500)
    assert len(scheduler.plan(0, lambda: True).placements) == 40 // score_cache.NODES_PER_ABSENCE - 7


@pytest.mark.usefixtures("small_bursts")
def test_nodes_that_free_room_wait_to_be_ranked_together_unless_a_job_fits_nowhere_else():
    whole = job("whole")
    rig = Rig([node(f"n{n:02}", cpu=1) for n in range(20)], [whole])
    assert all(rig.place(whole) for _ in range(19))
    rig.ranker.cache._catch_up()
    first = rig.ledger.bookings["0"]
    rig.ledger.release(first)
    assert rig.place(whole).usage.name == "n19"
    assert len(rig.ledger.changed) == 2
    assert rig.place(whole).usage.name == first.node
    assert not rig.place(whole)


@pytest.mark.usefixtures("small_bursts")
def test_nodes_in_a_state_that_has_been_seen_are_not_scored_again(monkeypatch):
    small, large = job("small"), job("large", {"cpu": 3})
    rig, scored, losses = (
        Rig([node(f"n{n}", cpu=8) for n in range(50)], [small, large]),
        [],
        free_value.FreeValue.rough_losses,
    )
    monkeypatch.setattr(free_value.FreeValue, "rough_losses", lambda *args: scored.extend(args[1]) or losses(*args))
    assert all(rig.place(each) for each in [small, large] * 25)
    assert 0 < len(scored) <= 2 * 8


@pytest.mark.usefixtures("small_bursts")
def test_ties_on_the_cache_go_to_the_node_longest_without_a_job_and_then_by_name(monkeypatch):
    monkeypatch.setattr(score_cache, "NODES_PER_ABSENCE", 8)
    monkeypatch.setattr(score_cache, "MAX_TURNS", 2)
    whole, order = job("whole"), []
    rig = Rig([node(name, cpu=1) for name in "dbca"], [whole])
    for _ in range(5):
        rig.ranker.begin_cycle()
        order += [rig.place(whole).usage.name for _ in range(3)]
        for booking in list(rig.ledger.bookings.values()):
            rig.ledger.release(booking)
    assert "".join(order) == "abcdabcdabcdabc"
