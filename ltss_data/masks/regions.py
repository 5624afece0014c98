"""The connected regions of a label map, and their outlines."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numba import njit

SPECK = 64  # pixels

Point = tuple[int, int]  # x, y


class Patch(NamedTuple):
    top: int
    left: int
    inside: np.ndarray  # (h, w) bool

    @property
    def window(self) -> tuple[slice, slice]:
        height, width = self.inside.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)

    def paint(self, canvas: np.ndarray, value: int) -> None:
        """It may reach over any edge."""
        _paint(canvas, np.ascontiguousarray(self.inside).view(np.uint8), self.top, self.left, canvas.dtype.type(value))


@njit(cache=True, nogil=True)
def _paint(canvas: np.ndarray, inside: np.ndarray, top: int, left: int, value: np.generic) -> None:
    start, stop = max(0, -left), min(inside.shape[1], canvas.shape[1] - left)
    for row in range(max(0, -top), min(inside.shape[0], canvas.shape[0] - top)):
        chosen, pixels = inside[row, start:stop], canvas[top + row, left + start :]
        for column in range(stop - start):
            old = pixels[column]  # read in any case, so that the loop has no branch
            pixels[column] = value if chosen[column] else old


def regions_of(labels: np.ndarray) -> Iterator[tuple[int, Patch]]:
    """Each with its class. A class's specks make one region together, so that a person can delete them at once."""
    numbers, found = _number_regions(np.ascontiguousarray(labels, np.int32))
    classes, areas = found[:, 0], found[:, 1]
    groups = np.where(areas < SPECK, -1 - classes, np.arange(len(found)))
    order = np.argsort(groups, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        (top, left), (bottom, right) = found[members, 2:4].min(0).tolist(), found[members, 4:].max(0).tolist()
        inside = np.isin(numbers[top : bottom + 1, left : right + 1], members)
        yield int(classes[members[0]]), Patch(top, left, inside)


@njit(cache=True, nogil=True)
def _number_regions(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's region, and for each region its class, area, top, left, bottom and right."""
    height, width = labels.shape
    numbers, stack = np.full((height, width), -1, np.int32), np.empty(labels.size, np.int32)
    found = [(0, 0, 0, 0, 0, 0) for _ in range(0)]
    for seed in range(labels.size):
        top, left = divmod(seed, width)
        if numbers[top, left] >= 0:
            continue
        label, area, bottom, right = int(np.int64(labels[top, left])), 0, top, left
        numbers[top, left], stack[0], waiting = len(found), seed, 1
        while waiting:
            waiting -= 1
            y, x = divmod(np.int64(stack[waiting]), width)
            area, left, bottom, right = area + 1, min(left, x), max(bottom, y), max(right, x)
            for row in range(max(0, y - 1), min(height, y + 2)):
                for column in range(max(0, x - 1), min(width, x + 2)):
                    if numbers[row, column] < 0 and labels[row, column] == label:
                        numbers[row, column], stack[waiting] = len(found), row * width + column
                        waiting += 1
        found.append((label, area, top, left, bottom, right))
    return numbers, np.array(found)


def runs_of(inside: np.ndarray) -> np.ndarray:
    """The lengths of the runs, row by row. The first lies outside."""
    edges = np.flatnonzero(np.diff(inside.ravel(), prepend=False))
    return np.diff(edges, prepend=0, append=inside.size)


def from_runs(runs: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(shape)


def outlines_of(patch: Patch) -> Iterator[np.ndarray]:
    """(N, 2) polygons through the pixels of its rim. Filled with their edges, they give exactly the patch."""
    from contourpy import contour_generator

    inside = np.pad(patch.inside, 1)
    contours = contour_generator(z=inside.astype(np.float32), fill_type="OuterOffset")
    for points, offsets in zip(*contours.filled(0.99, 2)):
        outer, *holes = (
            list(map(tuple, ring.tolist())) for ring in np.split(np.rint(points).astype(int), offsets[1:-1])
        )
        yield _corners(np.array(_with_holes(outer, holes, inside))) + np.array([patch.left, patch.top]) - 1


def _with_holes(outer: list[Point], holes: list[list[Point]], inside: np.ndarray) -> list[Point]:
    """A polygon has no holes, so it visits each by a line down through the region's own pixels, and goes back."""
    detours = defaultdict(list)
    for hole in holes:
        start = min(range(len(hole)), key=lambda place: hole[place][1])
        x, y = hole[start]
        while inside[y - 1, x]:
            y -= 1
        detours[x, y].append([*hole[start:], *hole[: start + 1], (x, y)])
    path, ahead = [], outer[::-1]
    while ahead:
        path.append(ahead.pop())
        for detour in detours.pop(path[-1], ()):
            ahead += detour[::-1]
    return path


def _corners(path: np.ndarray) -> np.ndarray:
    """Of a path that ends where it starts. There are at least three, as two would be read as a box."""
    path = path[np.append(True, np.diff(path, axis=0).any(1))]
    steps = np.sign(np.diff(path, axis=0))
    corners = path[:-1][(steps != np.roll(steps, 1, axis=0)).any(1)] if len(steps) else path
    return np.resize(corners, (max(3, len(corners)), 2))
