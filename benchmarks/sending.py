"""How fast one process submits: `delay()` and `submit_many`, against plain Celery's `delay()`."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

from celery import Celery

import allotment
from benchmarks.rows import Row
from benchmarks.simulated_nodes import TASK, register_task
from tests.harness import Cluster, wait_until

ROUNDS = 5
CALLS = 1500
BULK = 20_000


def rows(folder: Path) -> Iterator[Row]:
    """No worker runs on either side. The dispatcher does, and takes in every job."""
    with Cluster(folder / "celery") as plain, Cluster(folder / "allotment") as cluster:
        register_task(cluster.url)
        cluster.dispatcher()
        theirs, ours = _sender(plain.url, with_allotment=False), _sender(cluster.url, with_allotment=True)

        def in_bulk(count: int) -> None:
            cluster.client.submit_many({"task": TASK, "args": [number]} for number in range(count))

        celery, delays, bulks = [], [], []
        for send in (theirs, ours, in_bulk):
            send(100)
        for _ in range(ROUNDS):
            celery.append(_rate(theirs, CALLS))
            delays.append(_rate(ours, CALLS))
            bulks.append(_rate(in_bulk, BULK))
            wait_until_taken_in(cluster)
    yield Row("`delay()` calls a second", delays, peer="Celery", peers=celery, at_least=1)
    yield Row("`submit_many` jobs a second", bulks, peer="Celery's `delay()`", peers=celery, at_least=10)


def wait_until_taken_in(cluster: Cluster) -> None:
    """The dispatcher answers a question only after the events that came before it."""

    def answered() -> bool:
        try:
            cluster.client.demand()
        except allotment.Unavailable:
            return False
        return True

    wait_until(answered, "the dispatcher to read its events", timeout=300)


def _sender(url: str, with_allotment: bool) -> Callable[[int], None]:
    app = Celery("sender", broker=url, backend=url, set_as_current=False)
    task = app.task(name=TASK, shared=False)(_nothing)
    if with_allotment:
        allotment.install(app)

    def send(count: int) -> None:
        for number in range(count):
            task.delay(number)

    return send


def _nothing(number: int) -> None:
    pass


def _rate(send: Callable[[int], None], count: int) -> float:
    began = time.perf_counter()
    send(count)
    return count / (time.perf_counter() - began)
