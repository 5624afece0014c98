"""Times ltss beside its peers and prints a Markdown table. Run nothing else meanwhile."""

import argparse
import importlib
import tempfile
from pathlib import Path

BENCHMARKS = {
    "scan": "masks",
    "coco": "masks",
    "score": "masks",
    "million": "masks",
    "tools": "tools",
    "archive": "tools",
    "subsets": "subsets",
    "loading": "training",
    "step": "training",
    "small_step": "training",
    "variants": "training",
    "inference": "training",
}
GPU_ONLY = {"recipes": "training"}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default all: {', '.join(BENCHMARKS)}")
    parser.add_argument("--masks", type=int, default=100_000)
    arguments = parser.parse_args()
    print("| Work | Peer | ltss | Ratio | Note |\n| --- | ---: | ---: | ---: | --- |")
    for name in arguments.names or BENCHMARKS:
        with tempfile.TemporaryDirectory() as scratch:
            getattr(importlib.import_module((BENCHMARKS | GPU_ONLY)[name]), name)(Path(scratch), arguments.masks)
