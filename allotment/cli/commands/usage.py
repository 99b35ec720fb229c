"""`allot usage`: sum up what each tenant, task or group has booked and used."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import typer

from allotment.cli.arguments import JsonFlag
from allotment.cli.invocation import Invocation
from allotment.cli.render.tables import print_table
from allotment.cli.render.text import print_err, print_json, print_out
from allotment.cli.settings_flags import with_connection
from allotment.client.usage_csv import resources_in, usage_csv
from allotment.model.errors import InvalidInput
from allotment.model.quantities import format_duration
from allotment.model.usage import UsageBy, UsageRow


@with_connection
def usage(
    invocation: Invocation,
    by: Annotated[
        UsageBy, typer.Option(case_sensitive=False, help="What each row is for: a tenant, a task or a group.")
    ] = UsageBy.TENANT,
    since: Annotated[
        str, typer.Option(metavar="WHEN", help="From this age or time, such as 7d or 2030-01-01.")
    ] = "30d",
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="Up to this age or time.")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Sum up the jobs, failures, waits, and booked and used hours of each tenant, task or group."""
    if as_csv and as_json:
        raise InvalidInput("give either --csv or --json")
    rows = invocation.client.usage(by, since=since, until=until)
    if as_json:
        return print_json([{by.value: row.name, **row.model_dump()} for row in rows])
    if as_csv:
        return print(usage_csv(by, rows), end="")
    if not rows:
        return print_out("no usage")
    print_table(_table_rows(by, rows, resources_in(rows)))
    return print_err("resources are in hours, used/booked; memory and disk are in GiB-hours")


def _table_rows(by: UsageBy, rows: Sequence[UsageRow], resources: Sequence[str]) -> Iterator[Sequence[object]]:
    yield by.upper(), "JOBS", "FAILURES", "MEAN WAIT", "MAX WAIT", *map(str.upper, resources)
    for row in rows:
        waits = map(format_duration, (row.mean_wait_seconds, row.max_wait_seconds))
        yield row.name, row.jobs, row.failures, *waits, *(_hours(row, resource) for resource in resources)


def _hours(row: UsageRow, resource: str) -> str:
    used, booked = row.used_hours.get(resource), row.booked_hours.get(resource)
    return "/".join(map(_number, (used, booked))) if used or booked else ""


def _number(hours: float | None) -> str:
    if not hours:
        return "-"
    return "<0.001" if hours < 0.001 else f"{hours:.3f}" if hours < 1 else f"{hours:.1f}"
