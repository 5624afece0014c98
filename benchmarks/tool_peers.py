"""Each annotation tool's way of painting, with its library, in a process pool: tool_peers.py NAME FOLDER."""

import json
import os
import sys
from collections import Counter
from multiprocessing import get_context
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
from PIL import Image, ImageDraw
from pycocotools import mask as coco

from mask_peers import histogram

TASKS = []  # which the workers inherit


def painted(size, layers):
    labels = np.zeros(size, np.uint8)
    for label, inside in layers:
        np.copyto(labels, label, where=inside.view(bool))
    return histogram(labels, 256)


def yolo(path):
    """OpenCV, within each polygon's box, and the largest first."""
    width, height = Image.open(path.parent.with_name("images") / f"{path.stem}.jpg").size
    layers, labels = [], np.zeros((height, width), np.uint8)
    for label, *numbers in map(str.split, path.read_text().splitlines()):
        points = (np.array(numbers, np.float32).reshape(-1, 2) * np.float32([width, height])).astype(np.int32)
        left, top, across, down = cv2.boundingRect(points)
        window = labels[top : top + down, left : left + across]
        inside = cv2.fillPoly(np.zeros_like(window), [points], 1, offset=(-left, -top))
        layers.append((cv2.countNonZero(inside), int(label), window, inside))
    for _, label, window, inside in sorted(layers, key=lambda layer: -layer[0]):
        window[inside.view(bool)] = label
    return histogram(labels, 256)


def labelme(path):
    """Pillow, with a mask of the image's size for each shape."""
    content, layers = json.loads(path.read_text()), []
    for shape in content["shapes"]:
        image = Image.new("L", (content["imageWidth"], content["imageHeight"]))
        ImageDraw.Draw(image).polygon(list(map(tuple, shape["points"])), fill=1, outline=1)
        layers.append((int(shape["label"][1:]), np.asarray(image)))
    return painted((content["imageHeight"], content["imageWidth"]), layers)


def supervisely(path):
    """OpenCV, with a mask of the image's size for each shape."""
    content = json.loads(path.read_text())
    size = content["size"]["height"], content["size"]["width"]
    polygons = ((int(each["classTitle"][1:]), np.array(each["points"]["exterior"])) for each in content["objects"])
    return painted(size, ((label, cv2.fillPoly(np.zeros(size, np.uint8), [points], 1)) for label, points in polygons))


def by_pycocotools(size, polygons):
    masks = ((label, coco.decode(coco.frPyObjects([points], *size))[..., 0].T) for label, points in polygons)
    return painted(size[::-1], masks)


def cvat(row):
    image = TASKS[row]
    polygons = [(int(each.get("label")[1:]), each.get("points").replace(";", ",").split(",")) for each in image]
    size = int(image.get("height")), int(image.get("width"))
    return by_pycocotools(size, [(label, list(map(float, numbers))) for label, numbers in polygons])


def label_studio(row):
    results = TASKS[row]["annotations"][0]["result"]
    size = results[0]["original_height"], results[0]["original_width"]
    scale, values = np.array(size[::-1]) / 100, [result["value"] for result in results]
    return by_pycocotools(
        size, [(int(v["polygonlabels"][0][1:]), (v["points"] * scale).ravel().tolist()) for v in values]
    )


if __name__ == "__main__":
    count, root = globals()[sys.argv[1]], Path(sys.argv[2])
    cv2.setNumThreads(1)
    if count is cvat:
        TASKS += ElementTree.parse(root / "annotations.xml").findall("image")
    elif count is label_studio:
        TASKS += json.loads((root / "tasks.json").read_text())
    items = range(len(TASKS)) or list(root.rglob("*.txt" if count is yolo else "*.json"))
    totals = Counter()
    with get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
        for counts in pool.imap_unordered(count, items, 64):
            totals.update(counts)
    print(json.dumps({f"c{label}": pixels for label, pixels in totals.items() if label}))
