"""The whole cluster as placement sees it. Booking and releasing are exact inverses, so a search can undo."""

from collections import Counter
from collections.abc import Mapping

from allotment.model.config import ClusterConfig
from allotment.model.options import whole_amounts
from allotment.model.placing.membership import groups_by_node
from allotment.model.placing.room import GroupUse, Room
from allotment.model.placing.topology import Topology, tally
from allotment.model.quantities import Amounts
from allotment.model.records import Booking, Node, NodeState, Role

# Bookings by some name, and then by their ids.
Index = dict[str, dict[str, Booking]]


def _file(index: Index, name: str, booking: Booking, sign: int) -> None:
    if sign > 0:
        index.setdefault(name, {})[booking.id] = booking
    else:
        del index[name][booking.id]
        if not index[name]:
            del index[name]


class Occupancy:
    """After nodes or the configuration change, call `refresh` before reading it."""

    def __init__(self) -> None:
        self.config = ClusterConfig()
        self.nodes: dict[str, Node] = {}
        self.bookings: dict[str, Booking] = {}
        # Even a mutex can have two: an attempt that was declared lost holds it again until it has been killed.
        self.holders: Index = {}
        self.limit_users: Index = {}
        self.gangs: Index = {}
        self.on_node: Index = {}
        self.of_tenant: Index = {}
        self.preemptible: dict[str, Booking] = {}
        self.preemptible_priorities: Counter[int] = Counter()
        self.tenant_use: dict[str, dict[str, int]] = {}
        self.quotas: dict[str, Amounts] = {}
        self.task_rates: Mapping[str, float] = {}
        self.has_group_limits = False
        self.rooms: dict[str, Room] = {}
        self.controllers: list[Room] = []
        self.topology = Topology(self.rooms)
        self.control_cost: Amounts = {}
        self.outdated = False

    def set_config(self, config: ClusterConfig) -> None:
        self.config, self.task_rates, self.outdated = config, config.task_rates, True
        tenants = (config.tenants or {}).items()
        self.quotas = {name: whole_amounts(tenant.quota) for name, tenant in tenants if tenant and tenant.quota}

    def set_node(self, node: Node) -> None:
        name = node.spec.name
        old, self.nodes[name] = self.nodes.get(name), node
        if not old or old.spec != node.spec or NodeState.LOST in (old.state, node.state):
            self.outdated = True
        elif not self.outdated:
            self.rooms[name].node = node
            self._changed(self.rooms[name])

    def remove_node(self, name: str) -> None:
        if self.nodes.pop(name, None):
            self.outdated = True

    def book(self, booking: Booking) -> None:
        if earlier := self.bookings.get(booking.id):
            self.release(earlier)
        self.bookings[booking.id] = booking
        self._count(booking, 1)

    def release(self, booking: Booking) -> None:
        del self.bookings[booking.id]
        self._count(booking, -1)

    def refresh(self) -> bool:
        """Work out groups and usable capacity again if they may have changed, and say whether it did."""
        if not self.outdated:
            return False
        groups = self.config.defined_groups
        limited = {name: GroupUse.of(name, g) for name, g in groups.items() if g.limit or g.max_jobs is not None}
        self.rooms, self.has_group_limits = {}, bool(limited)
        for name, joined in sorted(groups_by_node(self.nodes.values(), groups).items()):
            settings = [groups[group] for group in joined if group in groups]
            limits = [limited[group] for group in sorted(joined) if group in limited]
            self.rooms[name] = Room(self.nodes[name], frozenset(joined), settings, limits)
        self.controllers = [room for room in self.rooms.values() if room.node.spec.role is not Role.EXECUTION]
        self.topology, self.control_cost = Topology(self.rooms), self.config.cost
        for booking in self.bookings.values():
            self._count_in_rooms(booking, 1)
        self.outdated = False
        return True

    def _count(self, booking: Booking, sign: int) -> None:
        for key in booking.holds:
            _file(self.holders, key, booking, sign)
        for key in booking.limits:
            _file(self.limit_users, key, booking, sign)
        if booking.gang:
            _file(self.gangs, booking.gang, booking, sign)
        if booking.preemptible:
            tally(self.preemptible_priorities, booking.priority, sign)
            if self.preemptible.pop(booking.id, None) is None:
                self.preemptible[booking.id] = booking
        _file(self.on_node, booking.node, booking, sign)
        _file(self.of_tenant, tenant := booking.tenant, booking, sign)
        use = self.tenant_use.setdefault(tenant, {})
        for resource, amount in booking.needs.items():
            use[resource] = use.get(resource, 0) + sign * amount
        if tenant not in self.of_tenant:
            del self.tenant_use[tenant]
        if not self.outdated:
            for room in self._count_in_rooms(booking, sign):
                self._changed(room)

    def _count_in_rooms(self, booking: Booking, sign: int) -> list[Room]:
        touched = []
        if room := self.rooms.get(booking.node):
            room.count(booking, sign)
            self.topology.count(room, booking, sign)
            touched.append(room)
        if booking.controller and (controller := self.rooms.get(booking.controller)):
            controller.charge(booking.control_cost, sign)
            touched.append(controller)
        return touched

    def _changed(self, room: Room) -> None:
        """For a subclass that keeps an index of the rooms."""
