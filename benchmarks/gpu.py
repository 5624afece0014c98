"""Every check and benchmark that needs a GPU. They use synthetic data, and download nothing.

Each part has a process of its own and a time limit, and one that fails does not stop the rest.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[1]
LIMIT, GRACE = 520, 15  # seconds for a part
TESTS = ["-m", "pytest", "tests/train/cuda/test_on_a_gpu.py", "--numprocesses", "4", "--tb=short", "-vv"]
PARTS = {
    "tests": [*TESTS, "-k", "not compiling"],
    "compiling": [*TESTS, "-k", "compiling"],
    **{name: ["benchmarks/run.py", name] for name in ("step", "variants", "inference", "recipes")},
}


def run_part(arguments):
    """Its output, and how it ended."""
    paths = [str(ROOT), str(ROOT / "cli"), *filter(None, [os.environ.get("PYTHONPATH")])]
    settings = {"PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": "1", "HF_HUB_OFFLINE": "1"}
    process = subprocess.Popen(
        [sys.executable, *arguments],
        cwd=ROOT,
        env={"OMP_NUM_THREADS": "1"} | os.environ | settings,
        stdout=subprocess.PIPE,
        text=True,
        process_group=0,
    )
    try:
        output, _ = process.communicate(timeout=LIMIT)
    except (subprocess.TimeoutExpired, KeyboardInterrupt):
        process.send_signal(signal.SIGINT)  # so that pytest still says what has failed
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=GRACE)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # its workers too
        return process.communicate()[0], "stopped"
    return output, "failed" if process.returncode else "passed"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"by default all: {', '.join(PARTS)}")
    parser.add_argument("--out", type=Path, default=ROOT / "build/gpu.md", help="the results are added to this file")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    if not torch.cuda.is_available():
        sys.exit("torch sees no GPU.")
    options.out.parent.mkdir(parents=True, exist_ok=True)
    machine, endings = f"{torch.cuda.get_device_name()}, torch {torch.__version__}", []
    for name in options.parts or PARTS:
        start = time.perf_counter()
        output, ending = run_part(PARTS[name])
        section = f"## {name}: {ending} in {time.perf_counter() - start:.0f} s on {machine}\n\n{output}\n"
        with options.out.open("a", encoding="utf-8") as results:
            results.write(section)
        print(section, flush=True)
        endings.append(ending)
    sys.exit(any(ending != "passed" for ending in endings))
