"""The sizing of waiting jobs: which amounts are booked for a job besides those that it declares."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from allotment.model.interning import intern
from allotment.model.measured import StoredRuns
from allotment.model.quantities import Amounts
from allotment.model.records import Booking, WaitingJob
from allotment.model.spec import JobSpec
from allotment.policy.placement.cluster_usage import ClusterUsage
from allotment.policy.sizing.ceilings import Ceilings
from allotment.policy.sizing.task_usage import TaskUsage
from allotment.policy.sizing.usage_model import Run

# Past this many, the task that last ran longest ago is forgotten.
MAX_TASKS = 4096
MAX_CACHED_SIZES = 4096
# The shares of their learned amounts with which a gang's members are tried, until they could all run at once.
GANG_SHARES = (1, 0.875, 0.75, 0.625, 0.5, 0.375, 0.25, 0.125, 0)


@dataclass(slots=True)
class _Size:
    """What like jobs are booked. `spec` is the last one that was made with these needs, from `declared`."""

    needs: Amounts
    queue_key: str
    trial: tuple[str, ...]
    declared: JobSpec | None = None
    spec: JobSpec | None = None


class Sizer:
    """The keeper of what is known of each task, by subject, and the writer of sized specs.

    A sized job has the amounts to book in `spec.needs`, so no rule need know where they came from.
    """

    def __init__(self, cluster: ClusterUsage) -> None:
        self.tasks: OrderedDict[str, TaskUsage] = OrderedDict()
        self._cluster = cluster
        self._ceilings = Ceilings(cluster)
        self._sizes: dict[str | None, dict[tuple[object, ...], _Size]] = {}
        self._cached = 0

    @classmethod
    def of(cls, cluster: ClusterUsage, stored: Iterable[StoredRuns]) -> "Sizer":
        """For a client, which sizes jobs as the leader would."""
        sizer = cls(cluster)
        for runs in stored:
            sizer.restore(runs)
        for booking in cluster.bookings.values():
            sizer.note_shown(booking)
        return sizer

    def restore(self, stored: StoredRuns) -> None:
        self.usage_of(stored.subject)
        self.tasks[stored.subject] = TaskUsage(Run(*run) for run in stored.runs)
        self.forget_sizes(stored.subject)

    def usage_of(self, subject: str) -> TaskUsage:
        """Call `forget_sizes` after changing it."""
        if (usage := self.tasks.get(subject)) is None:
            usage = self.tasks[subject] = TaskUsage()
            if len(self.tasks) > MAX_TASKS:
                self.forget_sizes(self.tasks.popitem(last=False)[0])
        self.tasks.move_to_end(subject)
        return usage

    def note_shown(self, booking: Booking) -> None:
        if booking.shown and booking.shown.subject:
            self.usage_of(booking.shown.subject).shown[booking.id] = booking
            self.forget_sizes(booking.shown.subject)

    def forget_sizes(self, subject: str) -> None:
        self._cached -= len(self._sizes.pop(subject, ()))

    def forget_ceilings(self) -> None:
        """The nodes, the configuration or the replicas have changed."""
        self._ceilings, self._sizes, self._cached = Ceilings(self._cluster), {}, 0

    def estimate(self, job: WaitingJob) -> float | None:
        spec = job.spec
        if spec.estimate or spec.endless or not (usage := self.tasks.get(job.task or job.subject or "")):
            return spec.estimate
        return usage.model.seconds(spec.input_size)

    def expected_seconds(self, job: WaitingJob) -> float | None:
        """The likely run time, to order jobs by. Unlike `estimate` it does not err on the long side."""
        spec = job.spec
        usage = None if spec.estimate else self.tasks.get(job.subject or "")
        seconds = usage.model.typical_seconds(spec.input_size) if usage else spec.estimate
        return min((each for each in (seconds, spec.timeout) if each is not None), default=None)

    def wanted(self, job: WaitingJob) -> dict[str, int]:
        """The amounts that the job would get beyond its declaration, were every node large enough."""
        declared, wanted = job.declared or job.spec, {}
        if usage := self.tasks.get(job.subject or ""):
            for name in declared.learned:
                size = declared.input_size
                wanted[name] = max(usage.learned(name, size), usage.shown_amount(name, size))
        if job.least_memory > max(wanted.get("memory", 0), declared.needs.get("memory", 0)):
            wanted["memory"] = job.least_memory
        if declared.memory_limit and "memory" in wanted:
            wanted["memory"] = min(wanted["memory"], declared.memory_limit)
        return {name: amount for name, amount in wanted.items() if amount}

    def size(self, job: WaitingJob) -> bool:
        """Bring the job's amounts up to date, in place, and say whether they changed."""
        declared = job.declared or job.spec
        # A replica's node is chosen by its service, for the needs that it declares.
        if not (declared.learned or job.least_memory) or declared.endless:
            return False
        key = declared.queue_key, declared.input_size, declared.memory_limit, job.least_memory
        if (size := self._sizes.get(job.subject, _NO_SIZES).get(key)) is None:
            size = self._size_of(job, 1)
            if self._cached >= MAX_CACHED_SIZES:
                self._sizes, self._cached = {}, 0
            self._sizes.setdefault(job.subject, {})[key] = size
            self._cached += 1
        return _give(job, size)

    def size_gang(self, members: Sequence[WaitingJob], could_start: Callable[[Sequence[WaitingJob]], bool]) -> bool:
        """The same for a gang, whose members get less than they would alone if that is what lets them all start."""
        before = [job.spec.queue_key for job in members]
        for job in members:
            self.size(job)
        if any(job.declared for job in members) and not could_start(members):
            for share in (*GANG_SHARES[1:], 1):
                for job in members:
                    _give(job, self._size_of(job, share))
                if could_start(members):
                    break
        return before != [job.spec.queue_key for job in members]

    def _size_of(self, job: WaitingJob, share: float) -> _Size:
        declared, usage = job.declared or job.spec, self.tasks.get(job.subject or "")
        trial = () if usage and usage.is_measured else declared.learned
        wanted = self.wanted(job)
        capped = self._ceilings.cap(job.task, declared, wanted) if wanted else {}
        more = {name: n for name, amount in capped.items() if (n := int(amount * share)) > declared.needs.get(name, 0)}
        if not more:
            return _Size(declared.needs, declared.queue_key, trial)
        queue_key = intern(f"{declared.queue_key}+{more.get('cpu', 0)}+{more.get('memory', 0)}")
        return _Size(dict(sorted({**declared.needs, **more}.items())), queue_key, trial)


_NO_SIZES: dict[tuple[object, ...], _Size] = {}


def _give(job: WaitingJob, size: _Size) -> bool:
    job.trial = size.trial
    if job.spec.queue_key == size.queue_key:
        return False
    declared = job.declared or job.spec
    if declared.queue_key == size.queue_key:
        job.spec, job.declared = declared, None
        return True
    if size.spec is None or size.declared is not declared:
        size.declared, size.spec = declared, replace(declared, needs=size.needs, queue_key=size.queue_key)
    job.spec, job.declared = size.spec, declared
    return True
