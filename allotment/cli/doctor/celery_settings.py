"""The app's Celery settings that a node ignores, or that act differently."""

from collections.abc import Iterator
from typing import Any

from celery.app.defaults import DEFAULTS

from allotment.broker_config.console_settings import ConsoleSettings
from allotment.broker_config.settings import SHARED_POOLS, DispatcherSettings, NodeSettings
from allotment.celery_glue.internals.prefork import configured_pool
from allotment.cli.doctor.findings import Finding, note, problem
from allotment.model.validation import suggestion

_PREFETCH = (
    "is ignored, as a job is sent to a node only once it has room",
    "nothing to do; ordinary workers still use it",
)
_STOCK_POOL = "is ignored, as a node has a pool of its own", "nothing to do; ordinary workers still use it"
_SOFT_SHUTDOWN = "does not bound a node's warm shutdown", "give `allot node` --drain-deadline"
# What becomes of each setting, and the remedy. The others act as they do in Celery.
_DIFFERENCES = {
    "worker_concurrency": (
        "is ignored, as a node runs as many jobs as fit its capacity",
        "declare the tasks' `needs`, or give `allot node` --concurrency",
    ),
    "worker_autoscaler": ("is ignored, as a node's pool follows its jobs", "scale nodes by `allot demand`"),
    "worker_prefetch_multiplier": _PREFETCH,
    "worker_disable_prefetch": _PREFETCH,
    "worker_enable_prefetch_count_reduction": _PREFETCH,
    "worker_eta_task_limit": ("is ignored, as delayed jobs wait in Redis", "bound them with allotment_max_backlog"),
    "worker_pool_putlocks": _STOCK_POOL,
    "worker_pool_start_method": _STOCK_POOL,
    "worker_lost_wait": _STOCK_POOL,
    "worker_soft_shutdown_timeout": _SOFT_SHUTDOWN,
    "worker_enable_soft_shutdown_on_idle": _SOFT_SHUTDOWN,
    "worker_deduplicate_successful_tasks": ("is ignored, as a job that succeeded never runs again", "nothing to do"),
    "worker_cancel_long_running_tasks_on_connection_loss": (
        "is ignored, as the broker never delivers a job again",
        "allotment_node_lease says how long a node may be cut off",
    ),
    "task_queue_max_priority": ("does not cap a job's priority", "keep `priority=` within it yourself"),
    "task_always_eager": ("is on, so every call runs in its sender and nothing is placed", "turn it off outside tests"),
}
_TRANSPORT_DIFFERENCES = {
    "visibility_timeout": (
        "plays no part for jobs, so a long one is never delivered twice",
        "allotment_node_lease says when a dead node's jobs run again",
    ),
    "priority_steps": ("plays no part for jobs, where each priority is distinct", "nothing to do"),
    "queue_order_strategy": (
        "plays no part for jobs, which go by priority and age whatever their queue",
        "give the urgent tasks scheduling={'priority': n}",
    ),
}


def check_settings(app: Any) -> Iterator[Finding]:
    if (pool := configured_pool(app)) not in ("prefork", *SHARED_POOLS):
        yield note("settings", f"worker_pool {pool} is ignored, so nodes use prefork", "give `allot node` --pool")
    honoured = {"worker_concurrency"} if pool in SHARED_POOLS else set()
    for name, (difference, remedy) in _DIFFERENCES.items():
        if name in DEFAULTS.keys() - honoured and getattr(app.conf, name) not in (None, DEFAULTS[name]):
            yield note("settings", f"{name} {difference}", remedy)
    for name, (difference, remedy) in _TRANSPORT_DIFFERENCES.items():
        if name in (app.conf.broker_transport_options or ()):
            yield note("settings", f"{name} in broker_transport_options {difference}", remedy)
    kinds = NodeSettings, DispatcherSettings, ConsoleSettings
    known = {f"allotment_{name}" for kind in kinds for name in kind.model_fields}
    prefix = f"{app.namespace or ''}_".lower()
    for name in sorted({str(key).lower().removeprefix(prefix) for key in app.conf}):
        if name.startswith("allotment_") and name not in known:
            yield note("settings", f"{name} is no setting, so it is ignored{suggestion(name, known)}", "correct it")
    accepted = app.conf.accept_content or ()
    if not {"json", "application/json"} & set(accepted):
        yield note("settings", "accept_content lacks json, so nodes refuse the jobs of a Client", "add json to it")
    if str(app.conf.result_backend).startswith("cache+memory") or app.conf.cache_backend == "memory":
        yield problem("settings", "the result backend is in one process's memory", "set result_backend to a server")
