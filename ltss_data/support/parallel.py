"""Work on many files with all cores."""

import ctypes
import multiprocessing
import os
import platform
import signal
import sys
import threading
import traceback
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from itertools import islice
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from ltss_data.support.errors import InputError
from ltss_data.support.progress import track


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def keep_freed_memory() -> None:
    """glibc returns each large array's memory to the system, and the next array would fault it all in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # mallopt(3)
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(mmap_max, 0)


def read_ahead[T, R](read: Callable[[T], R], items: Iterable[T], ahead: int = 0) -> Iterator[R]:
    """`read` of each item, in order. Threads keep a few results ready, and never more."""
    ahead, items = ahead or min(4, available_cores() // 2) or 1, iter(items)
    with ThreadPoolExecutor(ahead) as threads:
        pending = deque(threads.submit(read, item) for item in islice(items, ahead))
        for item in items:
            pending.append(threads.submit(read, item))
            yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def write_behind[T](write: Callable[[T], object], items: Iterable[T]) -> None:
    """`write` of each item, in order, in a thread of its own while the next item is made."""
    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(lambda: object())
        for item in items:
            writing.result()
            writing = thread.submit(copy_context().run, write, item)
        writing.result()


def map_chunks[T, R](
    function: Callable[[Sequence[T]], R], items: Sequence[T], description: str, workers: int | None = None
) -> Iterator[R]:
    """`function` of each run of consecutive items, in order, with a progress bar.

    If a worker is killed, the results of the others still come before the error.
    """
    if not items:
        return
    workers = workers or available_cores()
    size = min(256, max(1, len(items) // (16 * workers)))
    chunks = [slice(start, start + size) for start in range(1, len(items), size)]

    def job(index: int) -> tuple[int, R]:
        chunk = items[chunks[index]]
        return len(chunk), function(chunk)

    # Forked workers start at once and inherit the job. Elsewhere threads serve: the decoders release the GIL.
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    spread = _in_processes if can_fork and len(chunks) > 8 else _in_threads
    with track(description, len(items)) as advance:
        yield function(items[:1])  # loads the compiled kernels once, before the workers fork
        advance()
        results = map(job, range(len(chunks))) if workers == 1 else spread(job, len(chunks), workers)
        for count, result in results:
            advance(count)
            yield result


def _in_threads[R](job: Callable[[int], R], count: int, workers: int) -> Iterator[R]:
    pool = ThreadPoolExecutor(workers)
    try:
        yield from pool.map(job, range(count))
    finally:
        pool.shutdown(cancel_futures=True)


def _in_processes[R](job: Callable[[int], R], count: int, workers: int) -> Iterator[R]:
    """Each worker has a pipe of its own. ProcessPoolExecutor shares one, and hangs if a worker dies as it writes."""
    processes: dict[Connection, BaseProcess] = {}
    try:
        for _ in range(min(workers, count)):
            pipe, process = _fork(job)
            processes[pipe] = process
        yield from _share_out(count, processes)
    finally:
        for pipe, process in processes.items():
            process.kill()
            process.join()
            pipe.close()


def _share_out(count: int, processes: dict[Connection, BaseProcess]) -> Iterator[Any]:
    waiting = deque(range(count))
    finished = {}
    due = 0  # the job whose result is yielded next
    busy: dict[Connection, int] = {}
    dead = None

    def hand_out(pipe: Connection) -> None:
        if waiting:
            busy[pipe] = waiting.popleft()
            with suppress(OSError):  # a dead worker is noticed when its answer is read
                pipe.send(busy[pipe])

    for pipe in processes:
        hand_out(pipe)
    while busy:
        ready = wait(list(busy))
        for pipe in [pipe for pipe in busy if pipe in ready]:
            index = busy.pop(pipe)
            try:
                answer = pipe.recv()
            except (EOFError, OSError):
                dead = processes[pipe]
                waiting.clear()
                continue
            if isinstance(answer, Exception):
                raise answer
            finished[index] = answer
            hand_out(pipe)
        while due in finished:
            yield finished.pop(due)
            due += 1
    if dead:
        yield from (finished[index] for index in sorted(finished))
        dead.join()
        raise InputError(
            f"A worker process was killed (exit code {dead.exitcode}), most likely for lack of memory. "
            "Run the command again with fewer --workers. Masks that were scanned need no second scan."
        )


def _fork(job: Callable[[int], Any]) -> tuple[Connection, BaseProcess]:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=_serve, args=(job, theirs), daemon=True)
    with theirs, warnings.catch_warnings():  # the workers use nothing that another thread may hold
        warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
        process.start()
    return ours, process


def _serve(job: Callable[[int], Any], pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent alone answers Ctrl-C
    keep_freed_memory()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    while True:
        index = pipe.recv()
        try:
            pipe.send(job(index))
        except Exception as error:
            error.add_note(f"In a worker process:\n{traceback.format_exc()}")
            pipe.send(error)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
