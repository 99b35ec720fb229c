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

    def has_room(self, needs: Amounts) -> Mask:
        has_room = self.open.copy()
        for resource, amount in needs.items():
            has_room &= self.free.get(resource, 0) >= amount
        if (gpu := needs.get("gpu", 0)) >= MILLI:
            has_room &= self.empty_devices >= gpu // MILLI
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
        self.free: dict[str, Column] = {resource: np.zeros(len(rooms), dtype=np.int64) for resource in resources}
        # The capacity of a container group's stand-in is no real size.
        self.real: Mask = np.array([not room.node.spec.stands_in for room in rooms], dtype=np.bool_)
        # Scores are in units of the most that any node has, so that resources can be added up.
        self.largest = {resource: int(has[self.real].max(initial=1)) for resource, has in self.usable.items()}
        self.jobs: Column = np.zeros(len(rooms), dtype=np.int64)
        self.open: Mask = np.zeros(len(rooms), dtype=np.bool_)
        self.controls_itself: Mask = np.array([room.node.spec.role is not Role.EXECUTION for room in rooms], np.bool_)
        self.device_size: Column = np.array([room.device_size for room in rooms], dtype=np.int64)
        self.empty_devices: Column = np.zeros(len(rooms), dtype=np.int64)
        # What is left of each partly used device, the least first, after zeros for padding.
        width = min(max((len(room.devices) for room in rooms), default=0), MAX_GAPS)
        self.gaps: Column = np.zeros((len(rooms), width), dtype=np.int64)
        self._widest_gap: Column = np.zeros(len(rooms), dtype=np.int64)
        # Equal where the same is free, so that a score can be kept, or shared between nodes.
        self.fingerprint: Column = np.zeros(len(rooms), dtype=np.int64)
        for room in rooms:
            self._changed(room)

    def _changed(self, room: Room) -> None:
        row = self.rows[room.name]
        for resource, amount in room.free.items():
            # Facts and oversize jobs can take a node below zero, by more than a column could hold.
            self.free[resource][row] = max(amount, -1)
        self.jobs[row] = room.jobs
        self.open[row] = room.node.state is NodeState.READY and room.jobs < room.node.spec.processes
        self.fingerprint[row] = hash((*room.free.items(), room.device_size, *sorted(room.devices)))
        if room.devices:
            size, width = room.device_size, self.gaps.shape[1]
            gaps = sorted(size - load for load in room.devices if 0 < load < size)
            self.gaps[row] = ([0] * width + gaps)[-width:]
            self.empty_devices[row] = room.devices.count(0)
            self._widest_gap[row] = size - min(room.devices)
