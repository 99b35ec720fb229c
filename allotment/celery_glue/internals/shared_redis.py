"""Celery's broker and result backend on a Redis that the store uses too, and that may be full."""

from typing import Any

from celery.backends.redis import RedisBackend, SentinelBackend
from kombu.transport.redis import Channel
from redis import RedisError

from allotment.broker_config.address import RedisAddress
from allotment.model.errors import AllotmentError
from allotment.store.connection import Store
from allotment.store.full_redis import exempt
from allotment.store.jobs import retention

# A message for an ordinary queue is new work.
_PUBLISHING = ("LPUSH",)
_SHORT_TIMEOUTS = {"socket_timeout": 2, "socket_connect_timeout": 2}
_new_broker_client, _new_backend_client = Channel._create_client, RedisBackend._create_client
_is_shared: dict[tuple[object, object], bool] = {}


def exempt_channel(channel: Any) -> None:
    """Let a dispatcher's channel write to a full Redis. It has at most a few small messages out for each booking."""
    if isinstance(channel, Channel):
        channel._create_client = lambda asynchronous=False: _broker_client(channel, asynchronous, ())


def share_redis(store: Store) -> None:
    """Let this node take invitations and write results on a full Redis."""

    def backend_client(backend: Any, **params: Any) -> Any:
        client = _new_backend_client(backend, **params)
        return exempt(client) if _shares(backend, store) else client

    Channel._create_client = lambda channel, asynchronous=False: _broker_client(channel, asynchronous, _PUBLISHING)
    RedisBackend._create_client = backend_client


def share_results(app: Any, store: Store) -> None:
    """Let the store give up this app's results when its Redis is short."""
    app.loader.init_worker()  # A backend may need the app's modules, as Django's needs its models.
    if isinstance(backend := app.backend, RedisBackend) and _shares(backend, store):
        vars(backend).pop("client", None)
        retention.add_backend(store, int(backend.connparams.get("db") or 0), backend.task_keyprefix.decode())


def _shares(backend: Any, store: Store) -> bool:
    if (pair := (backend.url, store.settings.url)) not in _is_shared:
        _is_shared[pair] = _is_at(backend, store.address) or _has_same_run_id(backend, store)
    return _is_shared[pair]


def _broker_client(channel: Any, asynchronous: bool, but: tuple[str, ...]) -> Any:
    client = _new_broker_client(channel, asynchronous)
    return client if asynchronous else exempt(client, but)


def _is_at(backend: Any, address: RedisAddress) -> bool:
    """Nothing makes room on another server, so that one's limit stands."""
    given = backend.connparams
    if isinstance(backend, SentinelBackend):
        return bool(backend._transport_options.get("master_name") == address.master_name)
    return address.is_at([(given.get("host"), given.get("port"))], given.get("path", ""))


def _has_same_run_id(backend: Any, store: Store) -> bool:
    """A socket, a Sentinel or a proxy may lead to the same server, which only the server can tell."""
    try:
        client = _new_backend_client(backend, **backend.connparams | _SHORT_TIMEOUTS)
        try:
            return bool(client.info("server")["run_id"] == _run_id(store))
        finally:
            client.connection_pool.disconnect()
    except (RedisError, AllotmentError, KeyError):
        return False


def _run_id(store: Store) -> object:
    with store.redis() as client:
        return client.info("server")["run_id"]
