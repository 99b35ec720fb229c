"""Hand a job its parents, by reference: nothing of theirs is loaded unless the job asks."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from pydantic import PrivateAttr

from allotment.client.client import Client
from allotment.client.context import JobContext
from allotment.client.job import Job
from allotment.client.workflow import handles
from allotment.store import workflows
from allotment.workers.surroundings import Surroundings


class _ChildContext(JobContext):
    _surroundings: Surroundings = PrivateAttr()

    @cached_property
    def parents(self) -> Mapping[str, Job]:
        store, task_id = self._surroundings.store, self._surroundings.claim.job.task_id
        return handles(store, Client._on(store)._own_watcher, workflows.parents(store, task_id))


class WithParents(Surroundings):
    def context(self, **fields: Any) -> JobContext:
        context = _ChildContext(**fields)
        context._surroundings = self
        return context
