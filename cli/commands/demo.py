"""`icebin demo`."""

import shlex
from contextlib import nullcontext, suppress
from typing import Annotated

import typer

from cli.output import notices, terminal
from cli.output.renderers import TextRenderer
from cli.session import Session


def demo(
    context: typer.Context,
    keep: Annotated[
        bool, typer.Option("--keep", help="Then go on serving, with tables in the bin, until Ctrl-C.")
    ] = False,
) -> None:
    """See a drop undone, a hold and a purge, on a throwaway server that touches nothing of yours.

    Examples:
      icebin demo
      icebin demo --keep
    """
    from cli.demo.stage import staged
    from cli.demo.story import Story

    renderer = Session.of(context).renderer
    as_it_happens = terminal.write if isinstance(renderer, TextRenderer) else lambda _: None
    with staged() as stage:
        story = Story(stage, as_it_happens)
        story.tell()
        if keep:
            story.fill_the_bin()
        kept = {"url": story.url, "home": str(stage.home)} if keep else None
        # When it is kept, a signal is the ordinary way to end it.
        with suppress(SystemExit) if keep else nullcontext():
            renderer.one({"steps": story.steps, "kept": kept}, lambda _: ())
            if keep:
                notices.tell(
                    "",
                    f"Icebin goes on serving at {story.url}. Ctrl-C ends it, and removes all of this.",
                    f"In another terminal: export ICEBIN_HOME={shlex.quote(str(stage.home))}",
                )
                stage.go_on_serving()
    if not keep:
        notices.tell("", "The demo has removed all that it made. To run Icebin for yourself: icebin serve")
