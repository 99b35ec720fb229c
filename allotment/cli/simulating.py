"""`allot simulate`: the engine on a virtual clock."""

import math
from typing import Annotated

import typer

from allotment.cli.flags import Given, Json, connected
from allotment.cli.reading import read_file
from allotment.cli.text import say_json
from allotment.model.files import pointing_at, read_plan_file
from allotment.model.quantities import parse_duration


@connected
def simulate(
    given: Given,
    path: Annotated[str, typer.Argument(metavar="FILE", help="YAML or JSON, or - for standard input.")],
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Stop the clock here, as in 90s or 2h.")] = None,
    as_json: Json = False,
) -> None:
    """Run jobs through the real engine on a virtual clock. Nothing is changed."""
    from allotment.scheduler.simulation.workload import file_workload
    from allotment.scheduler.simulation.world import World

    with pointing_at("--until"):
        stop = math.inf if until is None else parse_duration(until)
    world = World(file_workload(read_file(path, read_plan_file)))
    world.run(stop)
    jobs = {
        story.script.name: {
            "state": story.state,
            "node": run and run.booking.node,
            "gpus": run.booking.gpus if run else (),
            "started": run and run.started,
            "ended": story.ended,
        }
        for story in world.stories.values()
        for run in [story.last_run]
    }
    say_json({"jobs": jobs})
