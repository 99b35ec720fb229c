"""Why a node does not take a job."""

from dataclasses import dataclass

from allotment.model.quantities import Amounts
from allotment.model.reasons import WaitReason


@dataclass(frozen=True, slots=True)
class Refusal:
    """Why one node does not take a job. `temporary` says whether waiting can help.

    `words` complete "3 nodes ...". A shortage also gives what the node has of a resource, and what is wanted.
    """

    reason: WaitReason
    words: str
    temporary: bool = True
    resource: str = ""
    has: int = 0
    wanted: int = 0


def shortage(
    reason: WaitReason, words: str, wanted: Amounts, available: Amounts, temporary: bool = True
) -> Refusal | None:
    for resource, amount in wanted.items():
        if amount > (has := available.get(resource, 0)):
            return Refusal(reason, f"{words} {resource}", temporary, resource, max(has, 0), amount)
    return None


def is_short(wanted: Amounts, available: Amounts) -> bool:
    for resource in wanted:  # noqa: SIM110, as a generator takes several times as long
        if wanted[resource] > available.get(resource, 0):
            return True
    return False
