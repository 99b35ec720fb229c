"""The cluster's Redis, its dispatcher, and whether its nodes can run the app's tasks."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

from allotment.broker_config.routes import implied_options
from allotment.celery_glue.installed_app import InstalledApp
from allotment.celery_glue.internals.tasks import has_own_strategy
from allotment.cli.doctor.app_checks import RoutedTask
from allotment.cli.doctor.findings import Finding, note, problem, some_of
from allotment.cli.start_warnings import imagined_job
from allotment.model.errors import AllotmentError
from allotment.model.records import NodeState, Role
from allotment.model.spec import SenderOptions, resolve
from allotment.policy.placement.cluster_usage import ClusterUsage
from allotment.policy.placement.explain import explain_waiting
from allotment.store.cluster import cluster_records
from allotment.store.connection import Store
from allotment.store.server_checks import MEMORY_SHARE, eviction_risk, read_info


def check_cluster(store: Store) -> Iterator[Finding]:
    status = cluster_records.status(store)
    with store.redis() as client:
        info = read_info(client)
    evicting, limit = eviction_risk(info), info.get("maxmemory")
    for warning in status.warnings:
        message, _, remedy = warning.partition("; ")
        # The text has the memory in use, which differs from one read to the next.
        found = problem if "maxmemory-policy" in message else note
        yield found("redis", message, remedy or "compare it with the manual's page on production")
    if limit and not evicting and info.get("used_memory", 0) > limit * MEMORY_SHARE:
        yield problem("redis", f"Redis uses over {MEMORY_SHARE:.0%} of maxmemory", "raise it, or submits are refused")
    if info.get("role") == "slave":
        yield problem("redis", f"{store.address} is a replica", "name its primary")
    if status.dispatcher is None:
        yield problem("dispatcher", "no dispatcher is running, so nothing will start", "start `allot dispatcher`")


def check_nodes(
    store: Store, installed: InstalledApp, tasks: list[RoutedTask], queues: Collection[str]
) -> Iterator[Finding]:
    """`queues` are the adopted ones. A queue that no task is routed to may never be used."""
    nodes = [stored for stored in cluster_records.read_nodes(store) if stored.node.state is not NodeState.LOST]
    if silent := [stored.node.spec.name for stored in nodes if stored.silent]:
        yield note("nodes", f"not renewing their leases: {some_of(silent)}", "start them again")
    cluster = cluster_records.read_usage(store, [stored for stored in nodes if not stored.silent])
    if not any(node.state is NodeState.READY for node in cluster.nodes.values()):
        yield problem("nodes", "no node is ready", "start `allot node -A APP`, or see `allot nodes`")
    unserved: dict[str, list[str]] = {queue: [] for queue in queues if not _is_served(cluster, installed, queue)}
    missing, unfit = [], defaultdict(list)
    for each in tasks:
        name = each.task.name
        if cluster.nodes and not any(name in node.spec.tasks for node in cluster.nodes.values()):
            missing.append(name)
        for queue in each.queues:
            refusal = _refusal(cluster, installed, each, queue)
            if refusal and queue in unserved:
                unserved[queue].append(name)
            elif refusal and name not in missing:
                unfit[refusal].append(name)
    for queue, routed in sorted(unserved.items()):
        flag = "" if queue == installed.app.conf.task_default_queue else f" --group {queue}"
        remedy = f"start `allot node -A APP{flag}`, or leave the queue out with install(app, queues=...)"
        if routed:
            yield problem("queues", f"no node serves the queue {queue}, which gets {some_of(routed)}", remedy)
        elif flag and not any(queue in each.queues for each in tasks):
            yield problem("queues", f"no node serves the queue {queue}", remedy)
    if missing:
        yield problem("tasks", f"no node has the code of {some_of(missing)}", "restart the nodes with this app")
    for refusal, names in unfit.items():
        yield problem("tasks", f"no node could run {some_of(names)}: {refusal}", "add such a node, or ask for less")


def _is_served(cluster: ClusterUsage, installed: InstalledApp, queue: str) -> bool:
    working = [usage for usage in cluster.usages.values() if usage.node.spec.role is not Role.CONTROL]
    if queue == installed.app.conf.task_default_queue:
        return any(not usage.node.spec.dedicated for usage in working)
    return any(queue in usage.groups for usage in working)


def _refusal(cluster: ClusterUsage, installed: InstalledApp, routed: RoutedTask, queue: str) -> str | None:
    """Say why a call on this queue could never start. What depends on a call's arguments is left out."""
    if not cluster.nodes or has_own_strategy(routed.task):
        return None if _is_served(cluster, installed, queue) else "no node serves its queue"
    try:
        entry = replace(installed.entry(routed.task), computed=False)
        arguments = dict.fromkeys(entry.parameters, "x")
        spec = resolve(SenderOptions(implied_options(installed.app, [queue], 0)), entry, (), arguments)
    except AllotmentError:
        return None
    why = explain_waiting(imagined_job(routed.task.name, routed.task.name, spec), cluster, 0, True)
    return None if why.feasible else "; ".join(each.message for each in why.refusals) or why.message
