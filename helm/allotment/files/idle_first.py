"""Keep each node's number of jobs in its pod's deletion cost, so that a pool that shrinks loses idle pods first.

It has a pod of its own, so that no pod which runs jobs needs a right in Kubernetes. Besides Allotment it uses only the
standard library, because it runs in the user's image.
"""

import argparse
import json
import logging
import os
import re
import ssl
import time
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPException, HTTPSConnection
from pathlib import Path

import allotment

COST = "controller.kubernetes.io/pod-deletion-cost"
# A pod with no annotation costs 0, and may have taken a job since the last look.
IDLE = -1
TIMEOUT = 10

log = logging.getLogger("idle-first")


def set_cost(account: Path, pod: str, cost: int) -> None:
    """The token is read each time, because the kubelet replaces it."""
    namespace, token = ((account / name).read_text().strip() for name in ("namespace", "token"))
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
    trust = ssl.create_default_context(cafile=account / "ca.crt")
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/merge-patch+json"}
    patch = json.dumps({"metadata": {"annotations": {COST: str(cost)}}})
    with closing(HTTPSConnection(host, port, timeout=TIMEOUT, context=trust)) as connection:
        connection.request("PATCH", f"/api/v1/namespaces/{namespace}/pods/{pod}", patch, headers)
        response = connection.getresponse()
        # A node is listed for a while after its pod has gone.
        if response.status not in (HTTPStatus.OK, HTTPStatus.NOT_FOUND):
            raise HTTPException(f"pod {pod}: HTTP {response.status}: {response.read(500).decode(errors='replace')}")


def update(client: allotment.Client, account: Path, prefix: str, known: dict[str, int]) -> None:
    """Write the costs that differ from `known`. One that fails is tried again next time."""
    is_pod = re.compile(re.escape(prefix) + "[a-z0-9-]+").fullmatch
    costs = {node.name: node.jobs or IDLE for node in client.nodes() if is_pod(node.name)}
    for gone in known.keys() - costs.keys():
        del known[gone]
    for pod, cost in costs.items():
        if known.get(pod) != cost:
            try:
                set_cost(account, pod, cost)
                known[pod] = cost
            except HTTPException as error:
                log.warning("%s", error)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("account", type=Path, help="the folder with the service account's token")
    parser.add_argument("prefix", help="what the names of the pools' pods start with")
    parser.add_argument("interval", type=float, help="the seconds between looks")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    client = allotment.Client()
    known: dict[str, int] = {}
    while True:
        try:
            update(client, arguments.account, arguments.prefix, known)
        except allotment.Unavailable as error:
            log.warning("%s", error)
        except OSError as error:
            log.warning("cannot reach Kubernetes: %s", error)
        time.sleep(arguments.interval)


if __name__ == "__main__":
    main()
