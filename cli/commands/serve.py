"""The commands that listen on a port."""

from typing import Annotated

import typer

from cli.output import notices
from cli.output.terminal import Styled
from cli.session import Session

Port = Annotated[int | None, typer.Option(metavar="N", help="8181 unless set; 0 takes a free one.")]
Host = Annotated[str | None, typer.Option(metavar="ADDRESS", help="127.0.0.1 unless set.")]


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
    # These take seconds to import, which no other command must pay.
    from gateway.serving.serve import serve as run
    from lifecycle.settings.loading import load_settings

    def announce(url: str) -> None:
        Session.of(context).renderer.one(
            {"url": url}, lambda _: [["Icebin is serving at ", Styled(url, "bold")]]
        )
        notices.tell("Give your engine that as its REST catalog URI, drop a table, and run: icebin list")

    flags = {"port": port, "host": host, "upstream.url": upstream, "gateway.processes": processes}
    run(load_settings(flags), announce, gateway_only=gateway_only)


def catalog(context: typer.Context, port: Port = None, host: Host = None) -> None:
    """Run the embedded catalog alone, as an upstream for trying out separate gateways and workers.

    Examples:
      icebin catalog --port 8182
    """
    from gateway.serving.serve import serve_catalog
    from lifecycle.settings.loading import load_settings

    def announce(url: str) -> None:
        Session.of(context).renderer.one({"url": url}, lambda _: [f"A plain catalog is serving at {url}"])

    serve_catalog(load_settings({"port": port, "host": host}), announce)
