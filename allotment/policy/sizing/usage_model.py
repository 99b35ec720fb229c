"""The model of what one task uses, which is fitted to its measured runs."""

import math
from collections import defaultdict, deque
from typing import NamedTuple

from allotment.model.quantities import MAX_SECONDS
from allotment.policy.sizing.cpu_usage import CpuUsage
from allotment.policy.sizing.envelope import FIRST_MARGIN, RECENT_RUNS
from allotment.policy.sizing.forecast import LASTING, Forecast

MAX_RUNS = 500
LEAST_MEMORY = 8 * 1024**2
MIN_TIMED_RUNS, TIMED_RUNS = 3, 20
# Run times below this are not told apart by size.
LEAST_SECONDS = 1 / 16


class Run(NamedTuple):
    """One measured attempt. `memory` is its peak in bytes, and `cpu` its mean in thousandths of a core.

    If it was not `complete`, as after a kill, its memory and seconds are only lower bounds.
    """

    input_size: float | None
    memory: int
    cpu: int
    seconds: float
    complete: bool = True


class UsageModel:
    """A predictor of a task's needs and run time. Its last MAX_RUNS runs are all that must be stored to rebuild it.

    Each prediction is None until there are runs enough to make it.
    """

    def __init__(self) -> None:
        self.runs: deque[Run] = deque(maxlen=MAX_RUNS)
        self._completed = 0
        self._memory = Forecast(RECENT_RUNS, LEAST_MEMORY)
        self._memory_by_size = Forecast(MAX_RUNS, LEAST_MEMORY)
        # Runs that were cut short, each with the number of runs that were complete by then.
        self._cut_short: deque[tuple[int, Run]] = deque(maxlen=LASTING)
        self._seconds: deque[float] = deque(maxlen=TIMED_RUNS)
        self._longest: float | None = None
        self._seconds_by_size = Forecast(MAX_RUNS, LEAST_SECONDS)
        # By class of size, and under None for all sizes.
        self._cpu: defaultdict[int | None, CpuUsage] = defaultdict(CpuUsage)

    def add(self, run: Run) -> None:
        self.runs.append(run)
        if not run.complete:
            self._cut_short.append((self._completed, run))
            return
        self._completed += 1
        if self._cut_short and self._cut_short[0][0] + LASTING <= self._completed:
            self._cut_short = deque((cut for cut in self._cut_short if cut[0] + LASTING > self._completed), LASTING)
        self._memory.add(0, run.memory)
        self._seconds.append(run.seconds)
        if len(self._seconds) >= MIN_TIMED_RUNS:
            self._longest = max(self._seconds) or 0.001
        self._cpu[None].add(run.cpu, run.seconds)
        if run.input_size is not None:
            self._cpu[_size_class(run.input_size)].add(run.cpu, run.seconds)
            self._memory_by_size.add(run.input_size, run.memory)
            self._seconds_by_size.add(run.input_size, run.seconds)

    def memory(self, input_size: float | None) -> int | None:
        if input_size is not None and self._memory_by_size.samples:
            amount = int(self._memory_by_size.at(input_size))
        else:
            amount = int(self._memory.at(0)) if self._completed else 0
        if self._cut_short and (bound := self._lower_bound(input_size)) >= amount:
            amount = max(math.ceil(bound * (1 + FIRST_MARGIN) / 1024**2) * 1024**2, LEAST_MEMORY)
        return amount or None

    def cpu(self, input_size: float | None) -> int | None:
        usage = self._cpu.get(_size_class(input_size)) or self._cpu.get(None)
        return usage.amount() if usage else None

    def cpu_used(self) -> float | None:
        """The measurement behind `cpu` for all sizes, or None if the runs were too short to tell."""
        return self._cpu[None].used() if self._completed else None

    def seconds(self, input_size: float | None) -> float | None:
        """It errs on the long side, since a backfill that overruns delays the job that it went ahead of."""
        if input_size is not None and len(self._seconds_by_size.samples) >= MIN_TIMED_RUNS:
            return min(self._seconds_by_size.at(input_size), MAX_SECONDS)
        return self._longest

    def typical_seconds(self, input_size: float | None) -> float | None:
        """The mean of the last two runs, or the prediction for this size if there is one."""
        if input_size is not None and len(self._seconds_by_size.samples) >= MIN_TIMED_RUNS:
            return min(self._seconds_by_size.at(input_size), MAX_SECONDS)
        return (self._seconds[-1] + self._seconds[-min(len(self._seconds), 2)]) / 2 if self._seconds else None

    def _lower_bound(self, input_size: float | None) -> int:
        """The most that a recent run had reached when it was cut short. A larger input says nothing of a smaller."""
        size = math.inf if input_size is None or not self._completed else input_size
        return max((run.memory for _, run in self._cut_short if (run.input_size or 0) <= size), default=0)


def _size_class(input_size: float | None) -> int | None:
    """Sizes are alike within a factor of four."""
    return None if input_size is None else min(math.frexp(input_size + 1)[1], 64) // 2
