"""Metrics, probes, `allot top` and `allot demand`, on real servers."""

import asyncio
import json
import os
import pty
import re
import signal
import subprocess
from dataclasses import replace

import psutil
import pytest

import allotment
from allotment.cli.render.top_screen import frame_lines, read_frame
from tests.support.harness import ALLOT, PATIENCE, ROOT, Cluster, Server, clean_environment, wait_until
from tests.support.scraping import Port, get
from tests.support.servers import dead_port

AWKWARD = 'a"} 1 \\n [bold]é{{x}}'


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """A leader and two nodes of the group cpu. Tests leave it idle."""
    with Cluster(tmp_path_factory.mktemp("watched"), crash_backoff=0.05) as cluster:
        cluster.leader, cluster.ports = Port(), {name: Port() for name in ("a", "b")}
        nodes = [
            cluster.node(name, "cpu=2,memory=4GiB", "--group", "cpu", *port.flags, wait=False)
            for name, port in cluster.ports.items()
        ]
        cluster.dispatcher(*cluster.leader.flags)
        for node in nodes:
            node.wait_for_log(" joined")
        yield cluster


def apply(cluster, **content):
    result = cluster.allot("apply", "-", input=json.dumps(content))
    assert result.returncode == 0, result.stderr


@pytest.mark.full
def test_a_pool_at_zero_is_asked_for_while_busy_nodes_and_blocked_jobs_add_nothing(watched):
    """Scenario 18."""
    client, leader = watched.client, watched.leader
    apply(watched, groups={"gpu": {"node": {"capacity": {"cpu": 8, "gpu": 2}}}})
    long = [client.submit("keyed", [name], {"device": name}, needs={"cpu": 2}, nodes=[name]) for name in "ab"]
    watched.wait_for_journal("start", "a"), watched.wait_for_journal("start", "b")
    assert {name: group.needed for name, group in client.demand().items()} == {"cpu": 2, "gpu": 0}

    waiting = client.map(
        "echo", range(6), needs={"gpu": 1}, groups="gpu", tenant=re.sub("[{}]", r"\g<0>\g<0>", AWKWARD)
    )
    waiting += client.map("keyed", range(20), kwargs={"device": "a"})
    shown = json.loads(watched.allot("demand", "--json").stdout)
    assert [(shown[name]["needed"], shown[name]["idle"]) for name in ("cpu", "gpu")] == [(2, []), (3, [])]
    leader.wait_for("jobs_waiting", 6, group="gpu", tenant=AWKWARD, reason="infeasible")
    leader.wait_for("jobs_waiting", 20, reason="mutex")
    assert leader.total("jobs_waiting") == 26
    assert [leader.total("group_nodes_needed", group=name) for name in ("cpu", "gpu")] == [2, 3]
    assert (leader.total("group_booked", resource="cpu"), leader.total("jobs_running")) == (4, 2)
    wait_until(lambda: leader.total("oldest_wait_seconds", group="gpu") > 0)

    top = watched.allot("top").stdout
    assert [line.split()[:3] for line in top.splitlines() if AWKWARD in line] == [["6", "infeasible", "gpu"]]
    assert "100%  4/4" in top
    frame = read_frame(client._store)
    fitted = frame_lines(replace(frame, nodes=frame.nodes * 50), height=30)
    of_nodes = [number for number, line in enumerate(fitted) if " ready " in line]
    assert (len(fitted), fitted[of_nodes[-1] + 1]) == (30, f"and {100 - len(of_nodes)} more")

    watched.open_gate("b")
    wait_until(lambda: client.demand()["cpu"].idle == ("b",))
    leader.wait_for("node_idle", 1, node="b", group="cpu")
    assert (leader.total("node_idle"), leader.total("group_nodes_needed", group="cpu")) == (1, 1)
    assert [watched.ports[name].status("/idle") for name in "ab"] == [503, 200]

    for job in (*waiting, *long):
        job.cancel()
    watched.wait_until_idle()
    assert asyncio.run(allotment.AsyncClient(watched.url).demand())["gpu"].needed == 0


def test_outcomes_waits_run_times_and_lost_attempts_are_counted(watched):
    leader = watched.leader
    before = leader.total("job_wait_seconds_count", group="cpu") or 0
    jobs = [watched.client.submit("work", ["timed", 0.2], groups="cpu")]
    jobs += [watched.client.submit("crash", ["twice"], max_attempts=2), watched.client.submit("flaky", [1])]
    assert len(list(allotment.as_completed(jobs, PATIENCE))) == 3
    leader.wait_for("jobs_finished_total", 1, state="failed", reason="crashed")
    leader.wait_for("job_run_seconds_count", 1, task="work")
    leader.wait_for("job_run_seconds_count", 2, task="flaky")
    assert leader.total("attempts_lost_total") == leader.total("attempts_lost_total", reason="crashed") == 2
    assert leader.total("jobs_finished_total", state="retried") == 1
    assert leader.total("job_run_seconds_bucket", task="work", le="0.1") == 0
    assert leader.total("job_wait_seconds_count", group="cpu") == before + 1
    assert all(leader.total("cycle_seconds_sum", phase=phase) > 0 for phase in ("events", "plan", "commit"))


def test_jobs_that_a_node_starts_by_succession_are_counted_once(watched):
    client, leader = watched.client, watched.leader
    before = leader.total("job_wait_seconds_count", group="cpu") or 0
    done = leader.total("job_run_seconds_count", task="echo") or 0

    def any_by_succession():
        jobs.extend(batch := client.map("echo", range(60), groups="cpu"))
        assert len(list(allotment.as_completed(batch, PATIENCE))) == len(batch)
        with client._store.redis() as redis:
            return any(b"succession" in redis.hget(client._store.key("job", job.id), "choice") for job in batch)

    jobs = []
    wait_until(any_by_succession, "a succession")
    leader.wait_for("job_run_seconds_count", done + len(jobs), task="echo")
    assert leader.total("job_wait_seconds_count", group="cpu") == before + len(jobs)
    assert (client.demand()["cpu"].waiting, client.demand()["cpu"].idle) == (0, ("a", "b"))


def test_a_node_reports_what_is_booked_and_what_is_used(watched):
    port = watched.ports["a"]
    job = watched.client.submit("hog", ["hog", 40], needs={"cpu": 0.5, "memory": "1GiB"}, nodes="a")
    wait_until(lambda: port.total("node_memory_bytes") > 30 * 1024**2, "the job's memory to be measured")
    assert [port.total(f"node_{kind}", resource="cpu", node="a") for kind in ("capacity", "booked")] == [2, 0.5]
    assert (port.total("node_booked", resource="memory"), port.total("node_jobs")) == (1024**3, 1)
    watched.open_gate("hog")
    job.result(PATIENCE)
    port.wait_for("node_jobs", 0)
    assert (port.total("node_memory_bytes"), port.total("node_cpu_seconds_total") > 0) == (0, True)


def test_only_the_server_itself_listens_and_only_on_loopback(watched):
    tree = watched.servers[0].tree()
    listening = [(p.pid, *c.laddr) for p in tree for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
    assert len(tree) > 1
    assert listening == [(tree[0].pid, "127.0.0.1", watched.ports["a"].number)]
    assert get(watched.leader.number, "/") == (404, "the paths are /metrics, /healthz, /readyz\n")


def test_a_port_in_use_or_an_unknown_group_is_a_clear_error(watched):
    with dead_port(listening=True) as port:
        result = watched.allot("dispatcher", "--metrics-port", port)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert f"cannot serve metrics on port {port} of 127.0.0.1" in result.stderr
    result = watched.allot("demand", "cpus")
    assert (result.returncode, result.stderr) == (2, "error: unknown group 'cpus'; did you mean 'cpu'?\n")


def test_top_redraws_on_a_terminal_until_interrupted(watched):
    ours, theirs = pty.openpty()
    env = watched.env | {"TERM": "xterm", "LINES": "30", "COLUMNS": "100"}
    with subprocess.Popen([ALLOT, "top", "--interval", "0.1"], stdout=theirs, env=env) as top:
        os.close(theirs)
        drawn = b""
        while drawn.count(b"NEEDED") < 2:
            drawn += os.read(ours, 65536)
        top.send_signal(signal.SIGINT)
        while b"\x1b[?1049l" not in drawn:  # It leaves the alternate screen.
            drawn += os.read(ours, 65536)
        assert top.wait(PATIENCE) == 0
    os.close(ours)


def test_a_standby_is_ready_and_silent_until_it_takes_over_with_the_node_size_remembered(cluster):
    first, second = Port(), Port()
    node = cluster.node("n1", "cpu=2", "--group", "g", wait=False)
    assert "NO DISPATCHER" in "".join(frame_lines(read_frame(cluster.client._store)))
    with pytest.raises(allotment.Unavailable, match="no dispatcher is running"):
        cluster.client.demand()
    leader = cluster.dispatcher(*first.flags)
    cluster.dispatcher(*second.flags, wait_for="standing by")
    cluster.client.submit("add", [1, 2]).result(PATIENCE)
    node.stop()
    # The task's needs, 2 CPUs, are now known only from the registry.
    cluster.client.submit_many([{"task": "context"}] * 3)
    first.wait_for("group_nodes_needed", 3, group="g")
    assert [port.total("leader") for port in (first, second)] == [1, 0]
    assert [port.total("jobs_waiting") for port in (first, second)] == [3, None]
    assert [port.total("jobs_finished_total") for port in (first, second)] == [1, 0]
    assert [second.status(path) for path in ("/healthz", "/readyz")] == [200, 200]

    leader.stop()
    second.wait_for("group_nodes_needed", 3, group="g")
    assert (second.total("jobs_finished_total"), cluster.client.demand()["g"].source) == (0, "remembered")


@pytest.mark.full
def test_an_outage_of_redis_or_a_drain_fails_readiness_but_never_liveness(cluster):
    of_node, of_dispatcher = Port(), Port()
    node = cluster.node("n1", "cpu=1", *of_node.flags, wait=False)
    cluster.dispatcher(*of_dispatcher.flags)
    job = cluster.client.submit("hold", ["long"])
    cluster.wait_for_journal("start")
    ports = of_node, of_dispatcher

    cluster.redis.stop()
    wait_until(lambda: [port.status("/readyz") for port in ports] == [503, 503])
    assert [port.status("/healthz") for port in ports] == [200, 200]
    assert (of_dispatcher.total("leader"), of_dispatcher.total("group_nodes_needed")) == (0, None)
    assert (of_node.total("node_connected"), of_node.total("node_jobs")) == (0, 1)
    cluster.redis.start()
    wait_until(lambda: [port.status("/readyz") for port in ports] == [200, 200])

    node.process.terminate()
    wait_until(lambda: get(of_node.number, "/readyz") == (503, "it is draining\n"))
    assert of_node.status("/healthz") == 200
    cluster.open_gate("long")
    assert job.result(PATIENCE) == 1


@pytest.mark.full
def test_dev_gives_its_port_to_the_dispatcher_and_the_next_to_the_node(tmp_path):
    of_dispatcher, of_node = Port.two_in_a_row()
    command = [ALLOT, "dev", "-A", "media", "--capacity", "cpu=3", *of_dispatcher.flags]
    dev = Server(command, tmp_path / "dev.log", clean_environment() | {"TMPDIR": str(tmp_path)}, ROOT / "examples")
    try:
        dev.wait_for_log("export ALLOTMENT_URL")
        of_dispatcher.wait_for("capacity", 3, resource="cpu")
        assert (of_node.total("node_capacity", resource="cpu"), of_node.total("leader")) == (3, None)
    finally:
        dev.kill()


@pytest.mark.full
def test_replicas_with_no_node_are_demand_and_one_on_every_node_is_not(watched):
    client = watched.client
    agent = {"name": "agent", "task": "hold", "args": ["agent"], "replicas": "all", "needs": {"cpu": 0.5}}
    apply(watched, services=[agent])
    watched.leader.wait_for("service_replicas_healthy", 2, service_name="agent")
    assert (client.demand()["cpu"].needed, client.demand()["cpu"].idle) == (0, ("a", "b"))

    web = {"name": "web", "task": "hold", "args": ["web"], "replicas": 5, "max_per_node": 1, "needs": {"cpu": 0.5}}
    apply(watched, services=[web | {"groups": "cpu"}])
    watched.leader.wait_for("service_replicas_healthy", 2, service_name="web")
    assert (client.demand()["cpu"].needed, watched.leader.total("service_replicas_wanted")) == (5, 7)
    # A new node has 1.5 CPUs beside its agent: one such job, or one replica of web and none.
    jobs = client.map("echo", range(2), needs={"cpu": 1.5}, groups="cpu")
    assert client.demand()["cpu"].needed == 7

    for job in jobs:
        job.cancel()
    for name in ("agent", "web"):
        client.service(name).delete()
    watched.wait_until_idle()


@pytest.mark.full
def test_a_scaler_that_follows_the_signal_grows_a_pool_from_nothing_and_cuts_no_job_short(cluster):
    """Scenario 18, with this test as the autoscaler. No node has ever run, so the task is not registered."""
    client, pool = cluster.client, {}
    cluster.dispatcher()
    apply(cluster, groups={"gpu": {"node": {"capacity": {"gpu": 2}}}})
    jobs = client.map("hold", [f"job-{n}" for n in range(6)], needs={"gpu": 1}, groups="gpu")

    def scale():
        signal_ = client.demand()["gpu"]
        for _ in range(signal_.needed - len(pool)):
            name = f"gpu-{len(cluster.servers)}"
            pool[name] = cluster.node(name, "cpu=4,gpu=2", "--group", "gpu")
        for name in signal_.idle[: max(len(pool) - signal_.needed, 0)]:
            pool.pop(name).stop()
        return len(pool)

    assert scale() == 3
    started = cluster.wait_for_journal("start", count=6)
    assert scale() == 3
    for entry in started:
        if entry["node"] != started[0]["node"]:
            cluster.open_gate(entry["label"])
    wait_until(lambda: scale() == 1)
    assert list(pool) == [started[0]["node"]]
    for entry in started:
        cluster.open_gate(entry["label"])
    assert [job.result(PATIENCE) for job in jobs] == [1] * 6
    wait_until(lambda: scale() == 0)
