"""`icebin audit`."""

import typer

app = typer.Typer()
