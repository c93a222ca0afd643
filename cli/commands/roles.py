"""`icebin role`."""

import typer

app = typer.Typer()
