"""Make room for a replica that cannot run, by stopping less urgent ones or by moving its equals."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import chain

from allotment.model.service_placing.crowding import crowded_out
from allotment.model.service_placing.links import in_order, reachable, worth_of
from allotment.model.service_placing.members import Member, put_back
from allotment.model.service_placing.settling import drop_violators, return_to
from allotment.model.spec import HOST

_FAILURES_FOR_EACH = 3
# Trades among equals seldom help a cluster that is simply full, so a round gives up on them early.
_FAILED_TRADES = 6

Victims = list[tuple[Member, str]]


class Displacer:
    def __init__(self, sets: Sequence[Sequence[Member]], improve: Callable[[Sequence[Member]], None]) -> None:
        self._set_of = {member: members for members in sets for member in members}
        self._members = in_order(self._set_of)
        self._improve = improve
        self._sites = self._members[0].sites
        self._failed_trades = 0
        self._survey()

    def _survey(self) -> None:
        self._occupants: defaultdict[str, list[Member]] = defaultdict(list)
        for member in reversed(self._members):
            for node in member.nodes():
                self._occupants[node].append(member)
        self._movable: dict[Member, bool] = {}

    def run(self) -> None:
        for member in sorted(self._members, key=lambda member: -member.priority):
            while member.count < min(member.wanted, member.max_nodes * member.per_node) and self._help(member):
                self._survey()

    def _help(self, member: Member) -> bool:
        for victims in self._ways_in(member)[:_FAILURES_FOR_EACH]:
            if self._displace(member, victims):
                return True
            self._failed_trades += any(victim.priority >= member.priority for victim, _ in victims)
        return False

    def _gives_way(self, other: Member, member: Member) -> bool:
        if self._set_of[other] is self._set_of[member]:
            return False
        if other.priority < member.priority or self._failed_trades >= _FAILED_TRADES:
            return other.priority < member.priority
        if other not in self._movable:
            alone = not any(link.binds for link in (*other.primaries, *other.dependents))
            self._movable[other] = alone and bool(other.copies(other.allowed))
        return self._movable[other]

    def _ways_in(self, member: Member) -> list[Victims]:
        """For each node that could be cleared, who would have to leave it. The cheapest come first."""
        party = reachable([member], lambda m: (k.primary for k in m.primaries if k.binds and k.level == HOST))
        nodes = set.intersection(*(other.allowed if other.managed else set(other.bookings) for other in party))
        yielding = {other for other in self._members if other.count and self._gives_way(other, member)}
        ways = []
        for node in nodes if yielding else ():
            if member.on(node) < member.limit_on(node) and (victims := self._victims(party, node, yielding)):
                cost = max(victim.urgency for victim, _ in victims), len(victims)
                ways.append(
                    (not all(other.on(node) for other in party[1:]), cost, -member.gain(node, 0), node, victims)
                )
        return [victims for *_, victims in sorted(ways)]

    def _victims(self, party: Sequence[Member], node: str, yielding: set[Member]) -> Victims:
        room, member = self._sites.rooms[node], party[0]
        here = [other for other in self._occupants[node] if other in yielding]
        entangled = room.limits or member.rules.topology or self._sites.cluster.topology.claims
        if not here and not entangled:
            return []
        lacking: Counter[str] = Counter()
        for other in party:
            if other is member or not other.on(node):
                lacking.update(other.needs)
        lacking.subtract({resource: room.free.get(resource, 0) for resource in lacking})
        victims: Victims = []
        for other in here:
            if any(lacking[resource] > 0 for resource in other.needs):
                victims.append((other, node))
                lacking.subtract(other.needs)
        if +lacking and not member.rules.oversize:
            return []
        if victims and not entangled and "gpu" not in member.needs and not member.rules.oversize:
            return victims
        # Something other than plain room is in the way. Those who turn out not to be are put back.
        return [(other, node) for other in here] + (self._further_off(member, node, yielding) if entangled else [])

    def _further_off(self, member: Member, node: str, yielding: set[Member]) -> Victims:
        """The replicas on other nodes that a topology rule or a group's limit sets against this one."""
        sites, found = self._sites, []
        limits = sites.rooms[node].limits
        for other in (other for other in reversed(self._members) if other in yielding):
            rules = [rule for rule in chain(member.rules.topology, other.rules.topology) if rule.kind == "exclusive"]
            rules += [rule for rule in member.rules.topology if rule in other.rules.topology]
            for there in other.nodes() if rules or limits else ():
                if there != node and (
                    any(group in limits for group in sites.rooms[there].limits)
                    or any((there in sites.around({node}, r.level)) != (r.kind == "together") for r in rules)
                ):
                    found.append((other, there))
        return found

    def _displace(self, member: Member, victims: Victims) -> bool:
        """Try it, and undo it unless all who are touched are better off in sum."""
        own = self._set_of[member]
        others = in_order({other for victim, _ in victims for other in self._set_of[victim]})
        touched = [*own, *others]
        floor, before = worth_of(touched), {other: other.seats() for other in touched}
        had = member.count
        for victim, node in victims:
            victim.unseat(node)
        drop_violators(others)
        self._improve(own)
        if member.count > had:
            for other in others:
                other.lift()
            for other in others:
                return_to(other, before[other])
            drop_violators(others)
            for other in others:
                if other is self._set_of[other][0]:
                    self._improve(self._set_of[other])
            if worth_of(touched) > floor and not any(map(crowded_out, touched)):
                return True
        put_back(before)
        return False
