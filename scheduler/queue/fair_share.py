"""Weighted dominant-resource fairness: of two tenants, the one with the smaller share for its weight goes first."""

from bisect import bisect_left, insort
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np

from allotment.model.quantities import Amounts
from allotment.model.records import Booking, NodeState, WaitingJob
from allotment.scheduler.cluster.columns import Scores
from allotment.scheduler.cluster.feasible_nodes import MAX_CACHED_SHAPES
from allotment.scheduler.cluster.ledger import Ledger, NodeChange
from allotment.scheduler.queue.job_queue import FEW_TENANTS

# Lower goes first.
TenantRank = tuple[float, float]
_UNCONTESTED: TenantRank = (0.0, 0.0)
_DIGITS = 12
# A rank counts a share in whole units, so that float noise breaks no tie.
_UNITS = 1e12
# Just short of one job, so that a lead never makes the shares less equal than whole jobs must.
_LEAD = 0.99
# No resource has this name.
_PROCESSES = ""


@dataclass(slots=True)
class _Account:
    """What a waiting tenant had been `served` at the time `since`, and the share that it has `held` from then on.

    `lead` is the part of its next job that counts against it.
    """

    served: float
    since: float
    held: float = 0.0
    lead: float = 0.0


class FairShare:
    """Each waiting tenant's share of the cluster, now and over time.

    Jobs come whole, so shares can only be nearly right at any moment. The tenant that has had less while both were
    waiting wins each near tie, which makes them right over time. That is worth one job at most, so a tenant earns
    nothing by being idle, and owes nothing for what it was lent.

    `rows` has each waiting tenant's place in `standings`, whose columns are its share, lead and amount served.
    """

    def __init__(self, ledger: Ledger) -> None:
        self.rows: dict[str, int] = {}
        self.standings: Scores = np.zeros((FEW_TENANTS, 3))
        self._free_rows: list[int] = []
        self._ledger = ledger
        self._totals: dict[str, int] | None = None
        # The one that was brought up to date longest ago is first. There are none while a tenant waits alone.
        self._accounts: OrderedDict[str, _Account] = OrderedDict()
        # The distinct amounts served, in order, and how many tenants have each.
        self._levels: list[float] = []
        self._at_level: dict[float, int] = {}
        self._last_served = 0.0
        self._came_or_went: dict[str, None] = {}
        self._rebooked: dict[str, None] = {}
        self._reviewed: list[str] = []
        self._shares: dict[str, float] = {}
        self._sizes: dict[str, float] = {}
        # What each tenant has booked, its processes included. It is kept once two tenants have waited at once.
        self._use: dict[str, dict[str, int]] = {}
        self._is_following = False
        ledger.subscribe(NodeChange.LAYOUT, self._drop_totals)

    def add_tenant(self, tenant: str) -> None:
        row = self.rows[tenant] = self._free_rows.pop() if self._free_rows else len(self.rows)
        if row == len(self.standings):
            self.standings = np.concatenate((self.standings, np.zeros_like(self.standings)))
        self._came_or_went[tenant] = None

    def remove_tenant(self, tenant: str) -> None:
        self._free_rows.append(self.rows.pop(tenant))
        self._came_or_went[tenant] = None

    def begin_cycle(self, now: float) -> list[str]:
        """Bring some accounts up to date, and return their tenants.

        Of many, those are the ones whose jobs began or ended, and a few others in turn.
        """
        accounts, came_or_went = self._accounts, self._came_or_went
        self._came_or_went, self._reviewed = {}, []
        if len(self.rows) < 2:
            if accounts:
                self._accounts, self._levels, self._at_level, self._last_served = OrderedDict(), [], {}, 0.0
                self._rebooked, self._shares = {}, {}
            return []
        self._follow()
        if not accounts:
            came_or_went = dict.fromkeys(self.rows)
        in_turn = FEW_TENANTS if len(accounts) <= FEW_TENANTS else 1 + len(self._rebooked) // 4
        due = dict.fromkeys(islice(accounts, in_turn)) | self._rebooked | came_or_went
        self._rebooked = {}
        running = [self._accrue(each, now) for tenant in due if (each := accounts.get(tenant)) and each.held]
        self._last_served = min(running, default=self._last_served)
        for tenant in came_or_went:
            if tenant in self.rows and tenant not in accounts:
                accounts[tenant] = _Account(self._last_served, now)
                self._count_level(self._last_served, 1)
            elif tenant not in self.rows and tenant in accounts:
                self._count_level(accounts.pop(tenant).served, -1)
                self._shares.pop(tenant, None)
        self._reviewed = [tenant for tenant in due if tenant in accounts]
        for tenant in self._reviewed:
            accounts.move_to_end(tenant)
            account = accounts[tenant]
            account.lead = self._lead(tenant, account.served)
            self.standings[self.rows[tenant]] = self._share(tenant), account.lead, account.served
        return self._reviewed

    def end_cycle(self, now: float) -> None:
        for tenant in (*self._reviewed, *self._rebooked):
            if account := self._accounts.get(tenant):
                self._accrue(account, now)
                account.held = self._share(tenant)

    def rank_of(self, job: WaitingJob, reserved: Counter[str] | None = None) -> TenantRank:
        """`reserved` counts as if it were booked."""
        if not self._accounts:
            return _UNCONTESTED
        return self._rank(job, self._share(job.spec.tenant, reserved))

    def projection(self) -> Callable[[WaitingJob, WaitingJob], TenantRank]:
        """Return a function that counts a job as if it were booked, and gives the rank of its tenant's next job."""
        uses: dict[str, dict[str, int]] = {}

        def rank_after(job: WaitingJob, following: WaitingJob) -> TenantRank:
            if not self._accounts:
                return _UNCONTESTED
            if (use := uses.get(tenant := job.spec.tenant)) is None:
                use = uses[tenant] = {_PROCESSES: 0, **self._use.get(tenant, {})}
            _add(use, job.spec.needs, 1)
            return self._rank(following, self._dominant(use) / self._weight(tenant))

        return rank_after

    def size_of(self, job: WaitingJob) -> float:
        """The share of the cluster that the job would take."""
        if (size := self._sizes.get(job.spec.queue_key)) is None:
            if len(self._sizes) >= MAX_CACHED_SHAPES:
                self._sizes.clear()
            size = self._sizes[job.spec.queue_key] = self._dominant({**job.spec.needs, _PROCESSES: 1})
        return size

    def has_had_less(self, tenant: str, than: str) -> bool:
        ours, theirs = self._accounts.get(tenant), self._accounts.get(than)
        return (ours.served if ours else 0) < (theirs.served if theirs else 0)

    def has_less(self, tenant: str, than: str, reserved: Counter[str]) -> bool:
        """For its weight, and with what is `reserved` for it."""
        return self._share(tenant, reserved) < self._share(than)

    def _note_booking(self, booking: Booking, sign: int) -> None:
        if (use := self._use.get(tenant := booking.tenant)) is None:
            use = self._use[tenant] = {_PROCESSES: 0}
        _add(use, booking.needs, sign)
        if not use[_PROCESSES]:
            del self._use[tenant]
        if tenant in self._accounts:
            self._rebooked[tenant] = None
            self._shares.pop(tenant, None)

    def _follow(self) -> None:
        if not self._is_following:
            self._is_following = True
            self._ledger.follow(self._note_booking)

    def _rank(self, job: WaitingJob, share: float) -> TenantRank:
        account = self._accounts.get(job.spec.tenant) or _Account(self._last_served, 0.0)
        return round((share + account.lead * self.size_of(job)) * _UNITS), account.served

    def _accrue(self, account: _Account, now: float) -> float:
        if account.held and now != account.since:
            self._count_level(account.served, -1)
            account.served = round(account.served + account.held * (now - account.since), _DIGITS)
            self._count_level(account.served, 1)
        account.since = now
        return account.served

    def _count_level(self, level: float, change: int) -> None:
        if not (before := self._at_level.pop(level, 0)):
            insort(self._levels, level)
        if before + change:
            self._at_level[level] = before + change
        else:
            del self._levels[bisect_left(self._levels, level)]

    def _lead(self, tenant: str, served: float) -> float:
        return _LEAD * bisect_left(self._levels, served) / max(len(self._levels) - 1, 1) / self._weight(tenant)

    def _drop_totals(self) -> None:
        self._totals, self._shares, self._sizes = None, {}, {}

    def _share(self, tenant: str, reserved: Counter[str] | None = None) -> float:
        if not reserved and (share := self._shares.get(tenant)) is not None:
            return share
        self._follow()
        use = self._use.get(tenant)
        if reserved:
            return self._dominant(reserved + Counter(use)) / self._weight(tenant)
        share = self._dominant(use) / self._weight(tenant) if use else 0.0
        if tenant in self._accounts:
            self._shares[tenant] = share
        return share

    def _weight(self, tenant: str) -> float:
        tenants = self._ledger.config.tenants
        return (tenants and (settings := tenants.get(tenant)) and settings.weight) or 1.0

    def _dominant(self, amounts: Mapping[str, int]) -> float:
        totals, most = self._totals or self._count_totals(), 0.0
        for name in amounts:
            if name in totals and (share := amounts[name] / totals[name]) > most:
                most = share
        return most

    def _count_totals(self) -> dict[str, int]:
        totals = {_PROCESSES: 0}
        for usage in self._ledger.usages.values():
            if usage.node.state is not NodeState.LOST and not usage.node.spec.stands_in:
                totals[_PROCESSES] += usage.node.spec.processes
                for resource, amount in usage.usable.items():
                    totals[resource] = totals.get(resource, 0) + amount
        self._totals = {_PROCESSES: 1} | {name: total for name, total in totals.items() if total}
        return self._totals


def _add(use: dict[str, int], needs: Amounts, sign: int) -> None:
    """A resource that falls to 0 is left out."""
    use[_PROCESSES] += sign
    for resource in needs:
        if total := use.get(resource, 0) + sign * needs[resource]:
            use[resource] = total
        else:
            use.pop(resource, None)
