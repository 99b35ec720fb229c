"""Verification for the TLS connections that Celery makes, which by itself trusts any server."""

import functools
import ssl
from collections.abc import Mapping
from typing import Any

import kombu

from allotment.broker_config.tls import amqp_tls, with_name_check
from allotment.broker_config.urls import listed_urls, scheme_of


class _AmqpTls(dict[str, Any]):
    """Completed TLS options, which a clone of a connection takes as they are."""

    follows_host = False


class VerifyingConnection(kombu.Connection):  # type: ignore[misc]
    """A broker connection that checks the certificate and the name of each host, unless its options say not to."""

    ssl: Any

    def __init__(self, hostname: Any = "localhost", *arguments: Any, **options: Any) -> None:
        schemes = {options.get("transport"), *map(scheme_of, listed_urls(hostname or ""))}
        if "rediss" in schemes and not (options.get("ssl") and isinstance(options["ssl"], Mapping)):
            # Given any option, kombu leaves the rest to redis-py.
            options["ssl"] = {"ssl_cert_reqs": ssl.CERT_REQUIRED}
        super().__init__(hostname, *arguments, **options)

    def create_transport(self) -> Any:
        transport = super().create_transport()
        given = self.ssl if isinstance(self.ssl, Mapping) else {}
        # A `context` is the app's whole say on TLS.
        if transport.driver_type == "amqp" and self.ssl and not isinstance(given, _AmqpTls) and "context" not in given:
            self.ssl = _AmqpTls(amqp_tls(given))
            self.ssl.follows_host = self.ssl.get("server_hostname", "") is None
        self._name_the_host(transport)
        return transport

    def switch(self, conn_str: str) -> None:
        super().switch(conn_str)
        self._name_the_host(self.transport)

    def _name_the_host(self, transport: Any) -> None:
        """Left to itself, kombu checks every host against the first one's name, and localhost against 127.0.0.1."""
        if transport.driver_type == "redis" and self.ssl and isinstance(self.ssl, Mapping):
            self.ssl = with_name_check(self.ssl)
        if isinstance(self.ssl, _AmqpTls) and self.ssl.follows_host:
            # kombu puts the address in place of localhost as it connects, so a clone has only that.
            is_localhost = (self.ssl["server_hostname"], self.hostname) == ("localhost", "127.0.0.1")
            self.ssl = _AmqpTls(self.ssl, server_hostname="localhost" if is_localhost else self.hostname or "localhost")
            self.ssl.follows_host = True


@functools.cache
def verifying(connection_class: type) -> type:
    """Extend the class that an app makes its broker connections with, which may be its own."""
    if issubclass(connection_class, VerifyingConnection):
        return connection_class
    if connection_class is kombu.Connection:
        return VerifyingConnection
    return type(connection_class.__name__, (connection_class, VerifyingConnection), {})


def verify_result_backend(app: Any) -> None:
    """Call it before the backend is built. Celery refuses a Redis over TLS unless told whether to verify it."""
    given = app.conf.get("redis_backend_use_ssl") or {}
    url = app.backend_cls or app.conf.result_backend
    if "ssl_cert_reqs" not in given and (given or (isinstance(url, str) and scheme_of(url) == "rediss")):
        app.conf.redis_backend_use_ssl = {**given, "ssl_cert_reqs": ssl.CERT_REQUIRED}


def check_backend_name(backend: Any) -> None:
    """Call it once the backend is built, when its URL has had its say on verifying."""
    if "ssl_cert_reqs" in getattr(backend, "connparams", ()):
        backend.connparams = with_name_check(backend.connparams)
