"""Cache of fragmentation scores, keyed by a node's free resources. Needs are mostly round, so those recur."""

import numpy as np
from numpy.typing import NDArray

from allotment.model.quantities import MILLI
from allotment.scheduler.cluster.columns import Column, Rows
from allotment.scheduler.placement.fit.free_value import FreeValue

# When this many states for each node have been seen, all are forgotten.
STATES_FOR_A_NODE = 3
# This bounds the memory that it takes when most nodes change at once.
LOSSES_AT_ONCE = 16_384


class LossCache:
    """Scores by node state and shape. The ScoreCache fills in a shape's `needs` and `gpus` before it asks about it."""

    def __init__(self, value: FreeValue, nodes: int, needs: Column, gpus: Column) -> None:
        self._value = value
        self._needs = needs
        self._gpus = gpus
        self._most_states = STATES_FOR_A_NODE * nodes
        # The first cell of each state.
        self._states: dict[int, int] = {}
        # By state and then by shape. A loss is kept 1 higher, so that 0 is one that is not known.
        self._losses = np.zeros(self._most_states * len(gpus), np.float32)
        self._gaps = np.empty(len(self._losses), np.int64)
        self._first_cell: Rows = np.empty(nodes, np.intp)
        self.note_changed(np.arange(nodes))

    def note_changed(self, rows: Rows) -> None:
        states, shapes = self._states, len(self._gpus)
        if len(states) + len(rows) > self._most_states:
            self._losses[: len(states) * shapes] = 0
            states.clear()
            rows = np.arange(len(self._first_cell))
        keys = self._value.state_keys(rows).tolist()
        self._first_cell[rows] = np.array([states.setdefault(key, len(states)) for key in keys], np.intp) * shapes

    def find(self, nodes: Rows, shapes: Rows) -> tuple[NDArray[np.float32], Column | None]:
        """Return 1 more than the loss of each of `nodes` to its one of `shapes`, and the device for a fraction.

        All or none are fractions of a GPU.
        """
        cells = self._first_cell.take(nodes) + shapes
        (unknown,) = (self._losses.take(cells) == 0).nonzero()
        # Of those that share a cell, the one whose mark stays works it out.
        marks, wanted = np.arange(len(unknown), dtype=np.float32), cells.take(unknown)
        self._losses[wanted] = marks
        unknown = unknown[self._losses.take(wanted) == marks]
        is_fraction = 0 < self._gpus[shapes[0]] < MILLI
        for start in range(0, len(unknown), LOSSES_AT_ONCE):
            some = unknown[start : start + LOSSES_AT_ONCE]
            jobs, wanted = shapes.take(some), cells.take(some)
            losses, gaps = self._value.rough_losses(nodes.take(some), self._needs.take(jobs, axis=1), self._gpus[jobs])
            self._losses[wanted] = np.maximum(losses, 0) + 1
            if is_fraction:
                self._gaps[wanted] = gaps
        return self._losses.take(cells), self._gaps.take(cells) if is_fraction else None
