"""Progress as bars on a terminal, and as occasional plain lines in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn

_SECONDS_BETWEEN_LINES = 20
_SPEED_WINDOW_SECONDS = 3600  # the remaining time needs two updates in this window, and checkpoints are far apart


class ProgressCallback(Protocol):
    """Reports that `completed` of the `total` units of `task` are done. `note` is shown after the count."""

    def __call__(self, task: str, completed: int, total: int, note: str = "") -> None: ...


@contextmanager
def show_progress(stderr: bool = False) -> Iterator[ProgressCallback]:
    """Yield a callback that displays the progress of any number of named tasks, on standard output or error."""
    console = Console(stderr=stderr)
    if not console.is_terminal:
        last_print_times: dict[str, float] = {}

        def print_line(task: str, completed: int, total: int, note: str = "") -> None:
            now = time.monotonic()
            last_print_time = last_print_times.setdefault(task, now)
            if completed == total or now - last_print_time > _SECONDS_BETWEEN_LINES:
                last_print_times[task] = now
                print(f"{task}: {completed:,}/{total:,} {note}".rstrip(), file=console.file, flush=True)

        yield print_line
        return

    columns = [
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.fields[note]}", markup=False),
    ]
    with Progress(
        *columns, console=console, speed_estimate_period=_SPEED_WINDOW_SECONDS, redirect_stdout=not stderr
    ) as progress:
        task_ids: dict[str, TaskID] = {}

        def update_bar(task: str, completed: int, total: int, note: str = "") -> None:
            if task not in task_ids:
                task_ids[task] = progress.add_task(task, note=note)
            progress.update(task_ids[task], completed=completed, total=total, note=note)

        yield update_bar
