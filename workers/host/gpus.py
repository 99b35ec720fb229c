"""Which GPUs a node manages, and the environment that shows a process some of them."""

import ctypes
import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile

from allotment.broker_config.logs import logger
from allotment.model.errors import InvalidInput
from allotment.model.node_size import MAX_DEVICES
from allotment.model.quantities import MILLI
from allotment.workers.host import nvml

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
DEVICE_ORDER = "CUDA_DEVICE_ORDER"
BUS_ORDER = "PCI_BUS_ID"
MPS_DIRECTORY = "CUDA_MPS_PIPE_DIRECTORY"
PROBE = (sys.executable, "-I", "-S", nvml.__file__)
NVML_PATIENCE = 60.0  # Without persistence mode, the driver takes seconds to wake each device.

_IDENTIFIER = re.compile(r"[0-9]+|(GPU|MIG)-\S+")


@dataclass(frozen=True, slots=True)
class Gpus:
    """A node's GPUs. `names` has CUDA's name for each index in a booking, and `order` is how CUDA numbers them.

    `uuids` is empty without NVML, and has None for a device that cannot be identified. `memory` is in bytes, or 0.
    """

    names: tuple[str, ...] = ()
    order: str | None = None
    uuids: tuple[str | None, ...] = ()
    memory: tuple[int, ...] = ()

    def environment(self, devices: Sequence[int]) -> dict[str, str]:
        if not self.names:
            return {}
        visible = {VISIBLE_DEVICES: ",".join(self.names[device] for device in devices)}
        return visible | ({DEVICE_ORDER: self.order} if self.order else {})

    def show(self, devices: Sequence[int]) -> None:
        """Make these the devices that this process sees."""
        if self.names:
            os.environ.update(self.environment(devices))

    def still_shows(self, devices: Sequence[int]) -> bool:
        """CUDA may have fixed itself on whatever a job named, and putting the variable back would not undo that."""
        return not self.names or all(os.getenv(name) == value for name, value in self.environment(devices).items())


@dataclass(frozen=True, slots=True)
class _Inventory:
    """What NVML has found. `cards` has, by each card's UUID, the bytes of its devices: itself, or its MIG instances."""

    cards: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    in_bus_order: bool = False

    @property
    def memory(self) -> dict[str, int]:
        return {uuid: size for devices in self.cards.values() for uuid, size in devices.items()}

    @property
    def has_mig(self) -> bool:
        return any(uuid not in devices for uuid, devices in self.cards.items())

    def indexes_agree(self, order: str | None) -> bool:
        """Say whether, with this CUDA_DEVICE_ORDER, CUDA numbers the devices as NVML does."""
        return self.in_bus_order and not self.has_mig and (order == BUS_ORDER or len(self.cards) == 1)

    def matching(self, name: str) -> list[str]:
        """The cards or instances that a name may mean, by NVML's numbers. A UUID may be cut short."""
        if name.isdigit():
            return list(self.cards)[int(name) : int(name) + 1]
        return [uuid for uuid in {*self.cards, *self.memory} if uuid.lower().startswith(name.lower())]

    def has(self, name: str) -> bool:
        # A MIG instance has a second form of name, which NVML does not give.
        return name.startswith("MIG-") or len(self.matching(name)) == 1

    def is_mig_parent(self, name: str) -> bool:
        return any(uuid not in self.memory for uuid in self.matching(name))

    def identify(self, name: str, order: str | None) -> str | None:
        found = self.matching(name) if not name.isdigit() or self.indexes_agree(order) else []
        return found[0] if len(found) == 1 else None


def find_gpus(declared: int | None, environment: Mapping[str, str] = os.environ) -> Gpus:
    """Name the `declared` capacity, which is in thousandths, or if that is None, the devices that are detected."""
    inherited, order = environment.get(VISIBLE_DEVICES), environment.get(DEVICE_ORDER)
    if declared == 0:
        return Gpus()
    found = _detect(is_declared=declared is not None)
    if declared is not None:
        names = _declared(declared, inherited, found)
    elif inherited is None or not found.cards:
        names = tuple(found.memory)
    else:
        names = tuple(name for name in takewhile(found.has, _listed(inherited)) if not found.is_mig_parent(name))
    # Inherited indexes keep their meaning. Otherwise the order is ours to set, and CUDA's own is fastest first.
    if inherited is None or not any(map(str.isdigit, names)):
        order = order or BUS_ORDER
    uuids = tuple(found.identify(name, order) for name in names)
    # Many programs can read only indexes. An MPS server numbers the devices anew.
    if all(uuids) and found.indexes_agree(order) and MPS_DIRECTORY not in environment:
        uuids = tuple(dict.fromkeys(uuids)) if declared is None else uuids
        names = tuple(str(list(found.cards).index(uuid or "")) for uuid in uuids)
    # A device that cannot be told from the others may be the smallest.
    smallest = min(found.memory.values(), default=0)
    memory = tuple(found.memory.get(uuid or "", smallest) for uuid in uuids)
    return Gpus(names, order if any(map(str.isdigit, names)) else None, uuids if found.cards else (), memory)


def _declared(capacity: int, inherited: str | None, found: _Inventory) -> tuple[str, ...]:
    count, fraction = divmod(capacity, MILLI)
    if fraction or count > MAX_DEVICES:
        raise InvalidInput(f"capacity: gpu={capacity / MILLI:g} must be a whole number of devices, up to {MAX_DEVICES}")
    if inherited is None:
        is_split = found.has_mig and count <= len(found.memory)
        return tuple(found.memory)[:count] if is_split else tuple(map(str, range(count)))
    names = _listed(inherited)
    if count > len(names):
        raise InvalidInput(
            f"capacity: gpu={count} is more than the {len(names)} that {VISIBLE_DEVICES}={inherited!r} lists; "
            "declare fewer, or unset the variable"
        )
    return names[:count]


def warn_if_cuda_is_initialised() -> None:
    if _torch_has_initialised() or _driver_is_initialised():
        logger.warning(
            "the app initialised CUDA as it was imported. CUDA does not survive a fork, so GPU tasks will fail or use "
            "the wrong device. Load models, and ask whether CUDA is available, in worker_process_init or in the task"
        )


def _listed(variable: str) -> tuple[str, ...]:
    """CUDA ignores all from the first invalid entry on, such as -1. A repeat would book one device twice."""
    return tuple(dict.fromkeys(takewhile(_IDENTIFIER.fullmatch, map(str.strip, variable.split(",")))))


def _detect(is_declared: bool) -> _Inventory:
    try:
        probe = subprocess.run(PROBE, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=NVML_PATIENCE)
    except (OSError, subprocess.TimeoutExpired) as error:
        problem = str(error)
    else:
        if not probe.returncode:
            # The library may print lines of its own.
            for answer in (json.loads(line) for line in probe.stdout.splitlines() if line.startswith('{"cards"')):
                return _Inventory({card["uuid"]: card["devices"] for card in answer["cards"]}, answer["in_bus_order"])
            return _Inventory()
        problem = probe.stderr.strip().rpartition("\n")[2] or f"exit status {probe.returncode}"
    if is_declared:
        logger.warning("the node cannot detect or measure gpu_memory, as NVML failed: %s", problem)
    else:
        logger.warning("the node offers no GPU, as NVML failed: %s. To declare them, use --capacity gpu=N", problem)
    return _Inventory()


def _torch_has_initialised() -> bool:
    with suppress(KeyError, AttributeError):
        return bool(sys.modules["torch"].cuda.is_initialized())
    return False


def _driver_is_initialised() -> bool:
    """Ask the driver only if something has loaded it. Until cuInit, it answers with an error and does nothing."""
    with suppress(OSError, AttributeError):
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
        return not driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int()))
    return False
