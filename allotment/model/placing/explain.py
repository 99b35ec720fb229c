"""Say why a job waits, or why its node won. This is done on request, never in a cycle."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import count

from allotment.model.placing.gangs import cannot_fit, find_places, shared_key
from allotment.model.placing.occupancy import Occupancy
from allotment.model.placing.offers import any_offers
from allotment.model.placing.rules import Miss, miss_on
from allotment.model.quantities import format_amount, format_duration, plain_amounts
from allotment.model.records import Choice, JobState, Node, WaitingJob
from allotment.model.validation import suggestion
from allotment.model.views import Explanation, Refusal

_WAITING_FOR = {
    "capacity": "for capacity",
    "node_state": "for a node to be ready",
    "group_limit": "on a group's limit",
    "controller": "for a controller",
    "together": "on the rule together",
    "apart": "on the rule apart",
    "exclusive": "on the rule exclusive",
}


def explain_waiting(
    job: WaitingJob, cluster: Occupancy, now: float, has_dispatcher: bool, gang: Sequence[WaitingJob] = ()
) -> Explanation:
    """`gang` holds the members of the job's gang that are waiting, the job among them."""
    misses = {name: found for name, room in cluster.rooms.items() if (found := miss_on(cluster, job, room))}
    refusals = _refusals(cluster, misses)
    fitting = len(cluster.rooms) - len(misses)
    tally = f"{fitting} of {len(cluster.rooms)} nodes fit"
    if refusals:
        tally += f" ({'; '.join(refusal.message for refusal in refusals)})"
    nearest = _nearest(misses) if misses and not fitting else None
    feasible = fitting > 0 or any(refusal.temporary for refusal in refusals)
    waited = now - job.ready_at
    waiting = f"waiting {format_duration(waited)}" if waited > 0 else "waiting"
    holders = [(key, b.job) for key in job.spec.waits_for for b in cluster.holders.get(key, {}).values()]
    whole = bool(job.gang and job.gang.quorum and len(gang) == job.gang.quorum)

    if not job.resolved:
        reason, message = "unregistered", f"{waiting} for a node with the task {job.task}: none has registered it"
    elif not cluster.rooms:
        reason, message = "no_nodes", f"{waiting} for a node: none has joined"
    elif not feasible:
        reason, message = "infeasible", f"{waiting}, infeasible: it can never run on these nodes; {tally}"
    elif waited < 0:
        reason, message = "delayed", f"delayed for another {format_duration(-waited)}, holding no capacity"
    elif holders:
        reason, message = "mutex", f"{waiting} for the mutex {holders[0][0]}, which job {holders[0][1]} holds"
    elif job.spec.gang and not whole:
        key, size = job.spec.gang
        reason, message = "gang", f"{waiting} for the rest of gang {key}: {len(gang)} of its {size} members are waiting"
    elif job.spec.gang and (shared := shared_key(gang)):
        feasible, what = False, f"members of gang {job.spec.gang[0]} share the mutex {shared}"
        reason, message = "infeasible", f"{waiting}, infeasible: {what}, so they can never run at once"
    elif job.spec.gang and ((holdup := _gang_holdup(cluster, gang, now)) or not _fits(cluster, gang)):
        feasible = not cannot_fit(_emptied(cluster), gang)
        what = f"all {len(gang)} members of gang {job.spec.gang[0]} at once; for this member alone, {tally}"
        if feasible:
            wanted = f"gang {job.spec.gang[0]}: {holdup}" if holdup else f"a place for {what}"
            reason, message = "gang", f"{waiting} for {wanted}"
        else:
            reason, message = "infeasible", f"{waiting}, infeasible: these nodes can never hold {what}"
    elif nearest:
        reason = misses[nearest][1].reason
        message = f"{waiting} {_WAITING_FOR[reason]}: {tally}"
    elif has_dispatcher:
        reason, message = "queued", f"{waiting} for its turn: {tally}"
    else:
        reason, message = "no_dispatcher", f"{waiting} for a dispatcher: {tally}"
    if nearest and job.resolved and len(misses) > 1:
        message += f"; the nearest miss is {nearest}"
    if not has_dispatcher:
        message += "; no dispatcher is running"
    return Explanation(
        id=job.id,
        state=JobState.WAITING,
        reason=reason,
        message=message,
        feasible=feasible,
        refusals=refusals,
        nearest=nearest,
    )


def explain_choice(choice: Choice) -> str:
    """Complete "placed on n1: ..."."""
    among = f" of group {choice.group}" if choice.group else ""
    rival = choice.runner_up
    words = {
        "only": f"it was the only node{among} that fit",
        "exclusive": f"its domain was already exclusive to the job's key, and that of {rival} was not",
        "preference": f"it had the highest preference score{among}, ahead of {rival}",
        "policy": f"the policy {choice.policy} ranked it first{among}, ahead of {rival}",
        "turn": f"it tied with {rival} under the policy {choice.policy}, and had gone longer without a new job",
        "name": f"it tied with {rival} under the policy {choice.policy}, and comes first by name",
        "oversize": f"no node{among} had room, and it was the largest idle one",
    }
    return words[choice.decided_by]


def _gang_holdup(cluster: Occupancy, gang: Sequence[WaitingJob], now: float) -> str | None:
    """Say what keeps a whole gang waiting, however much room there is."""
    if (delay := max(member.ready_at for member in gang) - now) > 0:
        return f"a member is delayed for another {format_duration(delay)}"
    if gang[0].gang and gang[0].gang.id in cluster.gangs:
        return "the processes of its last start are not yet gone"
    for key in (key for member in gang for key in member.spec.waits_for if key in cluster.holders):
        return f"a member needs the mutex {key}, which job {next(iter(cluster.holders[key].values())).job} holds"
    return None


def _fits(cluster: Occupancy, gang: Sequence[WaitingJob]) -> bool:
    numbers = count()
    return find_places(cluster, gang, partial(any_offers, cluster), lambda: f"trial-{next(numbers)}") is not None


def _emptied(cluster: Occupancy) -> Occupancy:
    empty = Occupancy()
    empty.set_config(cluster.config)
    for node in cluster.nodes.values():
        empty.set_node(Node(node.spec))
    empty.refresh()
    return empty


def _share(miss: Miss) -> float:
    return miss.has / miss.wanted if miss.wanted else 0


def _nearest(misses: dict[str, tuple[int, Miss]]) -> str:
    """The node that passed the most rules, and of those the one that is least short."""
    return max(misses, key=lambda name: (misses[name][0], _share(misses[name][1])))


def _refusals(cluster: Occupancy, misses: dict[str, tuple[int, Miss]]) -> tuple[Refusal, ...]:
    """Count each node once, under the first rule that it fails. The rules that came nearest are listed first."""
    alike: defaultdict[str, list[Miss]] = defaultdict(list)
    for _, miss in sorted(misses.values(), key=lambda found: -found[0]):
        alike[miss.words].append(miss)
    offered = {resource for node in cluster.nodes.values() for resource in node.spec.capacity}
    return tuple(
        Refusal(
            reason=same[0].reason,
            nodes=len(same),
            message=f"{len(same)} {_describe(max(same, key=_share), offered)}",
            temporary=same[0].temporary,
        )
        for same in alike.values()
    )


def _describe(best: Miss, offered: set[str]) -> str:
    if not best.resource:
        return best.words
    if best.resource not in offered:
        return f"without the resource {best.resource!r}{suggestion(best.resource, offered)}"
    has, wanted = (
        format_amount(best.resource, plain_amounts({best.resource: n})[best.resource]) for n in (best.has, best.wanted)
    )
    if best.words.endswith("device"):
        return f"{best.words}, the best device has {has} free of the {wanted} needed"
    who = {"capacity": "the best has", "size": "the largest has"}.get(best.reason, "it allows")
    return f"{best.words}, {who} {has} of {wanted}"
