"""An app that the last release can run too. As a script, it sends all kinds of work, and checks what comes back."""

import os
import sys
import time
from pathlib import Path

from celery import Celery, chord

import allotment

MIB = 1024**2
PATIENCE = 60
LARGE = "x" * 5000
FOLDER = Path(os.environ["TEST_FOLDER"])
app = Celery("either", broker=os.environ["TEST_REDIS_URL"], backend=os.environ["TEST_REDIS_URL"])
allotment.install(app)


@app.task(name="take")
def take(mebibytes, seconds=0.0):
    ballast = b"x" * (mebibytes * MIB)
    time.sleep(seconds)
    return len(ballast) // MIB


@app.task(name="add", needs={"cpu": 0.5, "memory": "200MiB"})
def add(x, y):
    return x + y


@app.task(name="total", scheduling={"mutex": "total"})
def total(numbers):
    return sum(numbers)


@app.task(name="second_time", bind=True)
def second_time(self):
    if not self.request.retries:
        raise self.retry(countdown=0)
    return self.request.retries


@app.task(name="fail")
def fail():
    raise KeyError("boom")


@app.task(name="large", bind=True)
def large(self, _=None, retries=0):
    if self.request.retries < retries:
        raise self.retry(countdown=0)
    return LARGE


@app.task(name="note", bind=True, needs={"cpu": 0.1, "memory": "100MiB"})
def note(self, _, label, until_upgraded=None):
    """Writes its label once it gets through. Until the upgrade it may `wait`, `retry` or `fail`."""
    while until_upgraded and not (FOLDER / "gate-upgraded").exists():
        if until_upgraded == "retry":
            raise self.retry(countdown=0.5, max_retries=10_000)
        assert until_upgraded == "wait"
        time.sleep(0.05)
    with (FOLDER / "notes").open("a") as notes:
        notes.write(f"{label}\n")
    return label


def wait_through_upgrade(client):
    """Leave work at every stage, and wait for all of it. Only the upgraded node is in the group `new`."""

    def step(label, until_upgraded=None, **fields):
        return {"name": label, "task": "note", "args": [None, label, until_upgraded], **fields}

    client.apply_service("kept", command=["sleep", "1000"], needs={"cpu": 0.1})
    results = {
        "running": note.delay(None, "running", "wait"),
        "waiting": note.apply_async([None, "waiting"], queue="new"),
        "retrying": note.delay(None, "retrying", "retry"),
        "chain 2": (note.s(None, "chain 1") | note.s("chain 2").set(queue="new")).delay(),
        "body": chord([note.s(None, "part 1"), note.s(None, "part 2").set(queue="new")])(note.s("body")),
    }
    client.submit(**step("failed", "fail", id="failed", tenant="night"))
    approval = {"name": "ask", "approval": True, "after": ["before"]}
    workflow = client.submit_workflow("asking", [step("before"), approval, step("after", after=["ask"])])
    rollout = client.submit_rollout("halfway", [step("step 1"), step("step 2", groups=["new"])], targets=["t"])
    print("all sent", flush=True)

    assert {label: result.get(5 * PATIENCE) for label, result in results.items()} == {name: name for name in results}
    assert workflow.result(PATIENCE)["after"] == "after"
    assert rollout.result(PATIENCE)["t"].steps.ok == 2


def use_celery():
    assert chord(add.s(n, n) for n in range(4))(total.s()).get(PATIENCE) == 12
    assert (add.s(1, 1) | add.s(3)).delay().get(PATIENCE) == 5
    assert second_time.delay().get(PATIENCE) == 1
    assert isinstance(fail.delay().get(PATIENCE, propagate=False), KeyError)
    # The last job is far over what was learned from the others.
    for size in (20, 20, 20, 150):
        assert take.delay(size, 0.5).get(PATIENCE) == size


def use_client(client):
    assert [job.result(PATIENCE) for job in client.map("add", range(100), range(100))] == list(range(0, 200, 2))
    # A node may leave such a result to Celery's backend, but only if its sender knows to look there.
    sent = client.submit("large"), client.submit("large", [None, 1]), large.delay(), (large.s() | large.s()).delay()
    assert sent[-1].get(PATIENCE) == LARGE
    assert [client.job(each.id).result(PATIENCE) for each in sent] == [LARGE] * 4
    assert client.submit(command=["sh", "-c", "sleep 0.1"]).result(PATIENCE) is not None
    steps = [{"name": "a", "task": "take", "args": [20]}, {"name": "b", "task": "add", "args": [1, 2], "after": ["a"]}]
    assert client.submit_workflow("both", steps).result(PATIENCE)["b"] == 3

    running, waiting = client.submit("take", [200, 600]), client.submit("take", [1], needs={"memory": "1TiB"})
    while running.state != "running":
        time.sleep(0.05)
    time.sleep(1)  # For its booking to grow.
    assert waiting.why().reason == "infeasible"
    assert running.history()
    assert client.nodes()[0].jobs == client.status().jobs["running"] == 1
    assert {running.info().id, waiting.info().id} <= {info.id for info in client.jobs()}
    assert running.cancel()
    assert waiting.cancel()


if __name__ == "__main__":
    assert allotment.__file__.startswith(sys.argv[1]), allotment.__file__
    with allotment.Client() as client:
        if sys.argv[2:] == ["through-upgrade"]:
            wait_through_upgrade(client)
        else:
            use_celery()
            use_client(client)
