"""The policy `fit` for a burst of jobs on a large cluster: one rank for each common shape and node, kept ready.

A choice is then one `argmin`. A node that takes a job sits out until the next batch of changed nodes is ranked again,
so a job can miss its best node, but is never refused while one has room.
"""

from typing import NamedTuple

import numpy as np

from allotment.model.placing.offers import Offer
from allotment.model.quantities import MILLI, Amounts
from allotment.model.records import Choice
from allotment.scheduler.placement.ledger import Column, Ledger, Mask, Rows, Scores
from allotment.scheduler.placement.worth import Worth

MAX_SHAPES = 256
MAX_RANKS = 2_000_000
# One node in this many may be sitting out.
NODES_PER_ABSENCE = 64
# Scoring more pairs than this at once would leave the processor's cache.
PAIRS_AT_ONCE = 768
NO_ROOM = np.iinfo(np.int64).max
# A rank's bits are, from the top, the loss as a float32, the node's fullness, and its turn.
FULLNESS_BITS, TURN_BITS = 14, 18
MAX_PLACEMENTS = 2 ** (TURN_BITS - 1)


class Entry(NamedTuple):
    """A shape's place on the board."""

    ranks: Column
    gaps: Column | None
    needs: Amounts
    allowed: Mask
    choice: Choice


class Board:
    """It lasts as long as the nodes and `worth` do. With no `worth`, every node loses the same."""

    def __init__(self, ledger: Ledger, worth: Worth | None) -> None:
        self.worth = worth
        self.placements = 0
        self._ledger = ledger
        nodes = len(ledger.by_row)
        most = max(min(MAX_SHAPES, MAX_RANKS // nodes), 1)
        self._shapes = 0
        self._ranks = np.empty((most, nodes), np.int64)
        self._gaps = np.empty((most, nodes), np.int64)
        self._allowed = np.empty((most, nodes), np.bool_)
        self._needs = np.zeros((len(ledger.free), most), np.int64)
        self._gpus = np.zeros(most, np.int64)
        self._sitting_out: list[int] = []
        self._batch = nodes // NODES_PER_ABSENCE
        self._first_turn = int(ledger.last_placed.max()) - MAX_PLACEMENTS + 1
        ledger.unranked.clear()

    def add(self, needs: Amounts, allowed: Mask, choice: Choice) -> Entry | None:
        ledger, at = self._ledger, self._shapes
        if at == len(self._ranks) or not needs or not needs.keys() <= ledger.free.keys():
            return None
        self._catch_up()
        self._shapes += 1
        gpu = self._gpus[at] = needs.get("gpu", 0)
        self._needs[:, at] = [needs.get(resource, 0) for resource in ledger.free]
        self._allowed[at], self._ranks[at] = allowed, NO_ROOM
        (rows,) = (ledger.has_room(needs) & allowed).nonzero()
        self._ranks[at, rows] = self._tie_breaks(rows)
        if self.worth:
            losses, self._gaps[at, rows] = self.worth.losses(needs, rows)
            self._ranks[at, rows] |= _loss_bits(losses)
        return Entry(
            self._ranks[at], self._gaps[at] if self.worth and 0 < gpu < MILLI else None, needs, allowed, choice
        )

    def best(self, entry: Entry) -> Offer | None:
        absent = len(self._sitting_out)
        if absent >= self._batch or len(self._ledger.unranked) != absent:
            self._catch_up()
        row = entry.ranks.argmin()
        if entry.ranks[row] == NO_ROOM:
            if not self._one_sitting_out_may_do(entry):
                return None
            self._catch_up()
            return self.best(entry)
        return Offer(
            self._ledger.by_row[row], False, entry.choice, None if entry.gaps is None else int(entry.gaps[row])
        )

    def note_placement(self, row: int) -> None:
        self.placements += 1
        if len(self._sitting_out) < self._batch and row not in self._sitting_out:
            self._ledger.unranked.add(row)
            self._sitting_out.append(row)
            self._ranks[: self._shapes, row] = NO_ROOM

    def _one_sitting_out_may_do(self, entry: Entry) -> bool:
        rooms, rows = self._ledger.by_row, self._sitting_out
        for resource, amount in entry.needs.items():
            rows = [row for row in rows if rooms[row].free.get(resource, 0) >= amount]
        return any(entry.allowed[row] for row in rows)

    def _catch_up(self) -> None:
        ledger, count = self._ledger, self._shapes
        if not ledger.unranked:
            return
        rows = np.array(sorted(ledger.unranked), np.intp)
        ledger.unranked.clear()
        self._sitting_out.clear()
        needs, gpus = self._needs[:, :count], self._gpus[:count]
        fits = ledger.have_room(needs, gpus, rows) & self._allowed[:count, rows]
        ranks = np.where(fits, self._tie_breaks(rows), NO_ROOM)
        if self.worth:
            fraction = ((gpus > 0) & (gpus < MILLI))[:, None]
            for on_one_device in (False, True):
                all_shapes, all_places = (fits & (fraction == on_one_device)).nonzero()
                for start in range(0, len(all_shapes), PAIRS_AT_ONCE):
                    shapes, places = (each[start : start + PAIRS_AT_ONCE] for each in (all_shapes, all_places))
                    losses, gaps = self.worth.paired_losses(needs.take(shapes, axis=1), gpus[shapes], rows[places])
                    ranks[shapes, places] |= _loss_bits(losses)
                    if on_one_device:
                        self._gaps[shapes, rows[places]] = gaps
        self._ranks[:count, rows] = ranks

    def _tie_breaks(self, rows: Rows) -> Column:
        ledger = self._ledger
        full = np.minimum(ledger.fullness[rows] / len(ledger.free), 1) * (2**FULLNESS_BITS - 1)
        bits: Column = full.astype(np.int64) << TURN_BITS | np.maximum(ledger.last_placed[rows] - self._first_turn, 0)
        return bits


def _loss_bits(losses: Scores) -> Column:
    """The bits of floats that are not negative are in the same order as the floats."""
    return np.abs(losses).astype(np.float32).view(np.int32).astype(np.int64) << (FULLNESS_BITS + TURN_BITS)
