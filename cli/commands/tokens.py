"""`icebin token`."""

import typer

app = typer.Typer()
