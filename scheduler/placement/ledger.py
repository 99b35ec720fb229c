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
_READY = NodeState.READY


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

    @property
    def free(self) -> dict[str, Column]:
        self.flush()
        return self._free

    @property
    def jobs(self) -> Column:
        self.flush()
        return self._jobs

    @property
    def open(self) -> Mask:
        self.flush()
        return self._open

    def flush(self) -> None:
        """Copy the rooms that have changed into the columns. `state`, `fingerprint` and `fullness` wait for this."""
        if not self._unflushed:
            return
        rooms, rows = [self.by_row[row] for row in self._unflushed], np.array(list(self._unflushed), np.intp)
        self._unflushed.clear()
        states = [self._state_of(room) for room in rooms]
        self.state[:, rows] = state = np.array(states, np.int64).T
        self.fingerprint[rows] = list(map(hash, states))
        self.fullness[rows] = ((self._usable[:, rows] - state[: len(self._free)]) * self._per_usable[:, rows]).sum(0)
        self._widest_gap[rows] = state[len(self._free) : EMPTY_DEVICES].max(axis=0)
        self._jobs[rows] = [room.jobs for room in rooms]
        self._open[rows] = [room.node.state is _READY and room.jobs < room.node.spec.processes for room in rooms]

    def has_room(self, needs: Amounts) -> Mask:
        has_room = self.open.copy()
        for resource, amount in needs.items():
            has_room &= self._free.get(resource, 0) >= amount
        if (gpu := needs.get("gpu", 0)) >= MILLI:
            has_room &= self.state[EMPTY_DEVICES] >= gpu // MILLI
        elif gpu:
            has_room &= self._widest_gap >= gpu
        return has_room

    def have_room(self, needs: Column, gpus: Column, rows: Rows) -> Mask:
        """The same for several jobs, whose `needs` have a row for each resource, by job and then by node."""
        is_open, state, gpus = self.open[rows], self.state.take(rows, axis=1), gpus[:, None]
        free = np.maximum(state[: len(needs), None, :], 0)
        on_devices = np.where(gpus < MILLI, self._widest_gap[rows] >= gpus, state[EMPTY_DEVICES] >= gpus // MILLI)
        have_room: Mask = (free >= needs[:, :, None]).all(axis=0) & on_devices & is_open
        return have_room

    def _index(self) -> None:
        rooms = self.by_row = list(self.rooms.values())
        turns = [self.last_placed[self.rows[room.name]] if room.name in self.rows else 0 for room in rooms]
        self.last_placed = np.array(turns, dtype=np.int64)
        self.rows = {room.name: row for row, room in enumerate(rooms)}
        resources = sorted({resource for room in rooms for resource in room.usable})
        usable = [[room.usable.get(resource, 0) for room in rooms] for resource in resources]
        self._usable = np.array(usable, np.int64).reshape(len(resources), len(rooms))
        self._per_usable = (self._usable > 0) / np.maximum(self._usable, 1)
        self.usable: dict[str, Column] = dict(zip(resources, self._usable, strict=True))
        # The capacity of a container group's stand-in is no real size.
        self.real: Mask = np.array([not room.node.spec.stands_in for room in rooms], dtype=np.bool_)
        # Scores are in units of the most that any node has, so that resources can be added up.
        self.largest = {resource: int(has[self.real].max(initial=1)) for resource, has in self.usable.items()}
        self.controls_itself: Mask = np.array([room.node.spec.role is not Role.EXECUTION for room in rooms], np.bool_)

        self._no_devices = [0] * (min(max((len(room.devices) for room in rooms), default=0), MAX_GAPS + 1) + 2)
        # All that is free, stacked so that one lookup gets it: each resource, the room on each partly used GPU device
        # in rising order, the room on an empty device if there is one, and the number of those.
        self.state: Column = np.zeros((len(resources) + len(self._no_devices), len(rooms)), dtype=np.int64)
        self._free: dict[str, Column] = dict(zip(resources, self.state, strict=False))
        self._widest_gap: Column = np.zeros(len(rooms), dtype=np.int64)
        self._jobs: Column = np.zeros(len(rooms), dtype=np.int64)
        self._open: Mask = np.zeros(len(rooms), dtype=np.bool_)
        # The booked shares of a node's resources, added up.
        self.fullness: Scores = np.zeros(len(rooms))
        # Equal where the same is free, so that a score can be kept, or shared between nodes.
        self.fingerprint: Column = np.zeros(len(rooms), dtype=np.int64)
        self._unflushed = set(range(len(rooms)))
        # The rows that have changed since the board last emptied this.
        self.unranked: set[int] = set()

    def _changed(self, room: Room) -> None:
        row = self.rows[room.name]
        self._unflushed.add(row)
        self.unranked.add(row)

    def _state_of(self, room: Room) -> tuple[int, ...]:
        free, devices = room.free, self._no_devices
        if room.devices:
            size, empty = room.device_size, room.devices.count(0)
            gaps = sorted([size - load for load in room.devices if 0 < load < size])[-MAX_GAPS:]
            devices = [*devices[len(gaps) + 2 :], *gaps, size if empty else 0, empty]
        # Facts and oversize jobs can take a node below zero, by more than a column could hold.
        return (*[left if (left := free.get(resource, 0)) >= 0 else -1 for resource in self._free], *devices)
