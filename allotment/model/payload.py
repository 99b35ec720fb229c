"""The stored form of a job's message and of its outcome. The dispatcher never loads either."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from kombu.utils import json
from pydantic_core import from_json

JSON = "application/json"
# A message's head has this key if its sender can read a result that only Celery's backend holds. That of 0.1.0 cannot.
READS_ENTRY = "re"
# With the types that Celery adds to JSON. `decode` reads it back.
encode: Callable[[object], str] = json.JSONEncoder(separators=(",", ":")).encode


def decode(text: bytes) -> Any:
    """Celery's decoder is the slower. Dates and the like need it, as do lone surrogates and very deep nesting."""
    if b'"__type__"' not in text:
        with suppress(ValueError):
            return from_json(text, cache_strings="keys")
    return json.loads(text)


@dataclass(frozen=True, slots=True)
class Blob:
    """A stored message or outcome: a line of JSON headers, then a body in whichever serializer the app chose."""

    head: dict[str, Any] = field(default_factory=dict)
    body: bytes = b""

    def to_bytes(self) -> bytes:
        return encode(self.head).encode() + b"\n" + self.body

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        head, _, body = data.partition(b"\n")
        return cls(decode(head), body)
