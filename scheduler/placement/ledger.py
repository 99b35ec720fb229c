"""The cluster's occupancy, indexed as NumPy columns with a row for each node, in the order of their names."""

import numpy as np
from numpy.typing import NDArray

from allotment.model.placing.occupancy import Occupancy
from allotment.model.placing.room import Room
from allotment.model.quantities import MILLI, Amounts
from allotment.model.records import NodeState, Role

Column = NDArray[np.int64]
Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]
Scores = NDArray[np.float64]

# Of a node's partly used GPU devices, scoring looks at this many, the roomiest.
MAX_GAPS = 16
# The last two columns of `Ledger.state`.
EMPTY_GAP, EMPTY_DEVICES = -2, -1


class Ledger(Occupancy):
    def __init__(self) -> None:
        super().__init__()
        self.rows: dict[str, int] = {}
        self.last_placed: Column = np.zeros(0, dtype=np.int64)
        self._index()

    def refresh(self) -> bool:
        if refreshed := super().refresh():
            self._index()
        return refreshed

    def flush(self) -> None:
        """Call this before reading the columns."""

    def has_room(self, needs: Amounts) -> Mask:
        has_room = self.open.copy()
        for resource, amount in needs.items():
            has_room &= self.free.get(resource, 0) >= amount
        if (gpu := needs.get("gpu", 0)) >= MILLI:
            has_room &= self.state[EMPTY_DEVICES] >= gpu // MILLI
        elif gpu:
            has_room &= self._widest_gap >= gpu
        return has_room

    def _index(self) -> None:
        rooms = self.by_row = list(self.rooms.values())
        turns = [self.last_placed[self.rows[room.name]] if room.name in self.rows else 0 for room in rooms]
        self.last_placed = np.array(turns, dtype=np.int64)
        self.rows = {room.name: row for row, room in enumerate(rooms)}
        resources = sorted({resource for room in rooms for resource in room.usable})
        self.usable: dict[str, Column] = {
            resource: np.array([room.usable.get(resource, 0) for room in rooms], np.int64) for resource in resources
        }
        self._gap_count = min(max((len(room.devices) for room in rooms), default=0), MAX_GAPS + 1)
        # All that is free, stacked so that one lookup gets it: each resource, the room on each partly used GPU device
        # in rising order, the room on an empty device if there is one, and the number of those.
        self.state: Column = np.zeros((len(resources) + self._gap_count + 2, len(rooms)), dtype=np.int64)
        self.free: dict[str, Column] = dict(zip(resources, self.state, strict=False))
        self._widest_gap: Column = np.zeros(len(rooms), dtype=np.int64)
        # The capacity of a container group's stand-in is no real size.
        self.real: Mask = np.array([not room.node.spec.stands_in for room in rooms], dtype=np.bool_)
        # Scores are in units of the most that any node has, so that resources can be added up.
        self.largest = {resource: int(has[self.real].max(initial=1)) for resource, has in self.usable.items()}
        self.jobs: Column = np.zeros(len(rooms), dtype=np.int64)
        self.open: Mask = np.zeros(len(rooms), dtype=np.bool_)
        self.controls_itself: Mask = np.array([room.node.spec.role is not Role.EXECUTION for room in rooms], np.bool_)
        # The booked shares of a node's resources, added up.
        self.fullness: Scores = np.zeros(len(rooms))
        # Equal where the same is free, so that a score can be kept, or shared between nodes.
        self.fingerprint: Column = np.zeros(len(rooms), dtype=np.int64)
        for room in rooms:
            self._changed(room)

    def _changed(self, room: Room) -> None:
        row, size, free = self.rows[room.name], room.device_size, room.free
        gaps = sorted([size - load for load in room.devices if 0 < load < size])[-MAX_GAPS:]
        empty = room.devices.count(0)
        padding = [0] * (self._gap_count - len(gaps))
        # Facts and oversize jobs can take a node below zero, by more than a column could hold.
        amounts = [max(free.get(resource, 0), -1) for resource in self.free]
        self.state[:, row] = state = (*amounts, *padding, *gaps, size if empty else 0, empty)
        self.fingerprint[row] = hash(state)
        self._widest_gap[row] = size if empty else max(gaps, default=0)
        self.fullness[row] = sum([1 - free[resource] / usable for resource, usable in room.usable.items() if usable])
        self.jobs[row] = room.jobs
        self.open[row] = room.node.state is NodeState.READY and room.jobs < room.node.spec.processes
