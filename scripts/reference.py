"""The writer of the manual's generated pages: commands, settings, options and file fields. Run `make reference`.

A page's introduction is written by hand. All that follows its marker comes from the code.
"""

import inspect
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from allotment.broker_config.console_settings import ConsoleSettings
from allotment.broker_config.settings import DispatcherSettings, NodeSettings, ServerSettings, Settings
from allotment.cli.program import build_program
from allotment.console.app import build_routes
from allotment.console.paths import API
from allotment.manifests.entries import JobEntry, NodeEntry
from allotment.manifests.service_entries import ServiceEntry
from allotment.model.config import Group, Limit, Tenant
from allotment.model.environment import NodeValue
from allotment.model.labels import Requirement
from allotment.model.node_size import NodeSize
from allotment.model.options import Scheduling
from allotment.model.placement_options import Domain, Gang, Preference
from allotment.model.pods import Pods
from allotment.model.prerequisites import Parent
from allotment.model.quantities import format_size, parse_size
from allotment.model.request import Sharing
from allotment.model.rollouts.request import (
    FailureBudget,
    Handler,
    RolloutRequest,
    RolloutRole,
    RolloutStep,
    StepOptions,
)
from allotment.model.services.definition import Restart, Update
from allotment.model.services.placement import Colocation, Promotion
from allotment.model.services.supervision import Health, Hooks
from allotment.model.workflows import WorkflowRequest
from scripts.file_schema import File, Schedule

FOLDER = Path(__file__).resolve().parent.parent / "docs/reference"
MARKER = "<!-- `make reference` writes the rest of this page from the code. -->\n"

Model = type[BaseModel]

# Each page's headings, and the model whose fields stand under each.
PAGES: dict[str, dict[str, Model]] = {
    "settings.md": {
        "Every process": Settings,
        "Dispatchers and nodes": ServerSettings,
        "Dispatchers": DispatcherSettings,
        "Nodes": NodeSettings,
        "The console": ConsoleSettings,
    },
    "options.md": {
        "Scheduling options": Scheduling,
        "Condition": Requirement,
        "Preference": Preference,
        "Domain": Domain,
        "Gang": Gang,
        "Parent": Parent,
    },
    "fields.md": {
        "File": File,
        "Job": JobEntry,
        "Value from the node": NodeValue,
        "Sharing": Sharing,
        "Group": Group,
        "New node": NodeSize,
        "Pods": Pods,
        "Tenant": Tenant,
        "Limit": Limit,
        "Workflow": WorkflowRequest,
        "Rollout": RolloutRequest,
        "Step options": StepOptions,
        "Step": RolloutStep,
        "Handler": Handler,
        "Role": RolloutRole,
        "Failure budget": FailureBudget,
        "Service": ServiceEntry,
        "Health": Health,
        "Hooks": Hooks,
        "Restart": Restart,
        "Update": Update,
        "Promotion": Promotion,
        "Colocation": Colocation,
        "Schedule": Schedule,
        "Node": NodeEntry,
    },
}
HOMES = {model: (page, heading) for page, models in PAGES.items() for heading, model in models.items()}
# Flags that most commands have are listed once.
COMMON_FLAGS = ("--app", "--url", "--namespace", "--redis-timeout", "--json")
# Commands that take a flag for each setting.
SERVERS = {"dispatcher": DispatcherSettings, "node": NodeSettings, "dev": NodeSettings}
# What counts as code in a help text.
CODE = (
    r"'?\[[^\]]*\]'?",  # [1, 2]
    r"'?\{(?:[^{}]|\{[^{}]*\})*\}'?",  # {cores: {min: 8}}
    r"(?<!\S)--?[A-Za-z][\w-]*",  # --wait
    r"\b[\w:]+=[\w=,.%]*[\w%]",  # cpu=2,memory=1GiB
    r"\b\w+://\S*\w",  # A URL.
    r"\b[a-z]+(?:_[a-z]+)+\b",  # acks_late
)


def table(head: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    first, *rest = (f"| {' | '.join(cells)} |" for cells in [head, *rows])
    return "\n".join([first, "|---" * len(head) + "|", *rest])


def as_markdown(text: str) -> str:
    """Put a help text on one line, with its flags and examples as code."""
    return re.sub(
        rf"`[^`]*`|({'|'.join(CODE)})", lambda found: f"`{found[1]}`" if found[1] else found[0], " ".join(text.split())
    )


def link(model: Model, from_page: str) -> str:
    page, heading = HOMES[model]
    return f"[{heading}]({page if page != from_page else ''}#{heading.lower().replace(' ', '-')})"


def documented_base(model: Model) -> Model | None:
    return next((base for base in model.__mro__[1:] if base in HOMES), None)


def nested_models(annotation: Any) -> Iterator[Model]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation if annotation in HOMES else documented_base(annotation) or annotation
    for part in get_args(annotation):
        yield from nested_models(part)


def default_of(field: FieldInfo) -> str:
    value = field.default
    validators = {getattr(getattr(rule, "func", None), "__name__", "") for rule in field.metadata}
    if field.is_required():
        return "Required"
    if isinstance(value, bool):
        return f"`{str(value).lower()}`"
    if isinstance(value, str):
        return value and f"`{value}`"
    if not isinstance(value, int | float):
        return ""
    if parse_size.__name__ in validators:
        return format_size(int(value))
    # A port has no comma.
    return f"{value:{',' * (value >= 10_000)}.10g}{' s' if 'parse_duration' in validators else ''}"


def fields_section(model: Model, page: str) -> Iterator[str]:
    base = documented_base(model)
    rows = []
    for name, field in sorted(model.model_fields.items(), key=lambda item: not item[1].is_required()):
        if base and name in base.model_fields and field.description == base.model_fields[name].description:
            continue
        if not field.description:
            raise ValueError(f"{model.__name__}.{name} needs a description")
        links = " and ".join(dict.fromkeys(link(inner, page) for inner in nested_models(field.annotation)))
        meaning = as_markdown(field.description) + (f" See {links}." if links else "")
        rows.append((f"`{field.alias or name}`", default_of(field), meaning))
    if base and not issubclass(model, Settings):
        yield f"It also takes the fields under {link(base, page)}."
    if any(default for _, default, _ in rows):
        yield table(("Name", "Default", "Meaning"), rows)
    else:
        yield table(("Name", "Meaning"), ((name, meaning) for name, _, meaning in rows))


def model_page(page: str) -> Iterator[str]:
    for heading, model in PAGES[page].items():
        yield f"## {heading}"
        yield from fields_section(model, page)


def parameters_table(parameters: Iterable[Any]) -> str:
    rows = []
    for parameter in parameters:
        if parameter.param_type_name == "argument":
            before, forms, after = re.fullmatch(r"(\[?)(.*?)(\]?(?:\.\.\.)?)", parameter.metavar).groups()
            written = " or ".join(f"`{before}{form.strip()}{after}`" for form in forms.split("|"))
        else:
            value = "" if parameter.is_flag else f" {parameter.metavar or 'VALUE'}"
            written = ", ".join(f"`{flag}{value}`" for flag in [*parameter.opts, *parameter.secondary_opts])
        default = "" if parameter.default in (None, False, "", (), []) else f" Default: {parameter.default}."
        rows.append((written, as_markdown((parameter.help or "") + default)))
    return table(("Argument", "Meaning"), rows)


def commands_page() -> Iterator[str]:
    commands = typer.main.get_command(build_program()).commands
    texts = {name: inspect.cleandoc(command.help).split("\n\n") for name, command in commands.items()}
    yield table(("Command", "What it does"), ((f"[`{name}`](#{name})", as_markdown(texts[name][0])) for name in texts))
    yield "## Common flags"
    yield parameters_table(parameter for parameter in commands["status"].params if parameter.opts[0] in COMMON_FLAGS)
    for name, command in commands.items():
        yield f"## `{name}`"
        yield from map(as_markdown, texts[name])
        settings = SERVERS[name].model_fields if name in SERVERS else {}
        own = [p for p in command.params if not p.hidden and p.opts[0] not in COMMON_FLAGS and p.name not in settings]
        if own:
            yield parameters_table(own)
        if settings:
            kinds = (link(kind, "cli.md") for kind in SERVERS[name].__mro__ if kind in HOMES)
            yield f"It takes a flag for each of these settings: {'; '.join(kinds)}."
        if lacking := [flag for flag in COMMON_FLAGS if not any(flag in p.opts for p in command.params)]:
            yield as_markdown(f"Of the common flags, it lacks {', '.join(lacking)}.")


def routes_page() -> Iterator[str]:
    by_tag: dict[str, list[tuple[str, str]]] = {}
    for path, methods in build_routes().openapi()["paths"].items():
        for method, operation in methods.items():
            row = f"`{method.upper()} {path.removeprefix(API)}`", as_markdown(operation.get("description", ""))
            by_tag.setdefault(operation["tags"][0], []).append(row)
    yield "## Routes"
    for tag, rows in by_tag.items():
        yield f"### {tag}"
        yield table(("Route", "What it does"), rows)


def page_texts() -> dict[Path, str]:
    generated = {"cli.md": commands_page(), "http-api.md": routes_page(), **{page: model_page(page) for page in PAGES}}
    texts = {}
    for page, blocks in generated.items():
        introduction = (FOLDER / page).read_text().partition(MARKER)[0]
        texts[FOLDER / page] = introduction + MARKER + "".join(f"\n{block}\n" for block in blocks)
    return texts


if __name__ == "__main__":
    for path, text in page_texts().items():
        path.write_text(text)
