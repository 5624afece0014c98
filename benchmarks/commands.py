"""Every command as a whole process, on synthetic scenes of a usual number and of ten times that.

The pictures and the model are tiny, so the times show what ltss itself adds for each image.
"""

import tempfile
from pathlib import Path

from common import LTSS, run
from ltss_data.datasets.synthetic import write_scenes

USUAL = 1000  # training images, with a fifth as many in val, in the pool and in the added batch
COMMANDS = [
    "scan {0}/data",
    "gini {0}/data",
    "check {0}/data",
    "report {0}/data",
    "split {0}/data --test 0.1",
    "build-subset {0}/data --target-gini 0.6",
    "export {0}/data --format detectron2",
    "add {0}/batch --to {0}/data",
    "train {0}/data --model semantic-fpn --preset tiny --steps 20 --out {0}/run",
    "eval {0}/run",
    "calibrate {0}/run",
    "compare {0}/run {0}/run/eval/val",
    "report {0}/run",
    "predict {0}/run {0}/pool",
    "mine {0}/run {0}/pool",
    "export {0}/run --format hub",
    "export {0}/run --format onnx --out {0}/onnx",
    "eval {0}/onnx",
    "predict {0}/onnx {0}/pool",
]


def times(count):
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        write_scenes(root / "data", train=count, val=count // 5)
        write_scenes(root / "batch", train=count // 5, val=count // 5, seed=1)
        (root / "batch/images/val").rename(root / "pool")
        (root / "batch/annotations/val").rename(root / "truth")
        for command in COMMANDS:
            yield run(*LTSS, *(word.format(root) for word in command.split()), workspace=root / "work")[0]


if __name__ == "__main__":
    print(f"| Command | {USUAL:,} images | {10 * USUAL:,} |\n| --- | ---: | ---: |")
    for command, usual, large in zip(COMMANDS, times(USUAL), times(10 * USUAL)):
        print(f"| `{command.replace('{0}/', '')}` | {usual:.1f} s | {large:.1f} s |", flush=True)
