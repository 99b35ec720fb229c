"""What `allotment.current()` returns inside a replica: a context whose promotion is read anew each time."""

from numbers import Real
from typing import Any, Self

from pydantic import PrivateAttr, computed_field, field_serializer

from allotment.client.context import JobContext
from allotment.model.errors import InvalidInput
from allotment.workers.replicas.slots import MAX_REPORTED_SCORE, Slot


class TaskPromotion:
    """A task confirms its demotion by asking again after it was told no, so it can clean up in between."""

    def __init__(self, slot: Slot) -> None:
        self.slot = slot
        self._fence: int | None = None

    def promoted(self) -> bool:
        slot = self.slot
        if slot.acting not in (0, slot.given_up, slot.promotion):
            slot.given_up = slot.acting
            return False
        if self._take():
            return True
        if slot.acting == slot.given_up:
            slot.acting = 0
        slot.given_up = slot.acting or slot.given_up
        return False

    def fence(self) -> int | None:
        """The last fence outlives its promotion, so that a late act carries a number that can be refused."""
        if self.slot.acting in (0, self.slot.given_up):
            self._take()
        return self._fence

    def _take(self) -> bool:
        fence = self.slot.take_promotion()
        self._fence = fence or self._fence
        return bool(fence)


class ReplicaContext(JobContext):
    _promotion: TaskPromotion = PrivateAttr()

    @classmethod
    def of(cls, slot: Slot, **fields: Any) -> Self:
        context = cls(**fields)
        context._promotion = TaskPromotion(slot)
        return context

    @computed_field(repr=False)  # type: ignore[prop-decorator]
    @property
    def promoted(self) -> bool:
        return self._promotion.promoted()

    def __getattribute__(self, name: str) -> Any:
        return self._promotion.fence() if name == "fence" else super().__getattribute__(name)

    @field_serializer("fence")
    def _current_fence(self, stored: int | None) -> int | None:
        return self.fence

    def report_score(self, score: float) -> None:
        if isinstance(score, bool) or not isinstance(score, Real) or not abs(score) <= MAX_REPORTED_SCORE:
            raise InvalidInput(f"a score must be a number within ±10**15, not {score!r:.60}")
        self._promotion.slot.score = score
