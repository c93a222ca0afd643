"""Working on several things in one command, where one failure must not stop the others."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from cli.client import Json
from cli.output.renderers import Renderer, View
from cli.status import Status, overall, status_of
from lifecycle.errors import IcebinError


class Result(NamedTuple):
    value: Json
    status: Status = Status.DONE


def failure(subject: Json, error: IcebinError) -> Result:
    message = " ".join([str(error), *getattr(error, "__notes__", ())])
    described: Json = {"result": "failed", "error": {"message": message, "type": error.code}}
    if error.unsettled:
        described["error"]["unsettled"] = True
    return Result(subject | described, status_of(error))


def attempt(work: Callable[[Json], Result], subject: Json) -> Result:
    try:
        return work(subject)
    except IcebinError as error:
        return failure(subject, error)


def report(renderer: Renderer, results: Iterable[Result], view: View[Json]) -> Status:
    """Shows each result, as it arrives if the format allows, and gives the status of them all."""
    statuses = []

    def values() -> Iterator[Json]:
        for result in results:
            statuses.append(result.status)
            yield result.value

    renderer.each(values(), view)
    return overall(statuses)
