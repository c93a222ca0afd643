"""The commands that listen on a port."""

import sys
from functools import partial
from typing import Annotated

import typer

from cli.output import notices
from cli.output.renderers import TextRenderer
from cli.output.terminal import Line, Styled
from cli.running import running
from cli.session import Session

Port = Annotated[int | None, typer.Option(metavar="N", help="8181 unless set; 0 takes a free one.")]
Host = Annotated[str | None, typer.Option(metavar="ADDRESS", help="127.0.0.1 unless set.")]

_CONSOLE = "The console is at /icebin/ there. For a link that signs you in: icebin console"


def serve(
    context: typer.Context,
    port: Port = None,
    host: Host = None,
    upstream: Annotated[
        str | None,
        typer.Option(metavar="URL", help="The REST catalog to protect. Otherwise an embedded one."),
    ] = None,
    gateway_only: Annotated[
        bool, typer.Option("--gateway-only", help="Leave the worker and the schedule to other processes.")
    ] = False,
    processes: Annotated[
        int | None, typer.Option(metavar="N", help="Gateway processes. 1 unless set.")
    ] = None,
) -> None:
    """Run the gateway, a purge worker and the schedule, until Ctrl-C.

    Examples:
      icebin serve
      icebin serve --port 9000 --upstream https://catalog.example.com
    """
    # This takes seconds to import, which no other command must pay.
    from gateway.serving.serve import serve as run

    flags = {"port": port, "host": host, "upstream.url": upstream, "gateway.processes": processes}
    advice = "Give your engine that as its REST catalog URI, drop a table, and run: icebin list"
    with running(flags) as settings:
        # A link is as good as the admin token, so it goes only where a person is reading and no log is kept.
        watched = sys.stderr.isatty() and settings.log.format == "text" and not gateway_only
        lines: list[Line] = [advice] if watched else [advice, _CONSOLE]
        announce = partial(_announce, context, settings.log.format, "Icebin", lines)
        run(settings, announce, gateway_only=gateway_only, invite=_invite if watched else None)


def catalog(context: typer.Context, port: Port = None, host: Host = None) -> None:
    """Run the embedded catalog alone, as an upstream for trying out separate gateways and workers.

    Examples:
      icebin catalog --port 8182
    """
    from gateway.serving.serve import serve_catalog

    with running({"port": port, "host": host}) as settings:
        serve_catalog(settings, partial(_announce, context, settings.log.format, "A plain catalog", []))


def _invite(link: str) -> None:
    notices.tell(
        "To open the console, use this link, which works once. For another: icebin console", f"  {link}"
    )


def _announce(context: typer.Context, log_format: str, what: str, advice: list[Line], url: str) -> None:
    """A log collector reads both streams, so beside JSON logs nothing is written as text."""
    renderer = Session.of(context).renderer
    if log_format == "text" or not isinstance(renderer, TextRenderer):
        renderer.one({"url": url}, lambda _: [[f"{what} is serving at ", Styled(url, "bold")]])
    if log_format == "text":
        notices.tell(*advice)
    else:
        import logging

        logging.getLogger(__name__).info("%s is serving at %s", what, url)
