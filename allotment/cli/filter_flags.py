"""The flags that filter jobs, and what the commands that take them share: progress, and asking before acting."""

import functools
import inspect
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, cast

import typer

from allotment.cli.arguments import split_names
from allotment.cli.invocation import Invocation
from allotment.cli.lookup import root_named
from allotment.cli.render.cells import pluralize
from allotment.cli.render.tables import table_lines
from allotment.cli.render.text import print_err, print_json, print_out
from allotment.client.arguments import checked_states
from allotment.manifests.error_context import pointing_at
from allotment.model.errors import AllotmentError, InvalidInput
from allotment.model.queries import BulkResult, Filters, JobFilter, Progress
from allotment.model.reasons import EndReason, WaitReason
from allotment.model.records import JobState
from allotment.model.validation import suggestion, validated

StateFlag = Annotated[
    list[str] | None, typer.Option("--state", metavar="VALUE", help=f"Only these: {', '.join(JobState)}. Repeatable.")
]
YesFlag = Annotated[bool, typer.Option("--yes", "-y", help="With a filter, do not ask first.")]
DryRunFlag = Annotated[bool, typer.Option("--dry-run", help="With a filter, only show how many jobs match.")]

_METAVARS = {"task": "GLOB", "since": "WHEN", "until": "WHEN", "root": "ID", "grep": "TEXT", "reason": "CODE"}
# Seconds between two reports of progress, on a terminal and in a log.
_ON_TERMINAL, _IN_LOG = 0.2, 1.0
_SKIPS_SHOWN = 5
_REASONS = sorted({reason.value for reason in (*EndReason, *WaitReason)})


def with_filters(**renamed: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Replace a command's parameter `filters` with a flag for each field of JobFilter."""

    def flag(name: str) -> inspect.Parameter:
        about = JobFilter.model_fields[name].description
        option = typer.Option(renamed.get(name, f"--{name}"), metavar=_METAVARS.get(name, "NAME"), help=about)
        kind = inspect.Parameter.KEYWORD_ONLY
        return inspect.Parameter(f"only_{name}", kind, annotation=Annotated[str | None, option], default=None)

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(invocation: Invocation, **arguments: Any) -> None:
            given = {
                name: text for name in JobFilter.model_fields if (text := arguments.pop(f"only_{name}")) is not None
            }
            try:
                validated(JobFilter, given)
            except InvalidInput as error:
                name, _, fault = str(error).partition(": ")
                raise InvalidInput(f"{renamed.get(name, f'--{name}')}: {fault}") from None
            # Not an error, as a later release may have stored a reason that this one lacks.
            if (reason := given.get("reason", "").lower()) and reason not in _REASONS:
                print_err(f"warning: --reason: unknown reason {reason!r:.80}{suggestion(reason, _REASONS)}")
            if "root" in given:
                given["root"] = root_named(invocation.store, given["root"])
            command(invocation, filters=cast(Filters, given), **arguments)

        invocation, *own = inspect.signature(command).parameters.values()
        own = [each.replace(kind=each.KEYWORD_ONLY) for each in own if each.name != "filters"]
        run.__signature__ = inspect.Signature([invocation, *own, *map(flag, JobFilter.model_fields)])  # type: ignore[attr-defined]
        return run

    return decorate


def parse_states(texts: list[str] | None) -> list[JobState]:
    with pointing_at("--state"):
        return checked_states([name.lower() for name in split_names(texts) or ()]) if texts else []


class _ProgressLine:
    """A report on stderr of work that takes long: one line on a terminal, and a line a second elsewhere."""

    def __init__(self) -> None:
        self._period = _ON_TERMINAL if sys.stderr.isatty() else _IN_LOG
        self._due_at = time.monotonic() + self._period

    def show(self, doing: str, done: int, total: int) -> None:
        if time.monotonic() >= self._due_at:
            self._due_at = time.monotonic() + self._period
            self.clear()
            print(
                f"{doing}: {done} of {total} jobs", end="" if sys.stderr.isatty() else "\n", file=sys.stderr, flush=True
            )

    def clear(self) -> None:
        if sys.stderr.isatty():
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


@contextmanager
def showing_progress() -> Iterator[Progress]:
    line = _ProgressLine()
    try:
        yield line.show
    finally:
        line.clear()


def check_ids_or_filter(ids: list[str] | None, is_filtered: bool, dry_run: bool) -> None:
    if bool(ids) == is_filtered:
        raise InvalidInput("give either ids or a filter, such as --task or --state")
    if ids and dry_run:
        raise InvalidInput("--dry-run goes with a filter, and not with ids")


def act_on_matches(
    action: Callable[..., BulkResult], verbs: tuple[str, str], yes: bool, dry_run: bool, as_json: bool
) -> None:
    """Run one of Client's bulk actions. `verbs` are such as ("retry", "retried")."""
    verb, done = verbs

    def confirm(found: BulkResult) -> bool:
        _ProgressLine().clear()
        for line in _counts(found):
            print_err(line) if as_json else print_out(line)
        if yes:
            return True
        question = f"{verb} {pluralize(found.matched, 'job')}"
        if not sys.stdin.isatty():
            raise InvalidInput(f"there is no terminal to ask on; give --yes to {question}, or --dry-run to only look")
        return typer.confirm(f"{question.capitalize()}?", err=True)

    with showing_progress() as progress:
        result = action(dry_run=dry_run, confirm=confirm, progress=progress)
    if not (result.applied or dry_run):
        raise AllotmentError("not confirmed, so nothing was changed")
    if as_json:
        print_json(result)
    elif not result.matched:
        print_out("no jobs match")
    elif dry_run:
        for line in [*_counts(result), f"{pluralize(result.matched, 'job')} would be {done}; nothing was changed"]:
            print_out(line)
    else:
        left = f", and {len(result.skipped)} left as they were" if result.skipped else ""
        print_out(f"{pluralize(len(result.changed), 'job')} {done}{left}")
        print_skipped(result)


def print_skipped(result: BulkResult) -> None:
    alike = Counter(why.replace(job_id, "{}") for job_id, why in result.skipped.items())
    examples = {why.replace(job_id, "{}"): why for job_id, why in result.skipped.items()}
    for form, count in alike.most_common(_SKIPS_SHOWN):
        print_err(examples[form] + (f" (and {count - 1} like it)" if count > 1 else ""))


def _counts(found: BulkResult) -> list[str]:
    return table_lines([("TASK", "JOBS"), *found.by_task.items()])
