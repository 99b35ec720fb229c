"""A request for one job, as `Client.submit_many` takes it and as a file lists it."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from allotment.model.options import CheckedAmounts, Layer, Scheduling, parse_layer
from allotment.model.validation import Text


def _check_command(command: list[str]) -> list[str]:
    if not command or not command[0] or any("\0" in argument for argument in command):
        raise ValueError("must be a program and its arguments, with no NUL character")
    return command


Command = Annotated[list[str], AfterValidator(_check_command)]


class JobRequest(Scheduling):
    """A task with its arguments, or a command, with needs and any scheduling field."""

    name: Text | None = None
    task: Text | None = None
    args: list[Any] = Field(default_factory=list)
    kwargs: dict[str, Any] = Field(default_factory=dict)
    command: Command | None = None
    needs: CheckedAmounts | None = None

    @model_validator(mode="after")
    def _runs_one_thing(self) -> Self:
        if (self.task is None) == (self.command is None):
            raise ValueError("give either task or command")
        if self.command and (self.args or self.kwargs):
            raise ValueError("args and kwargs are for a task; put a command's arguments in its list")
        return self

    def layer(self) -> Layer:
        return parse_layer(self.needs, self)
