"""Reservations that are worked out by sums are those that trials in the ledger give."""

import random

import pytest

from tests.support.builders import engine, finish, job, node, placed


def history(seed):
    chance, running, seen = random.Random(seed), [], []
    scheduler = engine(*(node(f"n{n}", cpu=8, memory="8GiB", processes=5) for n in range(1 + seed % 3)))
    for step in range(50):
        needs = {"cpu": chance.randint(1, 6), "memory": f"{chance.randint(1, 4)}GiB"}
        length = chance.choice([{}, {"timeout": chance.randint(20, 400)}, {"estimate": chance.randint(20, 400)}])
        scheduler.apply([job(f"j{step}", needs, ready_at=20 * step, priority=chance.randint(0, 1), **length)])
        if running and chance.random() < 0.8:
            finish(scheduler, running.pop(chance.randrange(len(running))))
        running += (started := placed(scheduler, 20 * step))
        seen.append(
            (started, [(each.first.id, each.start, each.awaited) for each in scheduler.reservations.table.in_order])
        )
    return seen


@pytest.mark.parametrize("seed", range(4))
def test_sums_and_trials_give_the_same_schedule(seed, monkeypatch):
    by_sums = history(seed)
    for module in ("earliest_start", "backfill"):
        monkeypatch.setattr(f"allotment.scheduler.reservations.{module}.only_amounts_count", lambda *_: False)
    assert history(seed) == by_sums
    assert any(reservations for _, reservations in by_sums)


@pytest.mark.parametrize("seed", range(6))
def test_no_job_is_left_waiting_with_all_of_its_reserved_room_free(seed):
    chance, running, reserved = random.Random(seed), [], 0
    scheduler = engine(*(node(f"n{n}", cpu=8, memory="8GiB", processes=4) for n in range(1 + seed % 4)))
    for now in range(0, 1200, 20):
        for name in (f"a{now}", f"b{now}"):
            needs = {"cpu": chance.randint(1, 6), "memory": f"{chance.randint(1, 4)}GiB"}
            options = {"priority": chance.choice([0, 0, 0, 1]), "tenant": chance.choice("abc")}
            length = chance.choice([{}, {"timeout": chance.randint(2000, 9000)}])
            scheduler.apply([job(name, needs, ready_at=now, **options, **length)])
        if running:
            finish(scheduler, running.pop(chance.randrange(len(running))))
        while scheduler.next_wake <= now:
            running += placed(scheduler, now)
        reserved += len(scheduler.reservations.table.in_order)
        assert all(each.awaited for each in scheduler.reservations.table.in_order)
    assert reserved
