"""Strict pydantic models whose errors read as one line."""

import difflib
import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from allotment.model.errors import InvalidInput
from allotment.model.quantities import parse_duration

M = TypeVar("M", bound=BaseModel)

MAX_TEXT = 512
NAME = re.compile(r"\w[\w.@-]{0,127}")


def suggestion(name: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(name.lower()[:80], list(known), n=1)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""


class Strict(BaseModel):
    """A frozen model that answers an unknown field with the nearest known one."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_fields(cls, data: Any) -> Any:
        if isinstance(data, Mapping):
            known = _field_names(cls)
            for name in data:
                if name not in known:
                    hint = suggestion(str(name), known) or f"; the fields are {', '.join(known)}"
                    raise ValueError(f"unknown field {name!r:.80}{hint}")
        return data


@cache
def _field_names(model: type[BaseModel]) -> dict[str, None]:
    return {field.alias or name: None for name, field in model.model_fields.items()}


def validated(model: type[M], data: object, where: str = "") -> M:
    """Build a model, or raise InvalidInput naming the place and the first fault."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise InvalidInput(describe(error, where)) from None


def describe(error: ValidationError, where: str = "") -> str:
    fault = error.errors()[0]
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"]).lstrip(".")
    message = "expected a mapping" if fault["type"] == "model_type" else fault["msg"].removeprefix("Value error, ")
    if fault["type"] in ("enum", "literal_error"):
        message += f", not {fault['input']!r:.60}"
    return ": ".join(part for part in (where, path, message) if part)


def check_text(text: str) -> str:
    if not text.strip() or len(text) > MAX_TEXT or not text.isprintable():
        raise InvalidInput(f"{text!r:.80} must be 1 to {MAX_TEXT} printable characters")
    return text


def _check_name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise ValueError(f"{name!r:.80} must be 1 to 128 letters, digits or _ . @ -")
    return name


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, not {value}")
    return value


def lowered(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def listed(value: object) -> object:
    """Let one value stand for a list of one."""
    return value if isinstance(value, list | tuple | set | frozenset) else [value]


Text = Annotated[str, AfterValidator(check_text)]
Name = Annotated[str, AfterValidator(_check_name)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(listed)]
Integer = Annotated[int, BeforeValidator(_not_boolean)]
Number = Annotated[float, BeforeValidator(_not_boolean)]
Duration = Annotated[float, BeforeValidator(parse_duration)]
