"""Reading the two stored texts of a booking: its terms, and its sizing. `Booking` writes them."""

import json
import re
from collections.abc import Mapping
from typing import Any

from allotment.model.interning import text_cache
from allotment.model.measured import Shown
from allotment.model.quantities import Amounts
from allotment.model.spec import TopologyRule

SIZING_FIELDS = "trial", "program", "input_size", "memory_limit", "paced", "shown"
_TIMES = re.compile(r'([\d.]+),"estimate":(?:null|([\d.]+))\}')


def read_terms(terms: str, sizing: str | None) -> dict[str, Any]:
    """Return a booking's fields. Like jobs differ only in the times, which come last, so the rest is read once."""
    shared, _, rest = terms.rpartition(',"placed_at":')
    if times := _TIMES.fullmatch(rest):
        return _read(shared + "}", sizing) | {"placed_at": float(times[1]), "estimate": times[2] and float(times[2])}
    return _read(terms, sizing)


@text_cache
def _read(terms: str, sizing: str | None) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(terms)
    if sizing:
        learned, others = read_sizing(sizing)
        fields |= others
        if learned:
            fields["needs"] = dict(sorted((fields["needs"] | learned).items()))
    for name in ("gpus", "holds", "limits"):
        fields[name] = tuple(fields.get(name, ()))
    fields["topology"] = tuple(TopologyRule(*rule) for rule in fields.get("topology", ()))
    return fields


@text_cache
def read_sizing(text: str) -> tuple[Amounts, Mapping[str, object]]:
    """Return the learned amounts that are booked, and the other fields of the booking."""
    stored = json.loads(text)
    learned = stored.get("learned", {})
    fields = {name: stored[name] for name in SIZING_FIELDS if name in stored}
    fields |= {"learned": tuple(learned), "trial": tuple(stored.get("trial", ()))}
    if "shown" in stored:
        fields["shown"] = Shown(*stored["shown"])
    return {name: amount for name, amount in learned.items() if amount}, fields
