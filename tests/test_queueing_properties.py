"""Random workloads through the real engine: whatever the mix, no rule is broken and every job gets its turn."""

from collections import Counter
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.simulating import simulate

SETTINGS = {
    "nodes": [
        {"name": "a", "capacity": {"cpu": 4, "gpu": 2}, "groups": ["g"], "labels": {"rack": "1"}},
        {"name": "b", "capacity": {"cpu": 8}, "groups": ["g"], "labels": {"rack": "1"}},
        {"name": "c", "capacity": {"cpu": 4, "gpu": 1}, "labels": {"rack": "2"}},
    ],
    "groups": {"g": {"limit": {"cpu": 10}}},
    "tenants": {"x": {"weight": 3}, "y": {"quota": {"cpu": 6}}},
    "limits": {"two": {"concurrent": 2}, "slow": {"rate": "1/4s"}},
}


def sometimes(*values):
    return st.sampled_from([None, None, None, *values])


entries = st.fixed_dictionaries(
    {
        "needs": st.fixed_dictionaries({"cpu": st.sampled_from([1, 1, 2, 4]), "gpu": st.sampled_from([0, 0, 0.6, 1])}),
        "submit_at": st.integers(0, 60),
        "duration": st.sampled_from([1, 7, 40]),
        "priority": sometimes(1, 2),
        "tenant": sometimes("x", "y"),
        "preemptible": sometimes(True, True),
        "estimate": sometimes(2, 50),
        "timeout": sometimes(45),
        "mutex": sometimes("k", "l"),
        "holds": sometimes("l"),
        "waits_for": sometimes("k"),
        "limits": sometimes("two", "slow"),
        "exclusive": sometimes(None, {"key": "e", "level": "rack"}),
    }
)
pairs = st.fixed_dictionaries(
    {"needs": st.just({"cpu": 3}), "submit_at": st.integers(0, 60), "duration": st.just(9)}
    | {"priority": sometimes(1, 2), "preemptible": sometimes(True)}
)


@settings(max_examples=60)
@given(st.lists(entries, min_size=10, max_size=40), st.lists(pairs, max_size=2))
def test_no_rule_is_broken_and_every_job_succeeds(singles, gangs):
    members = [pair | {"gang": {"key": f"g{n}", "size": 2}} for n, pair in enumerate(gangs) for _ in range(2)]
    world = simulate(SETTINGS | {"jobs": [entry | {"name": f"j{n}"} for n, entry in enumerate(singles + members)]})
    assert {story.state for story in world.stories} == {"succeeded"}
    assert all(len(story.runs) == 1 or story.job.spec.preemptible for story in world.stories)

    runs = [(story.job.spec, run) for story in world.stories for run in story.runs]
    for spec, run in runs:
        beside = [other.booking for _, other in runs if other.started <= run.started < other.ended]
        used = Counter()
        for booking in beside:
            for owner in (booking.node, booking.tenant, "g" * (booking.node != "c")):
                used[owner] += booking.needs["cpu"] / 1000
            used.update({(booking.node, device): booking.needs["gpu"] for device in booking.gpus})
            used.update(booking.limits)
        assert all(used[what] <= most for what, most in {"a": 4, "b": 8, "c": 4, "g": 10, "y": 6, "two": 2}.items())
        assert all(amount <= 1000 for what, amount in used.items() if isinstance(what, tuple))
        earlier = [booking for booking in beside if booking.placed_at < run.started]
        assert not any(key in booking.holds for booking in earlier for key in spec.waits_for)
    starts = sorted(run.started for spec, run in runs if "slow" in spec.limits)
    assert all(later - earlier >= 4 for earlier, later in pairwise(starts))
