"""Facts are stored as layers of JSON, each once, and everything else holds only references to them."""

import hashlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from kombu.utils import json as celery_json
from pydantic_core import from_json

from allotment.model.errors import InvalidInput
from allotment.model.quantities import format_size


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def encode_facts(facts: object, limit: int, used: int = 0) -> bytes:
    """`used` is how much of the limit is taken already."""
    if not isinstance(facts, Mapping):
        raise InvalidInput(f"facts must be a mapping, not {facts!r:.60}")
    try:
        text: str = celery_json.dumps(dict(facts), separators=(",", ":"))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"the facts cannot be stored as JSON: {error}") from None
    if (size := used + len(text)) > limit:
        raise InvalidInput(f"the facts are {format_size(size)}, over max_payload of {format_size(limit)}")
    return text.encode()


def merge_layers(layers: Iterable[bytes]) -> dict[str, Any]:
    """A later layer replaces an earlier one's facts by top-level name."""
    merged: dict[str, Any] = {}
    for layer in layers:
        merged |= _decoded(layer)
    return merged


def _decoded(layer: bytes) -> Any:
    """Celery's decoder is the slower. Dates and the like need it, as do lone surrogates and very deep nesting."""
    if b'"__type__"' not in layer:
        with suppress(ValueError):
            return from_json(layer)
    return celery_json.loads(layer)


class FactLayers:
    """Layers on their way to Redis, by reference. Equal ones are kept once."""

    def __init__(self, limit: int) -> None:
        self.by_reference: dict[str, bytes] = {}
        self._limit = limit

    def add(self, facts: object) -> tuple[str, ...]:
        """Return the layer's reference, or none if it is empty."""
        if facts is None or facts == {}:
            return ()
        layer = encode_facts(facts, self._limit)
        self.by_reference.setdefault(reference := digest(layer), layer)
        return (reference,)
