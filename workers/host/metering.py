"""Meters of the memory and cpu time that one job takes.

A job's memory is what a fresh process would need for it: what it adds, and the `cache` that its task had left there.
"""

import math
import mmap
import os
import resource
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from allotment.store.jobs.attempts import Usage
from allotment.workers.host.process_memory import MIB, NOISE, TreeSize

# A process's anonymous memory and its cpu time so far.
Footprint = tuple[int, float]
# What was measured as one job ended also serves as the start of a job that follows this soon.
FRESH_FOR = 0.05
# Finding a job's processes reads /proc for each new one on the machine, which a stream of short jobs need not pay for.
LEAST_SAMPLED_AGE = 0.05
# More mapped files than this are a job's data, and not only its programs.
MOST_PROGRAM_FILES = 64 * MIB
# In this much cpu time, a process cannot take enough memory to matter.
NEGLIGIBLE_WORK = 0.0005
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


class TreeMeter:
    """A meter that samples from the node, so it also covers a job that is killed. It misses brief peaks."""

    def __init__(self, before: TreeSize, cache: int) -> None:
        self.cache = cache
        self.growth = 0
        self.usage = Usage(cache, 0.0)
        self._before = before
        self._mapped_files = 0

    @property
    def memory(self) -> int:
        return self.growth + self.cache

    def sample(self, size: TreeSize) -> None:
        before = self._before
        self.growth = max(size.total - before.total, 0)
        self._mapped_files = max(self._mapped_files, size.mapped_files - before.mapped_files)
        peak = max(self.growth, size.largest_peak if size.largest_peak > before.largest_peak else 0)
        self._include(peak + self.cache, size.cpu_seconds - before.cpu_seconds)

    def finish(self, own: Usage, kept: int) -> None:
        """Take in what the process measured itself, and how much more it holds than before the job."""
        # The kernel's high-water marks count mapped files too.
        files = self._mapped_files if self._mapped_files > MOST_PROGRAM_FILES else 0
        self._include(max(own.peak_memory - files, kept + self.cache), own.cpu_seconds)
        # What every job leaves behind is a leak, so as much of the cache was one too.
        self.usage.peak_memory -= min(max(kept, 0), self.cache)

    def _include(self, memory: int, cpu_seconds: float) -> None:
        self.usage = Usage(max(self.usage.peak_memory, memory), round(max(self.usage.cpu_seconds, cpu_seconds), 3))


class OwnMeter:
    """A meter inside the pool process, which reads the kernel's high-water marks and so misses no peak.

    `kept` is how much more the process holds than before the job.
    """

    def __init__(self) -> None:
        self._subprocesses = _SubprocessPeaks()
        self._faults, self._sized_at = 0, -math.inf
        self._measure()
        self.start(0)

    def start(self, cache: int) -> None:
        if time.monotonic() - self._measured_at > FRESH_FOR:
            self._measure()
        if self.peak > self._rss + NOISE:
            with suppress(OSError):
                Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
                self._measure()
        self._subprocesses.reset()
        self._cache, self.kept = cache, 0
        self._before = self._rss, self._memory, self.peak, self._cpu, self._children

    def read(self) -> Usage:
        rss, memory, peak, cpu, children = self._before
        self._measure()
        self.kept = self._memory - memory
        # What has grown besides anonymous memory is files, or shared memory, which the node measures.
        self._mapped = self._rss - rss - self.kept
        growth = max(self.peak - rss - max(self._mapped, 0) if self.peak > peak else 0, self.kept, 0)
        if self._children.ru_maxrss > children.ru_maxrss:
            self._subprocesses.note(self._children)
        if self._subprocesses.highest:
            growth = max(growth, max(self.kept, 0) + self._subprocesses.largest(self.peak, self._memory))
        return Usage(growth + self._cache, round(self._cpu - cpu, 3))

    @property
    def is_current(self) -> bool:
        """Whether the process has done next to nothing since it was last measured."""
        return time.process_time() < self._own_cpu + NEGLIGIBLE_WORK

    def footprint(self) -> Footprint | None:
        """As of `read`. None if the job may have left subprocesses or shared memory, which only the node can tell."""
        is_whole = abs(self._mapped) < NOISE and self._children == self._before[-1] and not _has_children()
        return (self._memory, self._cpu) if is_whole else None

    def _measure(self) -> None:
        own, children = resource.getrusage(resource.RUSAGE_SELF), resource.getrusage(resource.RUSAGE_CHILDREN)
        self._measured_at, faults = time.monotonic(), own.ru_minflt + own.ru_majflt
        # Reading /proc is a tenth of a no-op job, and a process grows only by page faults.
        if faults != self._faults or self._measured_at - self._sized_at > FRESH_FOR:
            self._faults, self._sized_at = faults, self._measured_at
            # A job that left no descriptor to read with must still be reported.
            with suppress(OSError):
                self._rss, self._memory = self._resident_and_anonymous()
        self.peak, self._children = own.ru_maxrss * _MAXRSS_UNIT, children
        self._own_cpu = time.process_time()
        self._cpu = self._own_cpu + children.ru_utime + children.ru_stime

    def _resident_and_anonymous(self) -> tuple[int, int]:
        """On Linux this is what psutil reads, without its file object. A job may be waiting for it to start."""
        if sys.platform == "linux":
            descriptor = os.open("/proc/self/statm", os.O_RDONLY)
            try:
                resident, shared = map(int, os.read(descriptor, 256).split()[1:3])
            finally:
                os.close(descriptor)
            return resident * mmap.PAGESIZE, (resident - shared) * mmap.PAGESIZE
        info = psutil.Process().memory_info()
        return info.rss, int(info.rss - getattr(info, "shared", 0))


class _SubprocessPeaks:
    """The highest peak of the subprocesses that a job has waited for.

    The kernel's figure for all of them cannot be reset, and that of each goes only to whoever waits for it. So this
    takes the place of `os.waitpid`, which subprocess, multiprocessing and asyncio call.
    """

    def __init__(self) -> None:
        self.reset()
        os.register_at_fork(after_in_parent=lambda: setattr(self, "_has_forked", True))
        # A library that has replaced it already, such as gevent, depends on its own.
        if os.waitpid.__module__ == "posix":
            os.waitpid = self._waitpid

    def reset(self) -> None:
        self.highest, self._has_forked = 0, False

    def note(self, usage: resource.struct_rusage) -> None:
        self.highest = max(self.highest, usage.ru_maxrss * _MAXRSS_UNIT)

    def largest(self, own_peak: int, own_memory: int) -> int:
        """Each begins at its parent's size. A fork adds to that, and a program shows only if it grows past it."""
        if self._has_forked:
            return max(self.highest - own_peak, 0) if self.highest > own_memory else 0
        return self.highest if self.highest > own_peak + NOISE else 0

    def _waitpid(self, pid: int, options: int, /) -> tuple[int, int]:
        found, status, usage = os.wait4(pid, options)
        if found:
            self.note(usage)
        return found, status


def own_peak() -> int:
    """The most that this process has had resident."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _MAXRSS_UNIT


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except (AttributeError, ChildProcessError):  # Before Python 3.13, macOS has no waitid.
        return False
    return True
