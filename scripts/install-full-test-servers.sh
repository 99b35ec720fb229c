#!/bin/sh
# Install what the tests marked `full` need besides Redis, which is also the Sentinel.
set -eu

# Debian puts rabbitmq-server in /usr/sbin, which is not on an ordinary user's PATH.
if ! command -v rabbitmq-server >/dev/null && [ ! -x /usr/sbin/rabbitmq-server ]; then
    if command -v brew >/dev/null; then
        brew install rabbitmq
    else
        "$(dirname "$0")/apt-install.sh" rabbitmq-server
    fi
fi
if ! command -v pg_ctl >/dev/null && [ ! -d /usr/lib/postgresql ] && ! command -v brew >/dev/null; then
    "$(dirname "$0")/apt-install.sh" postgresql
fi
if ! command -v openssl >/dev/null; then
    "$(dirname "$0")/apt-install.sh" openssl
fi
if ! command -v promtool >/dev/null; then
    if command -v brew >/dev/null; then
        brew install prometheus
    else
        "$(dirname "$0")/apt-install.sh" prometheus
    fi
fi
"$(dirname "$0")/install-kubernetes-tools.sh"
