"""The start-up of `allot node`, which is a real Celery worker on a queue of its own."""

import math
import socket
from dataclasses import replace
from typing import Any

from celery import signals
from celery.utils.nodenames import default_nodename
from kombu import Exchange, Queue

from allotment.broker_config.connections import prepare_node_broker
from allotment.broker_config.logs import JsonFormatter, logger
from allotment.broker_config.names import node_queue
from allotment.broker_config.settings import MAX_PROCESSES, NodeSettings
from allotment.celery_glue.install import install, installed_app
from allotment.celery_glue.installed_app import InstalledApp
from allotment.celery_glue.internals.check import check_worker
from allotment.celery_glue.internals.shared_redis import share_redis, share_results
from allotment.celery_glue.internals.worker import hook_worker
from allotment.celery_glue.option_checks import checked
from allotment.model.errors import InvalidInput
from allotment.model.gpu_memory import with_capacity
from allotment.model.quantities import MILLI
from allotment.model.records import Node, NodeSpec
from allotment.model.validation import check_text
from allotment.policy.placement.container_groups import is_pod_name
from allotment.policy.placement.node_usage import NodeUsage
from allotment.store.connection import Store
from allotment.workers.agent.broadcasts import broadcast_queues
from allotment.workers.agent.consumer import NodeConsumer
from allotment.workers.agent.pod import PodJob
from allotment.workers.executor.extensions import selection
from allotment.workers.host.capacity import detect_capacity, fork_slots
from allotment.workers.host.gpus import find_gpus
from allotment.workers.strategy_worker import strategy_worker
from allotment.workers.worker_flags import with_worker_settings, worker_options

# Jobs may need a fraction of a cpu, or none. The pool only grows this far if they come.
PROCESSES_PER_CPU = 4
LEAST_PROCESSES = 16
MAX_QUEUE_BYTES = 255


def run_node(app: Any, settings: NodeSettings) -> int:
    """Run until told to stop, and return the exit code."""
    settings = with_worker_settings(app, settings)
    if settings.log_format == "json":
        signals.after_setup_logger.connect(_log_as_json)
        signals.after_setup_task_logger.connect(_log_as_json)
    was_installed = installed_app(app) is not None
    installed = _install_for_node(app, settings)
    node = _pod_node(installed, settings) if settings.container_group else _machine_node(installed, settings)
    if node is None:
        return 0
    with strategy_worker(app, settings, node.spec):
        return _run_worker(installed, settings, node, was_installed)


def _run_worker(installed: InstalledApp, settings: NodeSettings, node: NodeConsumer, was_installed: bool) -> int:
    app: Any = installed.app
    options = _worker_options(app, settings, node)
    warnings = installed.store.warnings()
    worker = app.Worker(loglevel=settings.log_level.upper(), quiet=True, **options)
    if not was_installed:
        warnings.append("the app does not call allotment.install(app), so what its other processes send is not placed")
    for warning in warnings:
        logger.warning("%s", warning)
    worker.start()
    if failure := node.failure:
        raise failure
    return int(worker.exitcode or 0)


def prepare_node(app: Any, settings: NodeSettings) -> dict[str, Any]:
    """Fit the app to be a node, and return the options for a worker that the caller starts."""
    settings = with_worker_settings(app, settings)
    return _worker_options(app, settings, _machine_node(_install_for_node(app, settings), settings))


def _machine_node(installed: InstalledApp, settings: NodeSettings) -> NodeConsumer:
    if is_pod_name(settings.name or ""):
        raise InvalidInput(f"name: {settings.name} has the form that is kept for the pods of container groups")
    capacity = detect_capacity(settings.capacity, settings.reserve)
    if settings.fork_slots is not None:
        capacity["slots"] = fork_slots(settings.capacity, settings.fork_slots)
    gpus = find_gpus(settings.capacity.get("gpu"))
    if gpus.names:
        capacity["gpu"] = len(gpus.names) * MILLI
    spec = NodeSpec(
        name=settings.name or checked("name", check_text, socket.gethostname()),
        capacity={},
        processes=0,
        groups=frozenset(settings.groups),
        labels=settings.labels,
        allow_commands=settings.allow_commands,
        role=settings.role,
        dedicated=settings.dedicated,
        overcommit=settings.overcommit,
        standby=settings.standby,
    )
    spec = with_capacity(spec, capacity, gpus.memory)
    spec = replace(spec, processes=settings.processes or _default_processes(spec))
    if settings.shares_processes and "cpu" not in settings.capacity:
        # Its jobs wait, so the cores do not bound them, whatever cpu was learned for their tasks elsewhere.
        spec = replace(spec, capacity={**spec.capacity, "cpu": max(capacity["cpu"], spec.processes * MILLI)})
    return NodeConsumer(installed, settings, spec, gpus)


def _pod_node(installed: InstalledApp, settings: NodeSettings) -> NodeConsumer | None:
    """Return None if the pod's job was cancelled or moved while it started."""
    if (job := PodJob.read(installed.store, settings)) is None:
        return None
    node = NodeConsumer(installed, settings, job.spec, find_gpus(job.spec.capacity.get("gpu", 0)))
    signals.worker_ready.connect(lambda **_: job.take_over(node.agent), weak=False)
    return node


def _install_for_node(app: Any, settings: NodeSettings) -> InstalledApp:
    check_worker()
    if installed_app(app) is None:
        install(app)
    installed = installed_app(app)
    assert installed is not None
    installed.store = Store.open(settings, app)
    share_redis(installed.store)
    return installed


def _worker_options(app: Any, settings: NodeSettings, node: NodeConsumer) -> dict[str, Any]:
    spec = node.spec
    share_results(app, app.allotment_install.store)
    prepare_node_broker(app)
    if not settings.shares_processes:
        selection.preload()
    app.conf.worker_disable_prefetch = False
    # The commit already keeps a job that succeeded from running again, and Celery's check would skip the commit.
    app.conf.worker_deduplicate_successful_tasks = False
    if settings.metrics_port:
        node.serve_metrics()
    name = node_queue(settings.namespace, spec.name)
    if len(name.encode()) > MAX_QUEUE_BYTES:
        raise InvalidInput(f"name: its queue would have a name of over {MAX_QUEUE_BYTES} bytes, which AMQP cannot hold")
    app.amqp.queues[name] = Queue(name, Exchange(""), routing_key=name, auto_delete=bool(spec.container_group))
    app.amqp.queues.select([name, *broadcast_queues(app.allotment_install, spec)])
    return {
        **hook_worker(app, node),
        **worker_options(settings),
        "hostname": default_nodename(spec.name),
        "concurrency": spec.processes,
        "prefetch_multiplier": 4,
        # Gossip costs every node a message for every other node, and mingle a second at each reconnect.
        "without_gossip": True,
        "without_mingle": True,
    }


def _default_processes(spec: NodeSpec) -> int:
    bookable_cpu = NodeUsage(Node(spec), spec.groups, (), ()).usable["cpu"]
    return min(max(LEAST_PROCESSES, PROCESSES_PER_CPU * math.ceil(bookable_cpu / MILLI)), MAX_PROCESSES)


def _log_as_json(logger: Any, **details: Any) -> None:
    for handler in logger.handlers:
        handler.setFormatter(JsonFormatter())
