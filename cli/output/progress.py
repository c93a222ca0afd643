"""The progress bar of a purge, which only a terminal gets."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cli.client import Json
from cli.output.words import size


@contextmanager
def progress_bar() -> Iterator[Callable[[Json], None]]:
    """Gives a function that shows how far a deletion's purge has got."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}"), BarColumn(24), TextColumn("{task.fields[counts]}")
    console = Console(stderr=True, soft_wrap=True)
    with Progress(
        *columns, TimeElapsedColumn(), console=console, transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("Waiting", total=None, counts="")

        def show(deletion: Json) -> None:
            job, progress = deletion["job"], deletion["progress"]
            if deletion["state"] == "purging" and progress and progress["files_total"]:
                done, total = progress["files_deleted"], progress["files_total"]
                counts = f"{done:,} of {total:,} files, {size(progress['bytes_deleted'])}"
                bar.update(task, description="Erasing", completed=done, total=total, counts=counts)
            else:
                bar.update(task, description="Planning" if job and job["state"] == "running" else "Waiting")

        yield show
