"""One node's usage: what it can hold, what is booked on it, and what is free."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from allotment.model.config import Group
from allotment.model.gpu_memory import with_implied
from allotment.model.options import whole_amounts
from allotment.model.quantities import GPU_MEMORY, MAX_AMOUNT, MILLI, Amounts
from allotment.model.records import Booking, Node


@dataclass(slots=True, eq=False)
class GroupUsage:
    """A group's limits, and all that is on its nodes, whichever group sent it there."""

    name: str
    max_jobs: int | None
    limit: Amounts
    jobs: int = 0
    used: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, name: str, group: Group) -> "GroupUsage":
        return cls(name, group.max_jobs, whole_amounts(group.limit))


class NodeUsage:
    """A node's `usable` and `free` amounts and its GPU `devices`' loads. `row` is its place in the order of names.

    `free` has the node's total of gpu_memory less what jobs name, which is only an upper bound. The devices decide.
    """

    __slots__ = (
        "device_memory",
        "device_size",
        "devices",
        "free",
        "free_device_memory",
        "groups",
        "jobs",
        "limits",
        "name",
        "node",
        "overcommits",
        "oversize_jobs",
        "row",
        "usable",
    )

    def __init__(
        self, node: Node, groups: frozenset[str], settings: Sequence[Group], limits: Sequence[GroupUsage], row: int = 0
    ) -> None:
        self.node = node
        self.name = node.spec.name
        self.row = row
        self.groups = groups
        self.limits = tuple(limits)
        self.jobs = 0
        self.oversize_jobs = 0
        self.usable: dict[str, int] = {}
        self.device_size = MILLI
        self.device_memory: tuple[int, ...] = ()
        for resource, amount in node.spec.capacity.items():
            # The node's own figure wins; among its groups, the most cautious does.
            ratios = [g.overcommit[resource] for g in settings if g.overcommit and resource in g.overcommit]
            shares = [g.standby[resource] for g in settings if g.standby and resource in g.standby]
            ratio = node.spec.overcommit.get(resource, min(ratios, default=1))
            standby = node.spec.standby.get(resource, max(shares, default=0))
            self.usable[resource] = _scaled(amount, ratio, standby)
            if resource == "gpu":
                self.device_size = _scaled(MILLI, ratio, 0)
            elif resource == GPU_MEMORY:
                self.device_memory = tuple(_scaled(size, ratio, standby) for size in node.spec.device_memory)
        self.overcommits = any(self.usable[resource] > has for resource, has in node.spec.capacity.items())
        self.free = dict(self.usable)
        self.devices = [0] * (node.spec.capacity.get("gpu", 0) // MILLI)
        self.free_device_memory = list(self.device_memory)

    def charge(self, amounts: Amounts, sign: int, gpus: Sequence[int] = ()) -> None:
        free = self.free
        for resource in amounts:
            if resource in free:
                free[resource] -= sign * amounts[resource]
        for group in self.limits:
            for resource, amount in self.counted(amounts, gpus).items():
                group.used[resource] += sign * amount

    def counted(self, needs: Amounts, gpus: Sequence[int] = ()) -> Amounts:
        """What a quota or a limit counts for a job here, on these devices or else on any."""
        if not (sizes := self.node.spec.device_memory):
            return needs
        return with_implied(needs, [sizes[device] for device in gpus if device < len(sizes)] or sizes)

    def count(self, booking: Booking, sign: int) -> None:
        self.charge(booking.needs, sign, booking.gpus)
        self.jobs += sign
        if booking.oversize:
            self.oversize_jobs += sign
        for group in self.limits:
            group.jobs += sign
        for device in booking.gpus:
            if device < len(self.devices):
                share, memory = self.device_load(booking.needs, device)
                self.devices[device] += sign * share
                if memory:
                    self.free_device_memory[device] -= sign * memory

    @property
    def unheld(self) -> Amounts:
        """`free`, less the GPU memory that comes with whole devices and with fractions."""
        return self.free | {GPU_MEMORY: sum(self.free_device_memory)} if self.device_memory else self.free

    def devices_wanted(self, needs: Amounts) -> int:
        """How many of this node's devices a job would be given."""
        return -(-needs.get("gpu", 0) // MILLI) or int(bool(self.device_memory) and GPU_MEMORY in needs)

    def device_load(self, needs: Amounts, device: int) -> tuple[int, int]:
        """What a job holds of one of its devices, and of that one's memory.

        A whole device comes with all of its memory, and a fraction that names none with the same fraction.
        """
        share = need if (need := needs.get("gpu", 0)) < MILLI else self.device_size
        if not self.device_memory:
            return share, 0
        named = needs.get(GPU_MEMORY) if need < MILLI else None
        return share, named or self.device_memory[device] * share // self.device_size

    def is_large_enough(self, needs: Amounts, device: int) -> bool:
        return not self.device_memory or needs.get(GPU_MEMORY, 0) <= self.most_for_one_job(device)

    def most_for_one_job(self, device: int) -> int:
        """Overcommit lets jobs share a device's memory, but one cannot have more than there really is."""
        return min(self.device_memory[device], self.node.spec.device_memory[device])

    def copies_on(self, needs: Amounts, device: int) -> int:
        """Count the jobs with these needs that the device could still take."""
        share, memory = self.device_load(needs, device)
        copies = [(self.device_size - self.devices[device]) // share] if share else []
        if memory:
            copies.append(self.free_device_memory[device] // memory)
        return max(min(copies, default=1), 0) * self.is_large_enough(needs, device)

    def device_copies(self, needs: Amounts) -> int:
        """The same for all its devices, for a job that wants some."""
        return sum(self.copies_on(needs, device) for device in range(len(self.devices))) // self.devices_wanted(needs)

    def device_gaps(self) -> list[int]:
        """The largest fraction that each device could take, with its memory. It is `device_size` only if empty."""
        size = self.device_size
        gaps = [size - load for load in self.devices]
        for device, (whole, free) in enumerate(zip(self.device_memory, self.free_device_memory, strict=True)):
            if whole:
                gaps[device] = min(gaps[device], ((free + 1) * size - 1) // whole)
        return gaps

    def device_choices(self, needs: Amounts) -> Iterator[tuple[int, ...]]:
        """Yield the distinct ways to give a job its devices, the tightest fit first."""
        if not (wanted := self.devices_wanted(needs)):
            yield ()
            return
        gaps, unknown = self.device_gaps(), [0] * len(self.devices)
        free = self.free_device_memory or unknown
        tightness = (free, gaps) if GPU_MEMORY in needs else (gaps, free)
        states = list(zip(*tightness, self.devices, self.device_memory or unknown, strict=True))
        if needs.get("gpu", 0) >= MILLI:
            empty = [device for device, gap in enumerate(gaps) if gap == self.device_size]
            if len(fitting := [device for device in empty if self.is_large_enough(needs, device)]) >= wanted:
                yield tuple(sorted(sorted(fitting, key=states.__getitem__)[:wanted]))
        else:
            yield from ((device,) for device in map(states.index, sorted(set(states))) if self.copies_on(needs, device))

    def devices_regardless(self, needs: Amounts) -> tuple[int, ...]:
        """The devices for a job that runs here whether or not it fits: the best, or else the roomiest."""
        free = self.free_device_memory or [0] * len(self.devices)
        roomiest = sorted(range(len(self.devices)), key=lambda device: (self.devices[device], -free[device]))
        return next(self.device_choices(needs), tuple(sorted(roomiest[: self.devices_wanted(needs)])))


def _scaled(amount: int, ratio: float, standby: float) -> int:
    if ratio == 1 and not standby:
        return amount
    # In fractions, so that 10 less a tenth is 9 and not a thousandth short of it.
    return min(int(amount * Fraction(str(ratio)) * (1 - Fraction(str(round(standby, 9))))), MAX_AMOUNT)
