"""Facts like those of a real host: many small, nested values. Both contenders make them with this function."""

import json
import random
from typing import Any


def _device(rng: random.Random) -> dict[str, Any]:
    return {
        "active": rng.random() < 0.8,
        "macaddress": ":".join(f"{byte:02x}" for byte in rng.randbytes(6)),
        "mtu": rng.choice([1500, 9000]),
        "ipv4": {"address": ".".join(map(str, rng.randbytes(4))), "netmask": "255.255.255.0"},
        "features": {name: rng.choice(["on", "off [fixed]"]) for name in ("rx_checksumming", "tx_checksumming", "gro")},
    }


def make_facts(target: str, size: int) -> dict[str, Any]:
    """Return about `size` bytes of JSON that no other target has."""
    rng = random.Random(target)
    each = len(json.dumps([_device(rng) for _ in range(20)], separators=(",", ":"))) / 20 + len('"veth000":')
    return {"serial": f"serial-{target}", "devices": {f"veth{n}": _device(rng) for n in range(round(size / each))}}
