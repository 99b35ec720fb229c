"""Who competes for room, and the promise that a dependent never stops its primary."""

from collections import Counter
from collections.abc import Mapping, Sequence

from allotment.model.service_placing.links import permitted
from allotment.model.service_placing.members import Member, put_back


def openings(member: Member) -> list[str]:
    """The nodes that may have room for one more replica, as far as the member's own rules go."""
    return sorted(member.copies(permitted(member, member.allowed)))


def seat_one_more(member: Member, node: str) -> bool:
    """Add a replica if every hard rule still holds afterwards."""
    if member.count >= member.wanted or member.on(node) >= member.limit_on(node) or not member.seat(node):
        return False
    if any(link.violators() for link in (*member.primaries, *member.dependents)):
        member.unseat(node)
        return False
    return True


def fill(member: Member) -> None:
    """Add the replicas that fit as things stand, each on the best node that is left."""
    if member.count >= member.wanted:
        return
    ranks = member.ranks()
    nodes = sorted(openings(member), key=lambda node: (-member.gain(node, member.on(node)), ranks[node]))
    while nodes:
        nodes = [node for node in nodes if seat_one_more(member, node)]


def crowded_out(member: Member) -> bool:
    """Say whether one more replica could run if its dependents, and theirs, did not."""
    if member.count >= member.wanted or not any(other.count for other in member.descendants):
        return False
    before = {member: member.seats()} | {other: other.lift() for other in member.descendants}
    found = any(seat_one_more(member, node) for node in openings(member))
    put_back(before)
    return found


def rivals(members: Sequence[Member], room: Mapping[Member, Mapping[str, int]]) -> set[Member]:
    """The members, none of them seated, that may have to run fewer replicas than `room` and their primaries allow."""
    sites = members[0].sites
    if (
        sites.cluster.control_cost
        or any(member.job.spec.tenant in sites.cluster.quotas for member in members)
        or any(m.rules.oversize or any(rule.kind == "exclusive" for rule in m.rules.topology) for m in members)
    ):
        return set(members)
    found = {member for member in members if member.in_cycle or member.rules.topology or "gpu" in member.needs}
    for node in {node for member in members for node in room[member]}:
        here, place = [member for member in members if node in room[member]], sites.rooms[node]
        if place.limits or place.jobs + sum(room[member][node] for member in here) > place.node.spec.processes:
            found.update(here)
        demand: Counter[str] = Counter()
        for member in here:
            demand.update({resource: amount * room[member][node] for resource, amount in member.needs.items()})
        scarce = {resource for resource, amount in demand.items() if amount > place.free[resource]}
        found.update(member for member in here if not scarce.isdisjoint(member.needs))
    # Whether a rival is crowded out depends on where its descendants go, so they are decided along with it.
    return found.union(*(member.descendants for member in found)).intersection(members)
