"""Progress and notices. The library prints nothing: the command line, or any program, plugs in a display."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Protocol

log = logging.getLogger("ltss")


class Advance(Protocol):
    def __call__(self, amount: int = 1, status: str = "") -> None: ...


@contextmanager
def silent(description: str, total: int, done: int) -> Iterator[Advance]:
    yield lambda amount=1, status="": None


display: ContextVar[Callable[[str, int, int], AbstractContextManager[Advance]]] = ContextVar("display", default=silent)


def track(description: str, total: int, done: int = 0) -> AbstractContextManager[Advance]:
    return display.get()(description, total, done)
