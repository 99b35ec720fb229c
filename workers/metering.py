"""Measure what one job adds to its process tree."""

import os
import resource
import sys
from collections.abc import Sequence
from contextlib import suppress

import psutil

from allotment.store.membership import Usage


def _own_memory(process: psutil.Process) -> int:
    """Anonymous memory. Unlike USS it does not grow when a forked child merely touches what it inherited."""
    info = process.memory_info()
    return int(info.rss - getattr(info, "shared", 0))


def _subprocess_memory(process: psutil.Process) -> int:
    # Between vfork and exec it shows its parent's memory as its own.
    if (parent := process.parent()) and parent.memory_info() == process.memory_info():
        return 0
    try:
        return min(process.memory_full_info().uss, _own_memory(process))
    except psutil.AccessDenied:
        return _own_memory(process)


def peak_rss() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class TreeMeter:
    """Samples from outside, so it also knows about a job that is killed. It misses what happens between samples."""

    def __init__(self, root: int, members: Sequence[psutil.Process]) -> None:
        self._root = root
        self._seen = set(members)
        self._memory_before, self._cpu_before = self._totals(members)
        self.usage = Usage(0, 0.0)
        self.memory = 0

    def sample(self, members: Sequence[psutil.Process]) -> None:
        # One that is new may be between vfork and exec, while its parent's other threads change what they share.
        known, self._seen = [process for process in members if process in self._seen], set(members)
        memory, cpu = self._totals(known)
        self.memory = max(memory - self._memory_before, 0)
        self.include(Usage(self.memory, cpu - self._cpu_before))

    def include(self, usage: Usage) -> None:
        cpu_seconds = round(max(self.usage.cpu_seconds, usage.cpu_seconds), 3)
        self.usage = Usage(max(self.usage.peak_memory, usage.peak_memory), cpu_seconds)

    def _totals(self, members: Sequence[psutil.Process]) -> tuple[int, float]:
        memory, cpu = 0, 0.0
        for process in members:
            with suppress(psutil.Error):
                memory += _own_memory(process) if process.pid == self._root else _subprocess_memory(process)
                cpu += sum(process.cpu_times()[:4])
        return memory, cpu


class OwnMeter:
    """Measures from inside the child, so it also knows about a job that is over before the first sample."""

    def __init__(self) -> None:
        self._rss = psutil.Process().memory_info().rss
        self._peak = peak_rss()
        self._cpu = sum(os.times()[:4])

    def read(self) -> Usage:
        peak = peak_rss()
        return Usage(peak - self._rss if peak > self._peak else 0, sum(os.times()[:4]) - self._cpu)
