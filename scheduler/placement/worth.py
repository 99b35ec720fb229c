"""What a node's free room is worth to one summary of the job mix, and what a job would take off that.

Room is worth the number of jobs of each kind that it could hold, weighted by the kind's share of the mix, its size,
and how scarce room for it is across the cluster. Matrices here have a row for each kind and a column for each node.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from allotment.model.quantities import MILLI, Amounts
from allotment.scheduler.placement.candidates import CandidateCache
from allotment.scheduler.placement.ledger import EMPTY_DEVICES, EMPTY_GAP, Column, Ledger, Rows, Scores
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
        kinds = [*shapes, *averages]
        self._shapes, self._first_gap = len(shapes), len(ledger.free)
        self._per_unit = {
            at: np.array([[1 / kind.needs[resource] if resource in kind.needs else np.inf] for kind in kinds])
            for at, resource in enumerate(ledger.free)
            if any(resource in kind.needs for kind in kinds)
        }
        gpus, self._gpu_of_shape = np.unique([kind.needs.get("gpu", 0) for kind in shapes], return_inverse=True)
        self._wants_gpus = bool(gpus.any())
        self._per_gap = np.array([1 / gpu if 0 < gpu < MILLI else 0 for gpu in gpus])[:, None, None]
        self._per_device = np.array([MILLI / gpu if gpu >= MILLI else 0 if gpu else np.inf for gpu in gpus])[:, None]

        allowed = np.array([candidates.get(kind.task, kind.rules).allowed for kind in kinds], np.bool_)
        allowed = allowed.reshape(len(kinds), len(ledger.by_row)) & ledger.real
        self._audience = np.array([hash(column.tobytes()) for column in allowed.T], dtype=np.int64)
        copies = self._copies(ledger.state)
        sizes = np.array([size_of(kind.needs, ledger.largest) for kind in kinds])
        shares = np.array([kind.share for kind in shapes] + [kind.share * AVERAGES_WEIGHT for kind in averages])
        supply = 1 + sizes * (copies * (allowed & ledger.open)).sum(axis=1)
        scarcity = (supply.max(initial=1) / supply) ** SCARCITY_POWER
        self._weights = allowed * (shares * sizes * scarcity / (PRECISION * shares @ sizes))[:, None]
        self._is_one_audience = len(set(self._audience.tolist())) == 1
        self._worth = (copies * self._weights).sum(axis=0)
        self._valued_at = ledger.fingerprint.copy()

    def losses(self, needs: Amounts, rows: Rows) -> tuple[Scores, Column]:
        """Return the least that each node would lose, and the room on the GPU device that a fraction should take.

        The nodes must have room for the job.
        """
        ledger = self._ledger
        alike: Rows | slice = slice(None)
        if len(rows) >= MANY_NODES:
            states = ledger.fingerprint[rows] ^ self._audience[rows]
            _, firsts, alike = np.unique(states, return_index=True, return_inverse=True)
            rows = rows[firsts]
        amounts = np.array([[needs.get(resource, 0)] for resource in ledger.free], np.int64).reshape(-1, 1)
        losses, gaps = self.paired_losses(amounts, np.full(len(rows), needs.get("gpu", 0)), rows)
        return losses[alike], gaps[alike]

    def paired_losses(self, needs: Column, gpus: Column, rows: Rows) -> tuple[Scores, Column]:
        """The same with a job for each node, whose `needs` have a row for each resource. All or none are fractions."""
        after = self._ledger.state.take(rows, axis=1)
        after[: self._first_gap] -= needs
        if not (len(rows) and 0 < gpus[0] < MILLI):
            after[EMPTY_DEVICES] -= gpus // MILLI
            return self._loss(rows, after), after[EMPTY_GAP]
        # A trial for each distinct gap that holds the fraction, that of an empty device included.
        gaps = after[self._first_gap : EMPTY_DEVICES]
        usable = gaps >= gpus
        usable[1:] &= gaps[1:] != gaps[:-1]
        device, node = usable.nonzero()
        trials = after.take(node, axis=1)
        # A device that stops being empty becomes one more gap, and there is always room for that in the first.
        opened = device == len(gaps) - 1
        trials[self._first_gap + device * ~opened, np.arange(len(node))] = gaps[device, node] - gpus[node]
        trials[EMPTY_DEVICES] -= opened
        losses = np.full(gaps.shape, np.inf)
        losses[device, node] = self._loss(rows[node], trials)
        # The first of equals is the fullest device.
        best = losses.argmin(axis=0), np.arange(len(rows))
        return losses[best], gaps[best]

    def _loss(self, rows: Rows, after: Column) -> Scores:
        """Nodes that have changed are valued again in the same pass, since a pass costs more than a node in it."""
        ledger = self._ledger
        (changed,) = (self._valued_at != ledger.fingerprint).nonzero()
        copies = self._copies(np.concatenate((after, ledger.state.take(changed, axis=1)), axis=1))
        if self._is_one_audience:
            worth = np.einsum("kn,k->n", copies, self._weights[:, 0])
        else:
            worth = np.einsum("kn,kn->n", copies, self._weights.take(np.concatenate((rows, changed)), axis=1))
        self._worth[changed], self._valued_at[changed] = worth[len(rows) :], ledger.fingerprint[changed]
        losses: Scores = np.floor(self._worth[rows] - worth[: len(rows)] + OFF_ROUND_NUMBERS)
        return losses

    def _copies(self, state: Column) -> Scores:
        """Count the jobs of each kind that nodes in these states could hold."""
        # Half a unit keeps an exact fit from being rounded down, and 0 from meeting infinity.
        room = np.maximum(state + 0.5, 0.5)
        by_resource = (per_unit * room[at] for at, per_unit in self._per_unit.items())
        copies: Scores = next(by_resource, room[:0])
        for limit in by_resource:
            np.minimum(copies, limit, out=copies)
        shapes = copies[: self._shapes]
        if self._wants_gpus:
            slices = np.floor(self._per_gap * room[self._first_gap : EMPTY_DEVICES])
            slices[:, -1] *= state[EMPTY_DEVICES]
            on_devices = slices.sum(axis=1) + np.floor(self._per_device * room[EMPTY_DEVICES])
            np.minimum(shapes, on_devices.take(self._gpu_of_shape, axis=0), out=shapes)
        shapes *= shapes >= 1
        return copies


def _merged(kinds: Sequence[Kind], candidates: CandidateCache, by_amount: bool) -> list[Kind]:
    """Kinds that differ in task or rules but may use the same nodes are one kind here."""
    alike: defaultdict[Hashable, list[Kind]] = defaultdict(list)
    for kind in kinds:
        nodes = candidates.get(kind.task, kind.rules).allowed.tobytes()
        alike[nodes, tuple(kind.needs.items() if by_amount else kind.needs)].append(kind)
    if by_amount:
        return [same[0]._replace(share=sum(kind.share for kind in same)) for same in alike.values()]
    return [average(same) for same in alike.values()]
