"""`icebin serve`."""

from typing import Annotated

import typer

from cli.output import notices
from cli.output.terminal import Styled
from cli.session import Session


def serve(
    context: typer.Context,
    port: Annotated[
        int | None, typer.Option(metavar="N", help="8181 unless set; 0 takes a free one.")
    ] = None,
    host: Annotated[str | None, typer.Option(metavar="ADDRESS", help="127.0.0.1 unless set.")] = None,
    upstream: Annotated[
        str | None,
        typer.Option(metavar="URL", help="The REST catalog to protect. Otherwise an embedded one."),
    ] = None,
) -> None:
    """Run the gateway, a purge worker and the schedule, until Ctrl-C.

    Examples:
      icebin serve
      icebin serve --port 9000 --upstream https://catalog.example.com
    """
    # These take seconds to import, which no other command must pay.
    from gateway.serving.serve import serve as run
    from lifecycle.settings.loading import load_settings

    def announce(url: str) -> None:
        Session.of(context).renderer.one(
            {"url": url}, lambda _: [["Icebin is serving at ", Styled(url, "bold")]]
        )
        notices.tell("Give your engine that as its REST catalog URI, drop a table, and run: icebin list")

    run(load_settings({"port": port, "host": host, "upstream.url": upstream}), announce)
