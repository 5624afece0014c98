"""Work on many files with all cores."""

import ctypes
import multiprocessing
import os
import platform
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any, TypeVar

from ltss_data.progress import track

T = TypeVar("T")
R = TypeVar("R")

_inherited_job: Callable[[slice], Any]


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def keep_freed_memory() -> None:
    """glibc returns each large array's memory to the system, and the next array would fault it all in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # mallopt(3)
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(mmap_max, 0)


def map_chunks(
    function: Callable[[Sequence[T]], R], items: Sequence[T], description: str, workers: int | None = None
) -> Iterator[R]:
    """`function` of each run of consecutive items, in order, with a progress bar."""
    if not items:
        return
    workers = workers or available_cores()
    size = min(256, max(1, len(items) // (16 * workers)))
    chunks = [slice(start, start + size) for start in range(1, len(items), size)]

    def job(chunk: slice) -> R:
        return function(items[chunk])

    with track(description, len(items)) as advance:
        yield job(slice(1))  # loads the compiled kernels once, before the workers fork
        advance()
        for chunk, result in zip(chunks, map(job, chunks) if workers == 1 else _in_pool(job, chunks, workers)):
            advance(len(items[chunk]))
            yield result


def _in_pool(job: Callable[[slice], R], chunks: list[slice], workers: int) -> Iterator[R]:
    # Forked workers start at once and inherit the job. Elsewhere threads serve: the decoders release the GIL.
    pool: Executor
    if sys.platform == "linux" and len(chunks) > 8 and not multiprocessing.current_process().daemon:
        pool = ProcessPoolExecutor(min(workers, len(chunks)), multiprocessing.get_context("fork"), _inherit, (job,))
        job = _run_inherited
    else:
        pool = ThreadPoolExecutor(workers)
    try:
        with warnings.catch_warnings():  # the workers use nothing that another thread may hold
            warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
            results = pool.map(job, chunks)
        yield from results
    finally:
        pool.shutdown(cancel_futures=True)


def _inherit(job: Callable[[slice], Any]) -> None:
    global _inherited_job
    _inherited_job = job
    keep_freed_memory()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent alone answers Ctrl-C
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _run_inherited(chunk: slice) -> Any:
    return _inherited_job(chunk)
