#!/bin/sh
# Install etcd from Debian, and Kubernetes's control plane and Helm from conda-forge into .cache/kubernetes.
# Nothing is started. Without them, the tests that need them skip.
set -eu
cd "$(dirname "$0")/.."

prefix=$PWD/.cache/kubernetes
PATH=$prefix/bin:$PATH

has() { command -v "$1" >/dev/null; }

if ! has etcd && has apt-get; then
    scripts/apt-install.sh etcd-server
fi
if has kube-apiserver && has kube-controller-manager && has helm; then
    exit 0
fi
for conda in micromamba mamba conda; do
    if has "$conda"; then
        exec "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
            kubernetes-server=1.34.3 kubernetes-helm=4.2.0
    fi
done
echo "the Kubernetes tests will skip: they need micromamba, mamba or conda to install kube-apiserver and helm" >&2
