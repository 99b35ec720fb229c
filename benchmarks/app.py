"""The app that every contender runs: a task that sleeps and logs its own start and end, and one for warming up."""

import json
import os
import time
from pathlib import Path

from celery import Celery

import allotment

TASK = "sleep"
WARM_UP = "warm-up"


def sleep(job: str, seconds: float) -> None:
    started = time.time()
    time.sleep(seconds)
    run = {"job": job, "node": os.environ["BENCHMARK_NODE"], "started": started, "ended": time.time()}
    with Path(os.environ["BENCHMARK_LOG"]).open("a") as log:
        log.write(json.dumps(run) + "\n")


def warm_up(together: int) -> None:
    """Return once this many have started on the node, so that each has had a process of its own."""
    roll = Path(os.environ["BENCHMARK_LOG"]).with_name(f"warm-{os.environ['BENCHMARK_NODE']}")
    with roll.open("a") as file:
        file.write(".")
    while roll.stat().st_size < together:
        time.sleep(0.05)


def make_app(url: str, with_allotment: bool) -> Celery:
    app = Celery("benchmark", broker=url, backend=url, set_as_current=False)
    app.task(name=TASK, shared=False)(sleep)
    app.task(name=WARM_UP, shared=False)(warm_up)
    if with_allotment:
        allotment.install(app)
    return app


if "BENCHMARK_NODE" in os.environ:
    app = make_app(os.environ["TEST_REDIS_URL"], os.environ["BENCHMARK_SCHEDULER"] == "allotment")
