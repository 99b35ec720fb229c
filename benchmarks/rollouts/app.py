"""The steps that Allotment runs."""

import os

from celery import Celery

import allotment
from benchmarks.app import warm_up
from benchmarks.rollouts.facts import make_facts

app = Celery("rollouts", broker=os.environ["TEST_REDIS_URL"])
allotment.install(app)
app.task(name="warm-up")(warm_up)


@app.task(name="gather")
def gather(size: int) -> None:
    job = allotment.current()
    job.set_facts(make_facts(str(job.target), size))


@app.task(name="read")
def read() -> None:
    job = allotment.current()
    assert job.facts["serial"] == f"serial-{job.target}"


@app.task(name="nothing")
def nothing() -> None:
    pass
