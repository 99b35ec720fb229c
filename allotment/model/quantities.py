"""Amounts and durations as people write them, and the integers that the ledger keeps.

Memory and disk are kept in bytes, and every other resource in thousandths: gpu_memory in those of a byte.
"""

import math
import re
from collections.abc import Mapping
from decimal import Decimal

from allotment.model.errors import InvalidInput

Amounts = Mapping[str, int]

BYTE_RESOURCES = frozenset({"memory", "disk"})
# The fields, of any model, that map the names of resources to figures.
AMOUNT_FIELDS = frozenset({"needs", "capacity", "limit", "quota", "control_cost", "overcommit", "standby"})
MILLI = 1000
GPU_MEMORY = "gpu_memory"
STANDARD_RESOURCES = frozenset({"cpu", "gpu", GPU_MEMORY, *BYTE_RESOURCES})
# Less than 1 MiB of it was written with no unit, so it is a count of something else than bytes.
LEAST_GPU_MEMORY = 1024**2 * MILLI
MAX_AMOUNT = 2**60  # Leaves room for sums in a 64-bit column.
MAX_SECONDS = 100 * 365 * 86400
# poll() takes its timeout as 32 bits of milliseconds, which is 24 days, and some waits are added up.
MAX_WAIT = 7 * 86400

_BYTE_UNITS = {"b": 1} | {
    prefix + suffix: base ** (power + 1)
    for power, prefix in enumerate("kmgtp")
    for suffix, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}
_TIME_UNITS = {"": 1.0, "ms": 0.001, "s": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_QUANTITY = re.compile(r"\s*([-+]?(?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:[eE][-+]?\d{1,3})?)\s*([A-Za-z]*)\s*")
_DURATION_PART = re.compile(r"(\d{1,30}(?:\.\d{1,30})?) ?(ms|min|[smhd]) ?", re.IGNORECASE)
_RESOURCE_NAME = re.compile(r"[^\W\d][\w./-]{0,62}")


def _split(value: object, example: str) -> tuple[Decimal, str]:
    found = _QUANTITY.fullmatch(str(value)) if isinstance(value, int | float | str | Decimal) else None
    if found is None:
        comma = ", with no comma" if isinstance(value, str) and "," in value else ""
        raise InvalidInput(f"{value!r:.60} is not a number; write it like {example}{comma}")
    number = Decimal(found[1])
    if number < 0:
        raise InvalidInput(f"{value!r} is negative")
    return number, found[2]


def parse_size(value: object) -> int:
    """Return bytes. A unit is required, because a bare 8 could mean bytes or gigabytes."""
    number, unit = _split(value, "8GiB")
    if not unit and number:
        raise InvalidInput(f"{value!r} needs a unit, as in 512MiB or 8GiB")
    if unit == "m":
        raise InvalidInput(f"{value!r} is ambiguous, as m means thousandths; write {number}MiB or {number}MB")
    if unit and unit.lower() not in _BYTE_UNITS:
        raise InvalidInput(f"{value!r} has the unknown unit {unit!r}; use B, KiB, MiB, GiB, TiB, or kB, MB, GB, TB")
    return math.ceil(number * _BYTE_UNITS.get(unit.lower(), 1))


def _whole(value: object) -> int | None:
    """Read a small whole number with no unit, which most are, without a pattern."""
    text = str(value) if type(value) is int and value.bit_length() < 32 else value
    return int(text) if isinstance(text, str) and len(text) < 10 and text.isascii() and text.isdigit() else None


def _parse_count(resource: str, value: object) -> int:
    if (whole := _whole(value)) is not None:
        return whole * MILLI
    number, unit = _split(value, "2, 0.5 or 500m")
    if unit == "m":
        return math.ceil(number)
    if not unit:
        # Rounding first keeps float noise, as in 0.1 + 0.2, from costing a thousandth more.
        return max(math.ceil(round(float(number * MILLI), 6)), 1) if 0 < number < 10**9 else int(number * MILLI)
    if resource in ("cpu", "gpu"):
        raise InvalidInput(f"{value!r} has the unknown unit {unit!r}; write it like 2, 0.5 or 500m")
    return parse_size(value) * MILLI


def parse_amount(resource: object, value: object) -> int:
    if not isinstance(resource, str) or not _RESOURCE_NAME.fullmatch(resource):
        raise InvalidInput(f"{resource!r:.80} is not a resource name; use letters, digits and _ . / -")
    try:
        amount = parse_size(value) if resource in BYTE_RESOURCES else _parse_count(resource, value)
    except InvalidInput as error:
        raise InvalidInput(f"{resource}: {error}") from None
    if amount > MAX_AMOUNT:
        raise InvalidInput(f"{resource}: {value!r} is too large")
    if resource == "gpu" and amount > MILLI and amount % MILLI:
        raise InvalidInput(f"gpu: {value!r} must be a fraction of one device or a whole number of devices")
    return amount


def parse_duration(value: object) -> float:
    """Return seconds."""
    if (whole := _whole(value)) is not None:
        return float(whole)
    seconds = sum(map(_seconds, _duration_parts(value)))
    if seconds > MAX_SECONDS:
        raise InvalidInput(f"{value!r} is longer than 100 years")
    return seconds


def _duration_parts(value: object) -> list[object]:
    """Split 1h30m. The units must descend, since 1m30m is more likely a slip than a sum."""
    if isinstance(value, str) and len(value) < 200 and not _DURATION_PART.sub("", value).strip():
        parts = _DURATION_PART.findall(value)
        units = [_TIME_UNITS.get(unit.lower(), 0) for _, unit in parts]
        if parts and units == sorted(set(units), reverse=True):
            return [*map("".join, parts)]
    return [value]


def _seconds(value: object) -> float:
    number, unit = _split(value, "90, 90s, 5m or 1h30m")
    if unit.lower() not in _TIME_UNITS:
        raise InvalidInput(f"{value!r} has the unknown unit {unit!r}; use ms, s, m, h or d")
    return float(number) * _TIME_UNITS[unit.lower()]


def check_wait(seconds: float) -> float:
    """Check a time for which a process may block."""
    if seconds > MAX_WAIT:
        raise InvalidInput(f"{seconds / 86400:g} days is longer than the limit of {MAX_WAIT // 86400} days")
    return seconds


def parse_rate(value: object) -> float:
    """Return starts a second, from a number of them or a text such as 5/s, 100/m or 1/10s."""
    count, slash, period = str(value).partition("/")
    found = _QUANTITY.fullmatch(count) if isinstance(value, int | float | str) else None
    if found is None or found[2] or (slash and not period.strip()):
        raise InvalidInput(f"{value!r:.60} is not a rate; write it like 5/s, 100/m or 2/h")
    seconds = parse_duration(f"1{period}" if period.strip().isalpha() else period) if slash else 1
    if not seconds or not 1 / 86400 <= (rate := float(found[1]) / seconds) <= 10**6:
        raise InvalidInput(f"{value!r} must be between 1/d and 1000000/s")
    return rate


def check_task_rate(rate: float) -> float:
    """Celery's rate_limit, in starts a second, may be 0 for no limit."""
    if rate and not 1 / MAX_SECONDS <= rate <= 10**12:
        raise InvalidInput(f"{rate!r} a second must be between one in 100 years and 10**12 a second")
    return rate


def plain_amounts(amounts: Amounts) -> dict[str, int | float]:
    """Return amounts as users count them: bytes for memory and disk, else whole units."""
    return {
        resource: amount if resource in BYTE_RESOURCES else amount / MILLI if amount % MILLI else amount // MILLI
        for resource, amount in amounts.items()
    }


def format_size(size: float) -> str:
    for power, unit in ((4, "TiB"), (3, "GiB"), (2, "MiB"), (1, "KiB")):
        if size >= 1024**power:
            return f"{round(size / 1024**power, 2):g} {unit}"
    return f"{size:g} B"


def format_amount(resource: str, plain: float) -> str:
    """Format one of `plain_amounts`. A counted resource in whole MiB was written as a size, like vram: 8Gi."""
    is_gpu_memory = resource == GPU_MEMORY and plain * MILLI >= LEAST_GPU_MEMORY
    if resource in BYTE_RESOURCES or is_gpu_memory or (plain and plain % 1024**2 == 0):
        return format_size(plain)
    return f"{plain:.3f}".rstrip("0").rstrip(".")


def format_duration(seconds: float) -> str:
    if seconds >= 7200:
        return f"{seconds / 3600:.1f} h"
    if seconds >= 120:
        return f"{seconds / 60:.0f} min"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{round(max(seconds, 0), 1):g} s"
