"""Synthetic class counts at the sizes of the paper's sources."""

import numpy as np

from ltss_data.datasets.benchmarks import load_benchmark
from ltss_data.stats.counts import ClassCounts
from ltss_data.stats.measures import gini

SOURCE_GINI = {"coco-stuff-lt": 0.517, "mhp-v2-lt": 0.601}  # the paper's Table I


def synthetic_source(name, scale=1):
    """The published counts, hidden among flatter images that bring the whole to the real source's size and Gini."""
    benchmark = load_benchmark(name)
    rng = np.random.default_rng(0)
    wanted = np.array(benchmark.image_counts) * scale
    size = benchmark.images * scale
    others = (benchmark.source_images - benchmark.images) * scale

    def flattened(power):
        return np.minimum(others, wanted**power / (wanted**power).sum() * wanted.sum() * others / size).astype(int)

    extra = min(map(flattened, np.linspace(0, 1, 201)), key=lambda more: abs(gini(wanted + more) - SOURCE_GINI[name]))
    holders = [
        np.concatenate([rng.choice(size, count, replace=False), size + rng.choice(others, more, replace=False)])
        for count, more in zip(wanted, extra)
    ]
    rows = rng.permutation(size + others)[np.concatenate(holders)]
    classes = np.repeat(np.arange(len(wanted)), wanted + extra)
    ids = [f"{row:012}" for row in range(size + others)]
    names = benchmark.distribution().names
    pixels = rng.integers(100, 20_000, len(rows))
    sizes = np.full((len(ids), 2), 512)
    return ClassCounts.from_entries(ids, names, rows, classes, pixels, sizes)
