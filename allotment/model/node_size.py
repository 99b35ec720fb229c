"""The size of a node, as a file states it."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field

from allotment.model.labels import LabelValue
from allotment.model.options import CheckedAmounts, whole_amounts
from allotment.model.quantities import MILLI
from allotment.model.validation import Strict, Text

MAX_DEVICES = 1024


def _whole_devices(capacity: dict[str, Any]) -> dict[str, Any]:
    devices, fraction = divmod(whole_amounts(capacity).get("gpu", 0), MILLI)
    if fraction or devices > MAX_DEVICES:
        raise ValueError(f"gpu: {capacity['gpu']!r} must be a whole number of devices, at most {MAX_DEVICES}")
    return capacity


Capacity = Annotated[CheckedAmounts, AfterValidator(_whole_devices)]


class NodeSize(Strict):
    """What a new node of a group would offer. What it leaves out is taken from the group's last node."""

    capacity: Capacity | None = Field(None, description="The node's capacity.")
    labels: dict[Text, LabelValue] | None = Field(None, description="The node's labels.")
