"""The read-only objects that say where the cluster's capacity goes: by node, by task, by tenant and in all."""

from datetime import datetime

from allotment.model.pauses import Pause
from allotment.model.records import JobState, NodeState
from allotment.model.views import NodeInfo, PlainAmounts, View


class BookingInfo(View):
    """The room that one job holds on a node. `gpus` are device numbers, and `used` is its last measure, if any."""

    job: str
    task: str | None
    name: str | None
    tenant: str
    state: JobState
    needs: PlainAmounts
    gpus: tuple[int, ...]
    used: PlainAmounts
    placed_at: datetime


class ReservedRoom(View):
    """Room that is kept on a node for a waiting job, with its start if timeouts and estimates give one."""

    job: str
    task: str | None
    needs: PlainAmounts
    expected_start: datetime | None


class NodeDetails(NodeInfo):
    """A node with the jobs that hold its room, the oldest first, and those that room is reserved for."""

    bookings: list[BookingInfo]
    reserved: list[ReservedRoom]


class ClusterLoad(View):
    """The whole cluster's load at one moment. The rates are of the last few seconds, in jobs a second."""

    at: datetime
    capacity: PlainAmounts
    booked: PlainAmounts
    used: PlainAmounts
    jobs: dict[JobState, int]
    nodes: dict[NodeState, int]
    ended_per_second: float
    failed_per_second: float


class RunTimes(View):
    """How long a task's recent successes took, in seconds."""

    median: float
    p95: float
    max: float


class TaskInfo(View):
    """One task, or as "command:PROGRAM" one program.

    `jobs` and `failures` count those that ended in the last day. The rest is from its recent `runs`: `used` is their
    mean cpu and peak memory, `learned` is what the model makes of them, and `advised` what to declare.
    """

    name: str
    jobs: int
    failures: int
    failure_rate: float | None
    runs: int
    seconds: RunTimes | None
    declared: PlainAmounts
    learned: PlainAmounts
    used: PlainAmounts
    advised: dict[str, int | float | str] | None
    verdict: str
    pauses: list[Pause]


class TenantInfo(View):
    """One tenant at one moment.

    `share` is the largest fraction of any of the cluster's resources that it has booked. `fair_share` is its weight
    as a fraction of those of the tenants that have work. `waiting` is None without a dispatcher, which counts them.
    """

    name: str
    weight: float
    quota: PlainAmounts
    booked: PlainAmounts
    share: float
    fair_share: float
    running: int
    waiting: int | None
    pauses: list[Pause]
