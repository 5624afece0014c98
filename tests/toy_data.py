"""Tiny datasets in the toy format and in COCO JSON."""

import json

import toy_format
from helpers import photo, stripes, write

GRIDS = f"{toy_format.__name__}:Grids"  # importing it makes it known


def grids(root="data"):
    for split, count in (("train", 12), ("val", 2)):
        for number in range(count):
            labels = stripes(0, 1 if number < 6 else 0, 2 if number == 0 else 0)
            write(f"{root}/masks/{split}/{split}{number}.grid", "\n".join(" ".join(map(str, row)) for row in labels))
            photo(f"{root}/images/{split}/{split}{number}.jpg", labels)
    write(f"{root}/classes.txt", "road\ncar\nbike\n")
    return root


def coco(path):
    annotation = {"image_id": 1, "category_id": 1, "segmentation": [[0, 0, 9, 0, 9, 9]]}
    images = [{"id": 1, "file_name": "a.jpg", "height": 40, "width": 24}]
    write(path, json.dumps({"images": images, "categories": [{"id": 1, "name": "cat"}], "annotations": [annotation]}))
