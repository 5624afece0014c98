"""Every strategy on a synthetic source of COCO-Stuff's size and of ten times that, beside a scan of that many masks."""

import numpy as np
from PIL import Image

from common import LTSS, multiply, real, run, timed
from ltss_data import build_control, build_subset, open_dataset, split_dataset
from ltss_data.datasets.benchmarks import load_benchmark
from ltss_data.stats.parquet import write_counts
from ltss_data.support.files import write_csv
from masks import encoded
from sources import synthetic_source


def strategies(scratch, scale):
    counts = synthetic_source("coco-stuff-lt", scale)
    write_counts(scratch / "source.parquet", counts)
    write_csv(
        scratch / "wanted.csv",
        {"name": counts.names, "count": np.array(load_benchmark("coco-stuff-lt").image_counts) * scale},
    )
    (scratch / "list.txt").write_text("\n".join(counts.ids[::3]))
    dataset = open_dataset(scratch / "source.parquet")
    greedy = build_subset(dataset, 0.669)
    return {
        "greedy": lambda: build_subset(dataset, 0.669),
        "greedy, pixel level": lambda: build_subset(dataset, 0.669, level="pixel"),
        "largest": lambda: build_subset(dataset, 0.669, strategy="largest"),
        "largest, downward": lambda: build_subset(dataset, 0.45, strategy="largest"),
        "match": lambda: build_subset(dataset, match=scratch / "wanted.csv"),
        "control": lambda: build_control(dataset, greedy),
        "from a list": lambda: build_subset(dataset, from_list=scratch / "list.txt"),
        "split": lambda: split_dataset(dataset),
    }


def subsets(scratch, count):
    run(*LTSS, "gini", real("ade20k-4class-masks"), workspace=scratch / "compile")
    folder = multiply(encoded(scratch / "sources", ".png", Image.fromarray), scratch / "masks", 118_287)
    print(f"| Scan 118,287 masks | | {run(*LTSS, 'gini', folder, workspace=scratch / 'work')[0]:.3g} s | | |")
    usual = strategies(scratch, 1)
    seconds = {name: min(timed(build)[0] for _ in range(2)) for name, build in usual.items()}  # the first loads kernels
    for name, build in strategies(scratch, 10).items():
        larger = timed(build)[0]
        print(
            f"| {name} | | {seconds[name]:.2g} s | | {larger:.3g} s at ten times the size "
            f"({larger / seconds[name]:.0f}x) |",
            flush=True,
        )
