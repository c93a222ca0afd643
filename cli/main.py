"""The entry point of the `icebin` command."""

import sys

import typer

from lifecycle.errors import BadInput, IcebinError

app = typer.Typer()


@app.callback()
def icebin() -> None:
    """A recycle bin for Apache Iceberg REST catalogs."""


@app.command()
def serve(port: int | None = None, host: str | None = None, upstream: str | None = None) -> None:
    """Run the gateway, a worker and the schedule."""
    from gateway.serving.serve import serve as run
    from lifecycle.settings.loading import load_settings

    settings = load_settings({"port": port, "host": host, "upstream.url": upstream})
    run(settings, lambda url: print(f"Icebin's catalog is at {url}", flush=True))


def main() -> None:
    try:
        app(prog_name="icebin")
    except IcebinError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)
