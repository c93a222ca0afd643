"""What every command is given: the server, and the way to show results."""

from functools import cached_property
from typing import Self

import typer

from cli.address import find_server
from cli.client import Client, Json
from cli.guessing import with_guess
from cli.output import notices
from cli.output.renderers import Renderer, TextRenderer
from cli.views import deletions
from lifecycle.errors import NotFound


class Session:
    def __init__(self) -> None:
        self.renderer: Renderer = TextRenderer()

    @classmethod
    def of(cls, context: typer.Context) -> Self:
        # Unlike `obj`, this is shared by a command and the groups above it.
        session: Self = context.meta.setdefault(__name__, cls())
        return session

    @cached_property
    def api(self) -> Client:
        return Client(find_server())

    def generations(self, ref: str, verb: str, warehouse: str | None) -> tuple[Json, list[Json]]:
        """The deletion that REF means to this verb, and the others of its name, newest first."""
        try:
            found = self.api.get("deletions/resolve", ref=ref, verb=verb, warehouse=warehouse)
        except NotFound as error:
            raise with_guess(error, self.api, ref, verb, warehouse) from None
        return found["deletion"], found["generations"]

    def resolve(self, ref: str, verb: str, warehouse: str | None) -> Json:
        """The deletion that REF means. If a name could have meant others, the user is told of them."""
        deletion, others = self.generations(ref, verb, warehouse)
        if others and not deletion["id"].startswith(ref.lower()):
            notices.tell(*deletions.choice(deletion, others))
        return deletion
