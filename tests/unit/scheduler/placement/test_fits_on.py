"""The short way to tell whether a node takes a job agrees with the rules."""

import random
from collections import Counter

from allotment.model.records import NodeState
from allotment.policy.placement.fits import fits_on
from allotment.policy.placement.rules import FITTING, first_refusal
from tests.support.builders import config, engine, job, node, placed
from tests.support.random_workloads import random_cluster, random_jobs

SETTINGS = [{}, {}, {"groups": {"g": {"match": {"model": "x"}, "max_jobs": 3}}}, {"control_cost": {"cpu": 0.5}}]


def test_it_gives_the_answer_of_the_rules():
    answers = Counter()
    for seed in range(12):
        chance = random.Random(seed)
        odd = (
            node("few", 2, cpu=64),
            node("closed", cpu=8, state=NodeState.CORDONED),
            node("over", cpu=2, overcommit={"cpu": 4}),
        )
        scheduler = engine(*random_cluster(chance, 4), *odd, config(**chance.choice(SETTINGS)))
        jobs = [*random_jobs(chance, 25), job("huge", {"cpu": 99}, oversize=True), job("alone", exclusive="k")]
        ledger = scheduler.ledger
        ledger.refresh()
        for each in chance.sample(jobs, 20):
            for usage in ledger.by_row:
                answers[fits := fits_on(ledger, each, usage)] += 1
                assert fits is not bool(first_refusal(FITTING, ledger, each, usage))
            scheduler.apply([each])
            placed(scheduler)
    assert min(answers[True], answers[False]) > 100
