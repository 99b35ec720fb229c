"""What a node's free room is worth to one summary of the job mix, and what a job would take off that.

Room is worth the number of jobs of each kind that it could hold, weighted by the kind's share of the mix, its size,
and how scarce room for it is across the cluster. Matrices here have a row for each kind and a column for each node.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from allotment.model.quantities import MILLI, Amounts
from allotment.scheduler.placement.candidates import CandidateCache
from allotment.scheduler.placement.ledger import Column, Ledger, Rows, Scores
from allotment.scheduler.placement.mix import Kind, Mix, average, size_of

# Real shapes say which gaps are useless. Average jobs, counted in fractions, say whether resources are left in the
# proportions that jobs use together, which no single shape can.
AVERAGES_WEIGHT = 3.0
SCARCITY_POWER = 2
# Losses that differ by less than this part of a typical job are a tie.
PRECISION = 0.001
# Losses are often whole or halves, and rounding must not split those by their float noise.
OFF_ROUND_NUMBERS = 0.4142
# Below this many nodes, scoring them all is quicker than finding those that are alike.
MANY_NODES = 64


class Worth:
    """It is built for the ledger's present nodes, and follows their bookings."""

    def __init__(self, ledger: Ledger, mix: Mix, candidates: CandidateCache) -> None:
        self._ledger = ledger
        shapes, averages = mix.summary(ledger.largest)
        shapes, averages = _merged(shapes, candidates, by_amount=True), _merged(averages, candidates, by_amount=False)
        kinds, nodes = [*shapes, *averages], len(ledger.by_row)
        self._shapes = len(shapes)
        self._resources = sorted({resource for kind in kinds for resource in kind.needs})
        self._per_unit = [
            np.array([[1 / kind.needs[resource] if resource in kind.needs else np.inf] for kind in kinds])
            for resource in self._resources
        ]
        gpus, self._gpu_of_shape = np.unique([kind.needs.get("gpu", 0) for kind in shapes], return_inverse=True)
        self._per_gap = np.array([1 / gpu if 0 < gpu < MILLI else 0 for gpu in gpus])[:, None]
        self._per_device = np.array([MILLI / gpu if gpu >= MILLI else 0 if gpu else np.inf for gpu in gpus])[:, None]

        allowed = np.array([candidates.get(kind.task, kind.rules).allowed for kind in kinds], np.bool_)
        allowed = allowed.reshape(len(kinds), nodes) & ledger.real
        self._audience = np.array([hash(column.tobytes()) for column in allowed.T], dtype=np.int64)
        everyone = np.arange(nodes)
        self._slices = self._count_slices(everyone)
        copies = self._copies(self._free(everyone), ledger.empty_devices, self._slices)
        sizes = np.array([size_of(kind.needs, ledger.largest) for kind in kinds])
        shares = np.array([kind.share for kind in shapes] + [kind.share * AVERAGES_WEIGHT for kind in averages])
        supply = 1 + sizes * (copies * (allowed & ledger.open)).sum(axis=1)
        scarcity = (supply.max(initial=1) / supply) ** SCARCITY_POWER
        self._weights = allowed * (shares * sizes * scarcity / (PRECISION * shares @ sizes))[:, None]
        self._worth = (copies * self._weights).sum(axis=0)
        self._surveyed = ledger.fingerprint.copy()

    def losses(self, needs: Amounts, rows: Rows) -> tuple[Scores, Column]:
        """Return the least that each node would lose, and the room on the GPU device that a fraction should take.

        The nodes must have room for the job.
        """
        self._survey()
        if len(rows) < MANY_NODES:
            return self._losses(needs, rows)
        states = self._ledger.fingerprint[rows] ^ self._audience[rows]
        _, firsts, alike = np.unique(states, return_index=True, return_inverse=True)
        losses, gaps = self._losses(needs, rows[firsts])
        return losses[alike], gaps[alike]

    def _losses(self, needs: Amounts, rows: Rows) -> tuple[Scores, Column]:
        ledger, gpu = self._ledger, needs.get("gpu", 0)
        empty, size = ledger.empty_devices[rows], ledger.device_size[rows]
        if not 0 < gpu < MILLI:
            slices = self._slices[:, rows]
            if taken := gpu // MILLI:
                slices -= taken * self._slices_of(size)
            return self._loss(needs, rows, empty - taken, slices), size
        # A trial for each distinct gap that holds the fraction, and one for an empty device.
        gaps = np.column_stack((ledger.gaps[rows], size * (empty > 0)))
        usable = gaps >= gpu
        usable[:, 1:] &= gaps[:, 1:] != gaps[:, :-1]
        node, device = np.nonzero(usable)
        gap, tried = gaps[node, device], rows[node]
        slices = self._slices[:, tried] - self._slices_of(gap) + self._slices_of(gap - gpu)
        losses = np.full(gaps.shape, np.inf)
        losses[node, device] = self._loss(needs, tried, empty[node] - (gap == size[node]), slices)
        # The first of equals is the fullest device.
        best = np.arange(len(rows)), losses.argmin(axis=1)
        return losses[best], gaps[best]

    def _loss(self, needs: Amounts, rows: Rows, empty: Column, slices: Scores) -> Scores:
        free = [left - needs.get(name, 0) for name, left in zip(self._resources, self._free(rows), strict=True)]
        after = np.einsum("kn,kn->n", self._copies(free, empty, slices), self._weights[:, rows])
        losses: Scores = np.floor(self._worth[rows] - after + OFF_ROUND_NUMBERS)
        return losses

    def _survey(self) -> None:
        ledger = self._ledger
        if len(rows := np.flatnonzero(self._surveyed != ledger.fingerprint)):
            slices = self._slices[:, rows] = self._count_slices(rows)
            copies = self._copies(self._free(rows), ledger.empty_devices[rows], slices)
            self._worth[rows] = np.einsum("kn,kn->n", copies, self._weights[:, rows])
            self._surveyed[rows] = ledger.fingerprint[rows]

    def _free(self, rows: Rows) -> list[Column]:
        return [np.maximum(self._ledger.free[resource][rows], 0) for resource in self._resources]

    def _copies(self, free: Sequence[Column], empty: Column, slices: Scores) -> Scores:
        """Count the jobs of each kind that each node could hold."""
        # Half a unit keeps an exact fit from being rounded down, and 0 from meeting infinity.
        copies = np.full((len(self._per_unit[0]) if free else 0, len(empty)), np.inf)
        for per_unit, left in zip(self._per_unit, free, strict=True):
            np.minimum(copies, per_unit * (left + 0.5), out=copies)
        shapes, on_devices = copies[: self._shapes], slices + np.floor(self._per_device * (empty + 0.5))
        np.minimum(shapes, on_devices[self._gpu_of_shape], out=shapes)
        shapes *= shapes >= 1
        return copies

    def _count_slices(self, rows: Rows) -> Scores:
        """Count the fractions of each size that each node's devices could hold."""
        ledger = self._ledger
        in_gaps = np.floor(self._per_gap[:, :, None] * (ledger.gaps[rows] + 0.5)).sum(axis=2)
        slices: Scores = in_gaps + ledger.empty_devices[rows] * self._slices_of(ledger.device_size[rows])
        return slices

    def _slices_of(self, gaps: Column) -> Scores:
        slices: Scores = np.floor(self._per_gap * (gaps + 0.5))
        return slices


def _merged(kinds: Sequence[Kind], candidates: CandidateCache, by_amount: bool) -> list[Kind]:
    """Kinds that differ in task or rules but may use the same nodes are one kind here."""
    alike: defaultdict[Hashable, list[Kind]] = defaultdict(list)
    for kind in kinds:
        nodes = candidates.get(kind.task, kind.rules).allowed.tobytes()
        alike[nodes, tuple(kind.needs.items() if by_amount else kind.needs)].append(kind)
    if by_amount:
        return [same[0]._replace(share=sum(kind.share for kind in same)) for same in alike.values()]
    return [average(same) for same in alike.values()]
