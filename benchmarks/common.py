"""What the benchmarks share: real masks to copy, timing, and the table of results."""

import os
import subprocess
import sys
import time
from pathlib import Path

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
LTSS = [sys.executable, "-m", "ltss_cli"]


def real(relative):
    if not (SHARED / relative).exists():
        sys.exit(f"This benchmark reads {SHARED / relative}, which is absent.")
    return SHARED / relative


def multiply(sources, folder, count):
    """`count` hard links to the files in turn."""
    folder.mkdir(parents=True)
    for index in range(count):
        source = sources[index % len(sources)]
        os.link(source, folder / f"{index:07}{source.suffix}")
    return folder


def timed(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def run(*command, workspace=None):
    """The seconds that a whole process takes, and its output."""
    environment = os.environ | ({"LTSS_WORKSPACE": str(workspace)} if workspace else {})
    seconds, result = timed(
        lambda: subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True)
    )
    assert result.returncode == 0, result.stderr
    return seconds, result.stdout


def report(work, peer, ours, note="", unit="s"):
    print(f"| {work} | {peer:.3g} {unit} | {ours:.3g} {unit} | {peer / ours:.1f}x | {note} |", flush=True)
