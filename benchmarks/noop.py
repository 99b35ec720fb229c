"""The tasks of the live benchmarks, and the app that their workers run. Every contender runs the same functions."""

import os
import time

from celery import Celery

import allotment

NOOP = "noop"
CLOCK = "clock"


def noop() -> None:
    pass


def clock() -> float:
    """Say when the task started, on the clock that all processes of a machine share."""
    return time.monotonic()


def make_app(url: str, with_allotment: bool) -> Celery:
    app = Celery("benchmark", broker=url, backend=url, set_as_current=False)
    app.task(name=NOOP, shared=False)(noop)
    app.task(name=CLOCK, shared=False)(clock)
    if with_allotment:
        allotment.install(app)
    return app


if "BENCHMARK_SCHEDULER" in os.environ:
    app = make_app(os.environ["TEST_REDIS_URL"], os.environ["BENCHMARK_SCHEDULER"] == "allotment")
