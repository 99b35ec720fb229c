"""Each stage of an upgrade, with the last release's own code, which is taken from git."""

import shutil
import subprocess
import sys

import pytest

from tests.support.harness import PATIENCE, ROOT, wait_until

LAST_RELEASE = "999facf"
NODE = ["node", "-A", "either_release", "--name", "n", "--capacity", "cpu=4,memory=2GiB", "--allow-commands"]

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    folder = tmp_path_factory.mktemp("last-release")
    archive = subprocess.run(["git", "archive", LAST_RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy has no git history with {LAST_RELEASE}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def start(cluster, source, *arguments):
    """Run Python on one release's code. `-P` keeps the working folder off its path."""
    shutil.copy(ROOT / "tests/support/apps/either_release.py", cluster.folder)
    return cluster.start("either", [sys.executable, "-P", *arguments], {"PYTHONPATH": f"{source}:{cluster.folder}"})


def allot(cluster, source, *arguments):
    return start(cluster, source, "-c", "from allotment.cli import main; main()", *arguments)


def send_everything(cluster, source):
    sender = start(cluster, source, "-m", "either_release", str(source))
    assert sender.process.wait(3 * PATIENCE) == 0, sender.log
    cluster.wait_until_idle()


def stop_cleanly(server):
    assert server.stop() == 0
    assert "Traceback" not in server.log.replace("KeyError('boom')\nTraceback", ""), server.log


@pytest.mark.timeout(600)
def test_work_goes_on_at_every_stage_of_an_upgrade(cluster, old):
    dispatcher, node = allot(cluster, old, "dispatcher"), allot(cluster, old, *NODE)
    dispatcher.wait_for_log("leading")
    node.wait_for_log(" joined")
    running = cluster.client.submit("take", [10, 5])
    wait_until(lambda: running.state == "running")
    dispatcher.stop()
    dispatcher = cluster.dispatcher()
    assert running.result(PATIENCE) == 10

    send_everything(cluster, old)
    stop_cleanly(node)

    (node := allot(cluster, ROOT, *NODE)).wait_for_log(" joined")
    send_everything(cluster, old)
    for command in ("nodes", "jobs", "status", "advise", "demand", "plan", "workflows"):
        shown = allot(cluster, old, command)
        assert shown.process.wait(PATIENCE) == 0, shown.log
    stop_cleanly(node)

    # In a mixed cluster, an old node gets jobs with the amounts that a new one measured.
    (node := allot(cluster, old, *NODE)).wait_for_log(" joined")
    outgrowing = cluster.client.submit("take", [400, 1])
    assert outgrowing.result(PATIENCE) == 400
    assert 0 < outgrowing.info().needs["memory"] < 400 * 1024**2
    sized = cluster.client.submit("take", [1], needs={"memory": "auto"}, input_size=5, memory_limit="1GiB")
    assert sized.result(PATIENCE) == 1
    for source in (old, ROOT):
        send_everything(cluster, source)
    stop_cleanly(node)
    stop_cleanly(dispatcher)


@pytest.mark.timeout(600)
def test_what_the_last_release_began_is_shown_whole_and_runs_once_while_its_sender_waits(cluster, old):
    client, notes = cluster.client, cluster.folder / "notes"
    dispatcher, node = allot(cluster, old, "dispatcher"), allot(cluster, old, *NODE)
    node.wait_for_log(" joined")
    sender = start(cluster, old, "-m", "either_release", str(old), "through-upgrade")
    sender.wait_for_log("all sent")
    begun = {"chain 1", "part 1", "before", "step 1"}
    wait_until(lambda: notes.exists() and set(notes.read_text().splitlines()) == begun)
    wait_until(lambda: client.job("failed").state == "failed" and client.jobs("running", grep="running"))
    wait_until(lambda: client.service("kept").info().state == "running")

    dispatcher.stop()
    dispatcher = cluster.dispatcher()
    assert [(group.count, group.exception) for group in client.failures()] == [(1, "AssertionError")]
    assert [job.id for job in client.jobs(tenant="night")] == ["failed"]
    assert "'failed', 'fail'" in client.job("failed").details().args
    wait_until(lambda: len(client.jobs(group="new", reason="infeasible")) == 4)

    node.process.terminate()
    node.wait_for_log("is draining")
    upgraded = allot(cluster, ROOT, *NODE, "--group", "new")
    upgraded.wait_for_log("an earlier node n")
    cluster.open_gate("upgraded")
    assert node.process.wait(PATIENCE) == 0
    upgraded.wait_for_log(" joined")
    for command in (["approve", "asking"], ["retry", "--tenant", "night", "--yes"]):
        assert (done := cluster.allot(*command)).returncode == 0, done.stderr

    assert sender.process.wait(PATIENCE) == 0, sender.log
    assert client.job("failed").result(PATIENCE) == "failed"
    wait_until(lambda: client.service("kept").info().state == "running")
    rest = ["running", "waiting", "retrying", "failed", "chain 2", "part 2", "body", "after", "step 2"]
    assert sorted(notes.read_text().splitlines()) == sorted([*begun, *rest])
    stop_cleanly(upgraded)
    stop_cleanly(dispatcher)
