"""Scanning annotation tools' exports and zip archives, as whole processes, on copies of real COCO polygons."""

import json
import os
import shutil
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from common import LTSS, multiply, real, report, run

PEERS = [sys.executable, Path(__file__).with_name("tool_peers.py")]


def drawings(count):
    """Each one's name, picture, height, width, and its polygons as (class, points), the largest first."""
    document = json.loads(real("coco-json/annotations/instances_train2017.json").read_text())
    pictures, polygons = {path.name: path for path in real("coco-json").rglob("*.jpg")}, defaultdict(list)
    for annotation in sorted(document["annotations"], key=lambda annotation: -annotation["area"]):
        for polygon in [] if annotation["iscrowd"] else annotation["segmentation"]:
            polygons[annotation["image_id"]].append((annotation["category_id"], np.reshape(polygon, (-1, 2))))
    images = [image for image in document["images"] if polygons[image["id"]]]
    for index in range(count):
        image = images[index % len(images)]
        yield f"{index:06}", pictures[image["file_name"]], image["height"], image["width"], polygons[image["id"]]


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def write_yolo(root, count):
    put(root / "data.yaml", f"train: images\nnames: {[f'c{label}' for label in range(91)]}")
    (root / "images").mkdir()
    for name, picture, height, width, polygons in drawings(count):
        os.link(picture, root / f"images/{name}.jpg")
        rows = ([label, *(points / (width, height)).round(6).ravel().tolist()] for label, points in polygons)
        put(root / f"labels/{name}.txt", "".join(" ".join(map(str, row)) + "\n" for row in rows))


def write_labelme(root, count):
    for name, _, height, width, polygons in drawings(count):
        shapes = [{"label": f"c{label}", "points": points.tolist()} for label, points in polygons]
        put(root / f"{name}.json", json.dumps({"shapes": shapes, "imageHeight": height, "imageWidth": width}))


def write_supervisely(root, count):
    for name, _, height, width, polygons in drawings(count):
        objects = [
            {"classTitle": f"c{label}", "geometryType": "polygon", "points": {"exterior": points.astype(int).tolist()}}
            for label, points in polygons
        ]
        put(
            root / f"ds/ann/{name}.jpg.json",
            json.dumps({"size": {"height": height, "width": width}, "objects": objects}),
        )


def write_cvat(root, count):
    lines = []
    for name, _, height, width, polygons in drawings(count):
        lines.append(f'<image name="{name}.jpg" height="{height}" width="{width}">')
        for label, points in polygons:
            lines.append(f'<polygon label="c{label}" points="{";".join(f"{x},{y}" for x, y in points.tolist())}"/>')
        lines.append("</image>")
    put(root / "annotations.xml", "\n".join(["<annotations>", *lines, "</annotations>"]))


def write_label_studio(root, count):
    tasks = []
    for name, _, height, width, polygons in drawings(count):
        shared = {"from_name": "tag", "type": "polygonlabels", "original_height": height, "original_width": width}
        values = (
            {"points": (100 * points / (width, height)).round(4).tolist(), "polygonlabels": [f"c{label}"]}
            for label, points in polygons
        )
        result = [shared | {"value": value} for value in values]
        tasks.append({"data": {"image": f"{name}.jpg"}, "annotations": [{"result": result}]})
    put(root / "tasks.json", json.dumps(tasks))


def tools(scratch, count):
    count //= 5
    for write in (write_yolo, write_labelme, write_supervisely, write_cvat, write_label_studio):
        name = write.__name__.removeprefix("write_")
        write(scratch / f"few-{name}", 10)
        run(*LTSS, "gini", scratch / f"few-{name}", workspace=scratch / "compile")
        write(scratch / name, count)
        peer_seconds, output = run(*PEERS, name, scratch / name)
        seconds, _ = run(*LTSS, "gini", scratch / name, workspace=scratch / f"work-{name}")
        ours = pd.read_parquet(next(scratch.glob(f"work-{name}/counts/*"))).groupby("name", observed=True).pixels.sum()
        theirs = pd.Series(json.loads(output))
        apart = (ours[theirs.index] - theirs).abs().sum() / theirs.sum()
        report(f"Scan {count:,} images of {name}", peer_seconds, seconds, f"the classes' areas are {apart:.2%} apart")


def archive(scratch, count):
    folder = multiply(sorted(real("ade20k-4class-masks").iterdir()), scratch / "data/masks", count // 5).parent
    shutil.make_archive(folder, "zip", folder)
    run(*LTSS, "gini", real("ade20k-4class-masks"), workspace=scratch / "compile")
    paths = folder, scratch / "data.zip"
    times = [[run(*LTSS, "gini", path, workspace=scratch / f"work-{turn}")[0] for path in paths] for turn in range(5)]
    report(f"Scan {count // 5:,} masks in a zip", *np.median(times, axis=0), "against their folder")
