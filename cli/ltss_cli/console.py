"""The terminal: results on stdout; progress, notices and errors on stderr. Nothing printed is read as markup."""

import logging
import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING

from ltss_data.support.errors import printable
from ltss_data.support.progress import Advance, display, log

if TYPE_CHECKING:
    from rich.console import Console

LINE_EVERY = 30  # seconds between progress lines, when stderr is no terminal


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def _console(stderr: bool = False) -> "Console":
    from rich.console import Console

    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal and "COLUMNS" not in os.environ:
        console.width = 200
    return console


def _as_text(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def say(text: str = "", style: str | None = None, stderr: bool = False, every_process: bool = False) -> None:
    if not (every_process or is_first_process()):
        return
    console = _bar_console() if stderr and sys.stderr.isatty() else _console(stderr)
    console.print(_as_text(text), style=style, soft_wrap=True)


def suggest(*commands: str) -> None:
    """What is likely to come next. It goes to stderr, so that the result stays the last line of stdout."""
    say("Next: " + "\n  or: ".join(commands), "cyan", stderr=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> None:
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_header=any(header), pad_edge=False, collapse_padding=True, show_edge=False)
    for index, heading in enumerate(header):
        table.add_column(_as_text(heading), justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(_as_text, row))
    if is_first_process():
        _console().print("", table)


def show_json(document: object) -> None:
    import msgspec

    if is_first_process():
        print(msgspec.json.encode(document).decode())


class Notices(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.warnings: list[str] = []
        self.shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if message in self.shown:
            return
        self.shown.add(message)
        if record.levelno >= logging.WARNING:
            self.warnings.append(message)
            say(f"Warning: {message}", "yellow", stderr=True)
        else:
            say(message, "dim", stderr=True)


@contextmanager
def attached() -> Iterator[None]:
    """Shows the library's notices and progress."""
    if any(isinstance(handler, Notices) for handler in log.handlers):
        yield
        return
    handler = Notices()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    token = display.set(_bar if sys.stderr.isatty() and is_first_process() else _lines)
    try:
        yield
    finally:
        display.reset(token)
        log.removeHandler(handler)
        log.setLevel(level)


def warnings_so_far() -> list[str]:
    return [warning for handler in log.handlers if isinstance(handler, Notices) for warning in handler.warnings]


@contextmanager
def _bar(description: str, total: int, done: int) -> Iterator[Advance]:
    from rich import progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=20),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[status]}", markup=False),
        progress.TimeRemainingColumn(),
    )
    # Bars share one console, so that one can stand inside another.
    with progress.Progress(
        *columns, console=_bar_console(), transient=True, refresh_per_second=2, redirect_stdout=False
    ) as bar:
        task = bar.add_task(description, total=total, completed=done, status="")

        def advance(amount: int = 1, status: str = "") -> None:
            if status:
                bar.update(task, advance=amount, status=status)
            else:
                bar.advance(task, amount)

        yield advance


@cache
def _bar_console() -> "Console":
    return _console(stderr=True)


@contextmanager
def _lines(description: str, total: int, done: int) -> Iterator[Advance]:
    start = printed = time.monotonic()
    count = done
    latest = ""

    def advance(amount: int = 1, status: str = "") -> None:
        nonlocal count, latest, printed
        count += amount
        latest = status or latest
        now = time.monotonic()
        if now - printed > LINE_EVERY or (count == total and status):
            left = timedelta(seconds=round((now - start) / max(1, count - done) * (total - count)))
            parts = f"{description} {count:,}/{total:,}", latest, f"{left} left"
            say(" · ".join(filter(None, parts)), stderr=True)
            printed = now

    yield advance
