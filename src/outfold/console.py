"""Everything shown in the terminal. Messages are never read as markup, since they quote users' text."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)
_LOG_SECONDS = 60
_bars = Progress(
    TextColumn("{task.description}", markup=False),
    BarColumn(),
    TaskProgressColumn(),
    TimeRemainingColumn(),
    console=err,
    transient=True,
    refresh_per_second=2,
    speed_estimate_period=24 * 3600,
)


def note(message: str) -> None:
    err.print(message)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    grid = Table(*header, box=None, pad_edge=False)
    for column in grid.columns:
        column.overflow = "fold"
    for row in rows:
        grid.add_row(*map(str, row))
    # A log file has no width to fit.
    page = Console(markup=False, highlight=False, emoji=False, width=None if out.is_terminal else 200)
    page.print(title, style="table.title")  # As the table's own title, it would be folded to the table's width.
    page.print(grid, "")


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"


@contextmanager
def progress(title: str, total: float) -> Iterator[Callable[..., None]]:
    """Yield a function that advances a bar, and may put a remark beside it. In a log it is one line a minute."""
    task = _bars.add_task(title, total=total)
    logged, done = time.monotonic(), 0.0
    first: list[float] = []  # The rate is taken from the first advance on, since set-up comes before it.

    def advance(amount: float, remark: str = "") -> None:
        nonlocal done, logged
        done += amount
        label = f"{title}, {remark}" if remark else title
        _bars.update(task, advance=amount, description=label)
        now = time.monotonic()
        if not first:
            first.extend((now, done))
        elif not err.is_terminal and now - logged > _LOG_SECONDS and first[1] < done < total:
            logged = now
            left = (now - first[0]) * (total - done) / (done - first[1])
            note(f"  {label}: {done / total:.0%}, {duration(left)} left")

    if err.is_terminal:
        _bars.start()
    try:
        yield advance
    finally:
        _bars.remove_task(task)
        if err.is_terminal and not _bars.tasks:
            _bars.stop()
