"""Under seeded faults the invariants hold after every step. Then the faults stop, and every job must end."""

from collections import Counter
from itertools import count

import pytest

from allotment.broker_config.local_redis import LocalRedis
from allotment.model.records import JobState
from allotment.store.cluster import cluster_records
from tests.support import invariants
from tests.support.simulated_cluster import REDIS_OPTIONS, SimulatedCluster

# How often each step of a SimulatedCluster is drawn.
WORK = {"dispatch": 10, "deliver": 8, "claim": 8, "commit": 5, "release": 8, "heartbeat": 4}
HEALTHY = WORK | {"pass_deadline_once_delivered": 1}
FAULTS = {"drop": 1, "duplicate": 2, "crash_job": 1.5, "cancel": 0.7, "replay": 0.7, "cordon": 0.5}
FAULTS |= {"freeze_node": 0.7, "restart_node": 0.5, "fail_over": 0.7, "wake_deposed": 0.5, "pass_deadline": 1}
FAULTY = WORK | FAULTS | {"submit": 3, "submit_member": 2.5}
# Most faults void the lists of successors, so they are rarer here.
BACKLOGGED = WORK | {name: weight / 8 for name, weight in FAULTS.items()}
BACKLOGGED |= {"submit": 0.1, "submit_like_jobs": 1.2, "commit": 10, "cancel": 1}
MIXED = BACKLOGGED | {"submit_like_jobs": 0, "submit_mixed_jobs": 0.8}
GROWING = FAULTY | {"submit": 1, "submit_like_jobs": 0.6, "submit_member": 1, "grow": 6, "kill_for_memory": 1}

_namespaces = count()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with LocalRedis(tmp_path_factory.mktemp("simulation"), options=REDIS_OPTIONS) as server:
        yield server


def test_invariants_hold_under_faults_and_the_cluster_then_converges(server):
    assert run_with_faults(server, 2, FAULTY).preemptions, "this seed must include a preemption"


def test_invariants_hold_under_faults_while_nodes_take_successors(server):
    assert run_with_faults(server, 120, BACKLOGGED).successions, "this seed must include a succession"


def test_invariants_hold_under_faults_while_successors_differ_in_size_and_tenant(server):
    assert run_with_faults(server, 305, MIXED).larger_successors, "this seed must include a successor that takes more"


@pytest.mark.full
@pytest.mark.parametrize("seed", range(304, 315))
def test_invariants_hold_in_longer_runs_with_a_mixed_backlog(server, seed):
    assert run_with_faults(server, seed, MIXED, steps=1200).successions


@pytest.mark.parametrize(
    "seed", [200, *(pytest.param(seed, marks=pytest.mark.full) for seed in (*range(201, 214), 215))]
)
def test_invariants_hold_under_faults_while_bookings_grow_and_are_learned(server, seed):
    assert run_with_faults(server, seed, GROWING).resizings


@pytest.mark.full
@pytest.mark.parametrize("seed", [0, 1, *range(3, 40)])
def test_invariants_hold_with_more_seeds(server, seed):
    run_with_faults(server, seed, FAULTY)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(127, 146))
def test_invariants_hold_with_more_seeds_and_a_backlog(server, seed):
    run_with_faults(server, seed, BACKLOGGED)


@pytest.mark.parametrize(
    "weights", [FAULTY, pytest.param(BACKLOGGED, marks=pytest.mark.full)], ids=["faulty", "backlogged"]
)
def test_a_seed_fixes_a_run(server, weights):
    def changes():
        with SimulatedCluster(server, 0, f"run-{next(_namespaces)}") as cluster:
            cluster.run(600, weights)
            return cluster.watcher.changes

    assert changes() == changes() != []


def run_with_faults(server, seed, weights, steps=400):
    print(f"seed {seed}")
    with SimulatedCluster(server, seed, f"run-{next(_namespaces)}") as cluster:
        cluster.run(steps, weights, invariants.check_all)

        for name in cluster.nodes:
            cluster_records.set_cordon(cluster.store, name, None)
        while cluster.redis("HLEN", "forming-gangs"):
            cluster.submit_member()
        for _ in range(200):
            cluster.run(50, HEALTHY)
            invariants.check_all(cluster)
            if has_converged(cluster):
                break
        states = Counter(record["state"] for record in cluster.records)
        assert has_converged(cluster), f"no convergence: {states}"
        assert states["succeeded"]
    return cluster


def has_converged(cluster):
    settled = all(JobState(record["state"]).final and "unsettled" not in record for record in cluster.records)
    return settled and not any(stored.bookings for stored in cluster_records.read_nodes(cluster.store))
