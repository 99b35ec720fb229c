"""Cache of the policy `fit`'s rank of every node for each common shape of job, for a burst on a large cluster.

A choice is then one `argmin`. A node that changes sits out until enough have changed to be ranked again as one batch,
so a job can miss its best node, but is never refused while one has room.

Only a node with room for some shape has a column, and in a full cluster most have none. The first column stays empty.
"""

from dataclasses import dataclass

import numpy as np

from allotment.model.quantities import GPU_MEMORY, MILLI, Amounts
from allotment.model.records import NodeChoice
from allotment.policy.placement.fits import Fit
from allotment.scheduler.cluster.columns import Column, Mask, Rows, true_cells
from allotment.scheduler.cluster.ledger import Ledger
from allotment.scheduler.fastpath.loss_cache import LossCache
from allotment.scheduler.placement.fit.free_value import FreeValue

MAX_SHAPES = 256
MAX_RANKS = 2_000_000
# One node in this many may be sitting out.
NODES_PER_ABSENCE = 32
NO_ROOM = 2**63 - 1
# A rank's bits are, from the top, the loss as a float32, the node's fullness, and its turn.
FULLNESS_BITS, TURN_BITS = 14, 18
MAX_TURNS = 1 << (TURN_BITS - 1)
# The columns in use grow by this many at a time.
WIDTH_STEP = 64
VACANT = -1


@dataclass(frozen=True, slots=True)
class CachedShape:
    """A shape's row in the cache. `gaps` has, by node, the room on the device that a fraction of a GPU takes."""

    at: int
    gaps: Column | None
    needs: Amounts
    choice: NodeChoice


class ScoreCache:
    """Ranks by shape and node. It lasts as long as the nodes and `value`, which is None for a uniform mix."""

    def __init__(self, ledger: Ledger, value: FreeValue | None) -> None:
        self.value = value
        # By task and queue key.
        self.shapes_by_key: dict[tuple[str, str], CachedShape | None] = {}
        self._ledger = ledger
        ledger.take_unranked()
        nodes = len(ledger.by_row)
        most = max(min(MAX_SHAPES, MAX_RANKS // nodes), 1)
        self._ranks = np.empty((most, nodes + 1), np.int64)
        # The part of `_ranks` that is in use, cut both ways.
        self._by_shape: list[Column] = []
        self._by_column = self._ranks[:0].T
        self._width = 1
        self._column_of: Rows = np.zeros(nodes, np.intp)
        self._row_of: Rows = np.full(nodes + 1, VACANT, np.intp)
        self._gaps = np.empty((most, nodes), np.int64)
        self._allowed = np.empty((most, nodes), np.bool_)
        self._needs = np.zeros((len(ledger.free), most), np.int64)
        self._gpus = np.zeros(most, np.int64)
        self._known = value and LossCache(value, nodes, self._needs, self._gpus)
        self._batch_size = nodes // NODES_PER_ABSENCE
        self._placed_before = ledger.placements
        self._first_turns = ledger.last_placed.argsort(kind="stable").argsort()
        self._tie_breaks = self._tie_breaks_of(np.arange(nodes))

    @property
    def is_near_overflow(self) -> bool:
        """Say whether the turns are near to overflowing their bits."""
        return self._ledger.placements - self._placed_before >= MAX_TURNS

    @property
    def placements_left(self) -> int:
        """How many more nodes may sit out."""
        return max(self._batch_size - len(self._ledger.changed) - len(self._ledger.unranked), 0)

    def add(self, needs: Amounts, allowed: Mask, choice: NodeChoice) -> CachedShape | None:
        ledger, at = self._ledger, len(self._by_shape)
        if at == len(self._ranks) or not needs or not needs.keys() <= ledger.free.keys():
            return None
        # The columns do not say which device has how much memory free.
        if GPU_MEMORY in needs:
            return None
        gpu = self._gpus[at] = needs.get("gpu", 0)
        self._needs[:, at] = [needs.get(resource, 0) for resource in ledger.free]
        self._allowed[at], self._ranks[at] = allowed, NO_ROOM
        self._by_shape.append(self._ranks[at, : self._width])
        self._by_column = self._ranks[: at + 1].T
        fits = ledger.has_room(needs) & allowed
        # These are ranked for all shapes with the next batch.
        fits[list(ledger.unranked)] = False
        (rows,) = fits.nonzero()
        self._give_columns(rows[self._column_of.take(rows) == 0])
        self._rank(rows, np.full(len(rows), at))
        return CachedShape(at, self._gaps[at] if self.value and 0 < gpu < MILLI else None, needs, choice)

    def best(self, shape: CachedShape) -> Fit | None:
        if not self.placements_left:
            self._catch_up()
        if (fit := self.best_ranked(shape)) or not self._one_sitting_out_may_fit(shape):
            return fit
        self._catch_up()
        return self.best_ranked(shape)

    def best_ranked(self, shape: CachedShape) -> Fit | None:
        """Leave out the nodes that sit out."""
        ledger, ranks, gaps = self._ledger, self._by_shape[shape.at], shape.gaps
        # If no node has room, the first of equals is the empty column.
        while (row := self._row_of.item(ranks.argmin())) != VACANT:
            if row not in ledger.changed and row not in ledger.unranked:
                return Fit(ledger.by_row[row], False, shape.choice, None if gaps is None else gaps.item(row))
            self.leave_out(row)
        return None

    def leave_out(self, row: int) -> None:
        """Call it for a node that is about to take a job, as it sits out only once the job is booked."""
        self._by_column[self._column_of.item(row)] = NO_ROOM

    def _one_sitting_out_may_fit(self, shape: CachedShape) -> bool:
        usages, rows = self._ledger.by_row, [*self._ledger.changed, *self._ledger.unranked]
        for resource, amount in shape.needs.items():
            rows = [row for row in rows if usages[row].free.get(resource, 0) >= amount]
        return any(self._allowed[shape.at, row] for row in rows)

    def _catch_up(self) -> None:
        ledger, count = self._ledger, len(self._by_shape)
        if not len(rows := ledger.take_unranked()):
            return
        self._tie_breaks[rows] = self._tie_breaks_of(rows)
        if self._known:
            self._known.note_changed(rows)
        self._take_columns(rows)
        gpus = self._gpus[:count]
        fits = ledger.have_room(self._needs[:, :count], gpus, rows)
        fits &= self._allowed[:count].take(rows, axis=1)
        self._give_columns(rows[fits.any(axis=0)])
        fractions = ((gpus > 0) & (gpus < MILLI))[:, None]
        for some in (fits & fractions, fits & ~fractions) if fractions.any() else (fits,):
            shapes, places = true_cells(some)
            self._rank(rows.take(places), shapes)

    def _take_columns(self, rows: Rows) -> None:
        columns = self._column_of.take(rows)
        self._ranks[: len(self._by_shape), columns[columns > 0]] = NO_ROOM
        self._row_of[columns], self._column_of[rows] = VACANT, 0

    def _give_columns(self, rows: Rows) -> None:
        """The lowest go first, so the columns in use stay together."""
        if not len(rows):
            return
        columns = (self._row_of == VACANT).nonzero()[0][1 : len(rows) + 1]
        self._row_of[columns], self._column_of[rows] = rows, columns
        if columns[-1] >= self._width:
            self._width = int(columns[-1]) + WIDTH_STEP
            self._by_shape = list(self._ranks[: len(self._by_shape), : self._width])

    def _rank(self, rows: Rows, shapes: Rows) -> None:
        """Rank each of `rows` for its one of `shapes`, which fits. All or none are fractions of a GPU."""
        if not len(shapes):
            return
        ranks = self._tie_breaks.take(rows)
        if self._known:
            losses, gaps = self._known.find(rows, shapes)
            # The bits of positive floats are in the same order as the floats.
            ranks |= losses.view(np.int32).astype(np.int64) << (FULLNESS_BITS + TURN_BITS)
            if gaps is not None:
                self._gaps[shapes, rows] = gaps
        self._ranks.ravel()[shapes * self._ranks.shape[1] + self._column_of.take(rows)] = ranks

    def _tie_breaks_of(self, rows: Rows) -> Column:
        """No two nodes have the same turn."""
        ledger = self._ledger
        full = np.minimum(ledger.fullness[rows] / len(ledger.free), 1) * (2**FULLNESS_BITS - 1)
        since = ledger.last_placed[rows] - self._placed_before
        turns = np.where(since > 0, since + len(self._first_turns), self._first_turns[rows])
        bits: Column = full.astype(np.int64) << TURN_BITS | turns
        return bits
