"""The peers of scanning and scoring, each run as a whole process: mask_peers.py NAME PATH… prints its totals."""

import json
import os
import sys
from collections import Counter
from multiprocessing import get_context

import numpy as np


def histogram(values, bins):
    import cv2

    counts = cv2.calcHist([values], [0], None, [bins], [0, bins]).ravel()
    present = np.flatnonzero(counts)
    return dict(zip(present.tolist(), counts[present].astype(int).tolist()))


def opencv(path):
    import cv2

    values = cv2.imread(path, cv2.IMREAD_UNCHANGED)
    return histogram(values, 256 if values.itemsize == 1 else 1024)


def pillow_palette(path):
    """OpenCV turns a palette into colours, which is slower and loses the indices."""
    from PIL import Image

    return histogram(np.asarray(Image.open(path)), 256)


def opencv_colour(path):
    """Counting runs is much faster than np.unique on every pixel."""
    import cv2

    pixels = cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2RGBA).view(np.uint32).ravel()
    starts = np.append(0, np.flatnonzero(pixels[1:] != pixels[:-1]) + 1)
    colours, run_colours = np.unique(pixels[starts], return_inverse=True)
    areas = np.bincount(run_colours, np.diff(starts, append=len(pixels))).astype(int)
    return dict(zip(colours.tolist(), areas.tolist()))


def pillow(path):
    from PIL import Image

    counts = np.bincount(np.asarray(Image.open(path)).ravel())
    return {int(value): int(counts[value]) for value in np.flatnonzero(counts)}


def class_by_class(path):
    """As the paper's script counts."""
    from PIL import Image

    values = np.asarray(Image.open(path))
    return {int(value): int((values == value).sum()) for value in np.unique(values)}


def painted(image_id):
    image = COCO.imgs[image_id]
    labels = np.zeros((image["height"], image["width"]), np.uint8, order="F")
    shapes = [(COCO.annToMask(annotation), annotation["category_id"]) for annotation in COCO.imgToAnns[image_id]]
    for inside, category in sorted(shapes, key=lambda shape: -np.count_nonzero(shape[0])):
        np.copyto(labels, category, where=inside.view(bool))
    return histogram(labels.T, 256)


def confusion(path):
    import cv2

    truth = cv2.imread(path, cv2.IMREAD_UNCHANGED)
    prediction = cv2.imread(path.replace(sys.argv[2], sys.argv[3]), cv2.IMREAD_UNCHANGED)
    counts = np.bincount((truth.astype(np.uint16) << 8 | prediction).ravel())
    return {int(value): int(counts[value]) for value in np.flatnonzero(counts)}


if __name__ == "__main__":
    count = globals()[sys.argv[1]]
    if count not in (pillow, class_by_class):
        import cv2

        cv2.setNumThreads(1)
    if count is painted:
        import pycocotools.coco

        COCO = pycocotools.coco.COCO(sys.argv[2])
        items = list(COCO.imgs)
    else:
        items = [entry.path for entry in os.scandir(sys.argv[2])]
    totals = Counter()
    with get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:  # the workers inherit COCO
        results = map(count, items) if count is class_by_class else pool.imap_unordered(count, items, 64)
        for counts in results:
            totals.update(counts)
    print(json.dumps(sorted(totals.values())))
