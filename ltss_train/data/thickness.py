"""Finding the classes that shrinking an image to the training size would wipe out."""

import numpy as np
from numba import njit

from ltss_data.datasets.dataset import Split
from ltss_data.support.parallel import map_chunks

SHRINK = 4  # an image that shrinks by less keeps whatever can be told from a slip of the brush
SPECK = 16  # a class with fewer pixels in an image is no evidence
SAMPLE = 5  # images of each class


def vanishing_classes(split: Split, size: int, max_size: int) -> dict[int, float]:
    """Each class that would vanish in half of its images or more, and how many pixels across it is there."""
    counts = split.counts
    if split.listing is None or counts.sizes is None or counts.pixels is None:
        return {}
    shrinks = np.maximum(counts.sizes.min(axis=1) / size, counts.sizes.max(axis=1) / max_size)
    samples = {}
    for label in np.unique(counts.classes[shrinks[counts.rows] >= SHRINK]).tolist():
        holders = counts.rows[(counts.classes == label) & (counts.pixels >= SPECK)]
        sample = holders[np.linspace(0, len(holders) - 1, min(SAMPLE, len(holders))).astype(int)]
        if 2 * np.count_nonzero(shrinks[sample] >= SHRINK) >= len(sample) > 0:
            samples[label] = sample.tolist()

    def measure(rows: list[int]) -> dict[int, np.ndarray]:
        return {row: thickness(split.label_map(counts.ids[row]), len(counts.names)) for row in rows}

    measured: dict[int, np.ndarray] = {}
    shrunk = sorted({row for sample in samples.values() for row in sample if shrinks[row] >= SHRINK})
    for part in map_chunks(measure, shrunk, "Measuring objects", split.workers()):  # type: ignore[arg-type]
        measured |= part
    # A class vanishes under one pixel across, or two where the image shrinks so much that tiles gain a lot.
    least = np.minimum(2, shrinks / SHRINK) * shrinks
    vanishing = {}
    for label, sample in samples.items():
        thin = [row for row in sample if row in measured and measured[row][label] < least[row]]
        if 2 * len(thin) >= len(sample):
            vanishing[label] = float(np.median([measured[row][label] for row in thin]))
    return vanishing


@njit(cache=True, nogil=True)
def thickness(labels: np.ndarray, classes: int) -> np.ndarray:
    """(C,) 4·area / perimeter: a square's side, or twice a line's width. More objects do not raise it."""
    areas, edges = np.zeros(classes + 1, np.int64), np.zeros(classes + 1, np.int64)  # IGNORE indexes the last
    height, width = labels.shape
    for row in range(height):
        start = 0
        for column in range(width):
            label = labels[row, column]
            if row == 0 or labels[row - 1, column] != label:
                edges[label] += 2  # each top edge has a bottom edge
            if column == width - 1 or labels[row, column + 1] != label:
                edges[label] += 2
                areas[label] += column + 1 - start
                start = column + 1
    return (4 * areas / np.maximum(edges, 1))[:-1]
