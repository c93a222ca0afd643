"""`icebin events`."""

import typer

app = typer.Typer()
