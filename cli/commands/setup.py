"""`icebin setup`."""

import typer

app = typer.Typer()
