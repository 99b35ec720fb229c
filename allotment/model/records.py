"""The records and events that pass between Redis, the dispatcher and the nodes. Times are in seconds.

Those that every job makes are not frozen, because a frozen one takes several times as long to make.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import count, takewhile
from typing import NamedTuple, Self

from allotment.model.config import ClusterConfig
from allotment.model.measured import PROGRAM, MeasuredRun, Shown, StoredRuns
from allotment.model.prerequisites import StoredPrerequisites
from allotment.model.quantities import Amounts
from allotment.model.reasons import EndReason
from allotment.model.spec import DEFAULT_TENANT, JobSpec, Rules, TopologyRule, canonical
from allotment.model.terms import SIZING_FIELDS, read_terms

COMMAND = ""  # The task name of a job that runs an argument list.
ANY_TASK = "\0"  # In a plan, the task of a job that names none, and what a node in a file has. No real name holds it.
WARM_TOPIC = "warm"  # That of the Notice of the tasks for which a node keeps a cache.


def subject_of(task: str, program: str | None) -> str | None:
    return (None if task == ANY_TASK else task) if task else program and PROGRAM + program


class JobState(StrEnum):
    """Where a job is in its life. The legal changes are in transitions.py."""

    WAITING = "waiting"
    PLACED = "placed"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"

    @property
    def final(self) -> bool:
        return self not in (JobState.WAITING, JobState.PLACED, JobState.RUNNING)


class NodeState(StrEnum):
    """Whether a node takes new jobs, which only a ready one does, or why not."""

    READY = "ready"
    CORDONED = "cordoned"
    DRAINING = "draining"
    UNHEALTHY = "unhealthy"
    LOST = "lost"


class Role(StrEnum):
    HYBRID = "hybrid"
    EXECUTION = "execution"
    CONTROL = "control"


@dataclass(frozen=True, slots=True)
class NodeSpec:
    """What a node offers. While its process lives, only `groups` and `dedicated` can change."""

    name: str
    capacity: Amounts
    processes: int
    tasks: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()
    labels: Mapping[str, str] = field(default_factory=dict)
    allow_commands: bool = False
    role: Role = Role.HYBRID
    dedicated: bool = False
    overcommit: Mapping[str, float] = field(default_factory=dict)
    standby: Mapping[str, float] = field(default_factory=dict)
    # Set on a container group's pods, and on the node that stands in for it. See container_groups.py.
    container_group: str | None = None
    stands_in: bool = False
    # The memory of each GPU, whose total is in `capacity`. See gpu_memory.py.
    device_memory: tuple[int, ...] = ()

    def to_json(self) -> str:
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__}
        # As part of the capacity, because the readers of format 1 refuse a field that they do not know.
        sizes = {f"gpu_memory[{device}]": size for device, size in enumerate(fields.pop("device_memory"))}
        fields["capacity"] = {**self.capacity, **sizes}
        return canonical(fields | {"tasks": sorted(self.tasks), "groups": sorted(self.groups)})

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        names = takewhile(fields["capacity"].__contains__, map("gpu_memory[{}]".format, count()))
        typed = {
            "device_memory": tuple(map(fields["capacity"].pop, names)),
            "tasks": frozenset(fields["tasks"]),
            "groups": frozenset(fields["groups"]),
            "role": Role(fields["role"]),
        }
        return cls(**fields | typed)


@dataclass(frozen=True, slots=True)
class Node:
    """A node as Redis knows it. `version` rises with every change that could make a placement wrong."""

    spec: NodeSpec
    version: int = 0
    state: NodeState = NodeState.READY
    stalled: bool = False
    pressure: str = ""

    @property
    def problem(self) -> str:
        return "not consuming its queue" if self.stalled else self.pressure


@dataclass(frozen=True, slots=True)
class GangMembership:
    """A job's place in a gang. `quorum` is 0 until all members that have not ended are waiting, then their number."""

    id: str
    quorum: int = 0


_NO_COST: Amounts = {}
Shape = tuple[str, tuple[tuple[str, int], ...], Rules]


@dataclass(slots=True)
class WaitingJob:
    """A job that waits for a node. `order` is fixed at submission, and `version` changes each time it waits anew.

    `owner` names the workflow, rollout or service that made it, as KIND:ID. `inherited` is the priority of a job that
    waits on it, if that is higher than its own. `least_memory` is what it is owed after a memory kill.

    Once the engine adds to its needs, `spec` has the amounts to book and `declared` is the spec as it was stored.
    `trial` names the resources of which nothing has been measured yet. `position` overrides `order` between queues.
    """

    id: str
    task: str
    spec: JobSpec
    order: int
    version: int
    ready_at: float = 0.0
    expires_at: float | None = None
    resolved: bool = True
    gang: GangMembership | None = None
    owner: str | None = None
    inherited: int | None = field(default=None, compare=False)
    after: StoredPrerequisites | None = None
    least_memory: int = 0
    declared: JobSpec | None = None
    trial: tuple[str, ...] = field(default=(), compare=False)
    position: int | None = field(default=None, compare=False)

    @property
    def subject(self) -> str | None:
        """The name under which its runs are learned from, if they are."""
        return subject_of(self.task, self.spec.program)

    @property
    def priority(self) -> int:
        return self.spec.priority if self.inherited is None else self.inherited

    @property
    def shape(self) -> Shape:
        """Jobs of one shape fit the same nodes."""
        return self.task, tuple(self.spec.needs.items()), self.spec.rules

    def after_preemption(self) -> Self:
        """It was placed in time, and waits again through no fault of its own, so its queue timeout is over."""
        return replace(self, spec=replace(self.spec, queue_timeout=None))


@dataclass(slots=True)
class Booking:
    """A job's allocation on a node: resources, a process and perhaps keys, held until the job's processes are gone.

    `estimate` is the job's own, or the one learned for its task. `learned` names the resources whose amounts were not
    declared, and `trial` those of them that no run had measured. A `paced` job had its turn under a rate. The node
    writes `shown` when it resizes the booking.
    """

    id: str
    node: str
    job: str
    needs: Amounts
    holds: tuple[str, ...] = ()
    gpus: tuple[int, ...] = ()
    controller: str | None = None
    control_cost: Amounts = field(default_factory=dict)
    topology: tuple[TopologyRule, ...] = ()
    oversize: bool = False
    gang: str | None = None
    limits: tuple[str, ...] = ()
    tenant: str = DEFAULT_TENANT
    priority: int = 0
    preemptible: bool = False
    endless: bool = False
    placed_at: float = 0.0
    timeout: float | None = None
    estimate: float | None = None
    learned: tuple[str, ...] = ()
    trial: tuple[str, ...] = ()
    program: str | None = None
    input_size: float | None = None
    memory_limit: int | None = None
    paced: bool = False
    shown: Shown | None = None

    @classmethod
    def of(
        cls,
        job: WaitingJob,
        booking_id: str,
        node: str,
        gpus: tuple[int, ...] = (),
        controller: str | None = None,
        control_cost: Amounts | None = None,
        oversize: bool = False,
        gang: str | None = None,
    ) -> Self:
        spec = job.spec
        return cls(
            booking_id,
            node,
            job.id,
            spec.needs,
            spec.holds,
            gpus,
            controller,
            _NO_COST if control_cost is None else control_cost,
            spec.rules.topology,
            oversize,
            gang,
            spec.limits,
            spec.tenant,
            spec.priority,
            spec.preemptible,
            spec.endless,
            0.0,
            spec.timeout,
            spec.estimate,
            spec.learned,
            job.trial,
            spec.program,
            spec.input_size or None,
            spec.memory_limit,
        )

    @property
    def terms(self) -> str:
        """All that was declared and is booked. A successor gets it whole, but for the times, which come last."""
        needs = {name: amount for name, amount in self.needs.items() if name not in self.learned}
        kept = canonical({"needs": needs} | {name: value for name in _TERMS if (value := getattr(self, name))})
        return f'{kept[:-1]},"placed_at":{canonical(self.placed_at)},"estimate":{canonical(self.estimate)}}}'

    @property
    def sizing(self) -> str | None:
        """The rest of what is booked. It travels beside the terms, where a node would take memory for a kill limit."""
        fields = {name: value for name in SIZING_FIELDS if (value := getattr(self, name))}
        if self.learned:
            fields["learned"] = {name: self.needs.get(name, 0) for name in self.learned}
        return canonical(fields) if fields else None

    @classmethod
    def from_terms(cls, booking_id: str, node: str, job: str, terms: str, sizing: str | None = None) -> Self:
        return cls(booking_id, node, job, **read_terms(terms, sizing))


_APART = "id", "node", "job", "needs", "placed_at", "estimate", "learned", *SIZING_FIELDS
_TERMS = tuple(name for name in Booking.__dataclass_fields__ if name not in _APART)


class NodeChoice(NamedTuple):
    """Why a job's node was chosen over the next best: the few facts that could not be worked out later."""

    decided_by: str = "only"
    runner_up: str | None = None
    policy: str | None = None
    group: str | None = None


@dataclass(slots=True)
class Placement:
    """The engine's decision to book a job on a node, with the versions that the decision rests on."""

    job: WaitingJob
    booking: Booking
    node_version: int
    choice: NodeChoice


@dataclass(frozen=True, slots=True)
class Preemption:
    """The engine's decision to stop the job on a booking and queue it again, to make room for the job `by`."""

    booking: Booking
    by: str


@dataclass(frozen=True, slots=True)
class Expiry:
    """The engine's decision on a job that gets no node: to end it, or to start it if it is a workflow."""

    job: WaitingJob
    state: JobState
    reason: EndReason | None
    message: str


@dataclass(slots=True)
class JobEnded:
    """The event of a job's ending. `reason` is the text of an EndReason, or empty for a plain success.

    `continued` means that a later job answers for the same `task_id`. `runtime` is that of its last attempt.
    `note` is what the job left for its owner.
    """

    id: str
    state: JobState
    reason: str = ""
    task: str = ANY_TASK
    runtime: float | None = None
    task_id: str | None = None
    continued: bool = False
    owner: str | None = None
    note: str | None = None


@dataclass(slots=True)
class BookingReleased:
    """The event of a booking being freed, with the `run` that its node measured."""

    id: str
    run: MeasuredRun | None = None


@dataclass(frozen=True, slots=True)
class Rebooking:
    """The event of a node resizing a running job's booking, which gives the node a new version."""

    booking: Booking
    node_version: int


@dataclass(slots=True)
class Succession:
    """The event of a node starting a successor, which takes the place of the booking `previous`."""

    previous: str
    booking: Booking
    run: MeasuredRun | None = None


@dataclass(frozen=True, slots=True)
class NodeRemoved:
    """The event of a node leaving the cluster."""

    name: str


@dataclass(frozen=True, slots=True)
class Notice:
    """An event that tells a controller that one of its records has changed. The engine reads only WARM_TOPIC."""

    topic: str
    id: str
    fields: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class RateClocks:
    """When each rate last gave out a token. A new leader reads these, so that a takeover gives out none too soon."""

    clocks: Mapping[str, float]


# Each event states how one record now is, so one that is replayed over a newer snapshot does no lasting harm.
Event = (
    WaitingJob
    | JobEnded
    | Booking
    | BookingReleased
    | Rebooking
    | Succession
    | Node
    | NodeRemoved
    | ClusterConfig
    | Notice
    | Preemption
    | RateClocks
    | StoredRuns
)
