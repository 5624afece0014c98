"""A small dataset in each known layout. Each builder returns the classes, and the train ids of its stripes."""

import json

import numpy as np
from pycocotools import mask as coco

from helpers import photo, save, stripes, write

ADE = (("training", "ADE_train_00000001"), ("validation", "ADE_val_00000001"))
COCO = (("train2017", "000000000009"), ("val2017", "000000000139"))
PLAIN = (("train", "7"), ("val", "8"))


def simple(splits, mask, picture, values, classes, expected, dtype=np.uint8):
    def build(root):
        for split, stem in splits:
            save(root / mask.format(split, stem), stripes(*values), dtype)
            photo(root / picture.format(split, stem), stripes(*values))
        return classes, expected

    return build


def ade_colour(raw):
    return raw // 256 * 10, raw % 256, 77


def mhp_download(root):
    for split, stem in PLAIN:
        for person, reds in (("01", (5, 58, 0)), ("02", (0, 6, 0))):
            save(root / f"{split}/parsing_annos/{stem}_02_{person}.png", stripes(*((red, 9, 9) for red in reds)))
        picture = photo(root / f"{split}/images/{stem}.jpg", stripes(0, 0, 0))
        picture.write_bytes(picture.read_bytes()[:-200])
    return 59, [5, 6, 0]


def voc(root):
    root = root / "VOCdevkit" / "VOC2012"
    palette = np.zeros((256, 3))
    palette[[15, 255]] = (192, 128, 128), (224, 224, 192)
    for split, stem in (("train", "2007_000032"), ("val", "2007_000033")):
        save(root / f"SegmentationClass/{stem}.png", stripes(0, 15, 255), palette=palette)
        save(root / f"SegmentationObject/{stem}.png", stripes(0, 1, 2))
        photo(root / f"JPEGImages/{stem}.jpg", stripes(0, 0, 0))
        write(root / f"ImageSets/Segmentation/{split}.txt", stem + "\n")
    photo(root / "JPEGImages/2007_000001.jpg", stripes(0))
    return 21, [0, 15, -1]


def box(left, right):
    return [[left, 0, right, 0, right, 40, left, 40]]


def rle(*inside):
    encoded = coco.encode(np.asfortranarray(stripes(*inside), np.uint8))
    return {"size": encoded["size"], "counts": encoded["counts"].decode()}


def coco_file(path, picture, categories, annotations):
    image = {"id": 1, "height": 40, "width": 36} | picture
    entries = [{"id": 1, "image_id": 1} | annotation for annotation in annotations]
    write(path, json.dumps({"images": [image], "categories": categories, "annotations": entries}))


THINGS = [{"id": 3, "name": "car"}, {"id": 1, "name": "person"}]
SHAPES = [
    {"category_id": 1, "segmentation": box(0, 12)},
    {"category_id": 3, "segmentation": {"size": [40, 36], "counts": [0, 960, 480]}},
]


def instances(document, picture, stated="{1}.jpg", splits=COCO):
    def build(root):
        for split, stem in splits:
            coco_file(root / document.format(split), {"file_name": stated.format(split, stem)}, THINGS, SHAPES)
            photo(root / picture.format(split, stem), stripes(0, 0, 0))
        return 3, [1, 2, 0]

    return build


def things_with_stuff(root):
    instances("annotations/instances_{0}.json", "{0}/{1}.jpg")(root)
    for split, stem in COCO:
        categories = [{"id": 92, "name": "banner"}, {"id": 183, "name": "other"}]
        shapes = [{"category_id": 92, "segmentation": rle(0, 0, 1)}, {"category_id": 183, "segmentation": rle(1, 0, 0)}]
        coco_file(root / f"annotations/stuff_{split}.json", {"file_name": f"{stem}.jpg"}, categories, shapes)
    return 3, [0, 1, 2]


def lvis(root):
    categories = [{"id": number, "name": f"c{number}", "frequency": "r"} for number in range(1, 1204)]
    shapes = [{"category_id": 256, "segmentation": box(0, 12)}, {"category_id": 1203, "segmentation": box(12, 24)}]
    for split, stem in PLAIN:
        coco_file(
            root / f"lvis/lvis_v1_{split}.json",
            {"coco_url": f"http://example.org/train2017/{stem}.jpg"},
            categories,
            shapes,
        )
        photo(root / f"coco/train2017/{stem}.jpg", stripes(0, 0, 0))
    return 1203, [255, 1202, -1]


def panoptic(root):
    segments = [{"id": 1 + 256 * 2 + 65536 * 3, "category_id": 3}, {"id": 9, "category_id": 1}]
    for split, stem in COCO:
        entry = {"file_name": f"{stem}.png", "segments_info": segments}
        coco_file(root / f"annotations/panoptic_{split}.json", {"file_name": f"{stem}.jpg"}, THINGS, [entry])
        save(root / f"panoptic_{split}/{stem}.png", stripes((1, 2, 3), (9, 0, 0), (0, 0, 0)))
        photo(root / f"{split}/{stem}.jpg", stripes(0, 0, 0))
    return 2, [1, 0, -1]


CITY = (("train", "aachen/aachen_000000_000019"), ("val", "lindau/lindau_000000_000019"))
MHP = ([(5, 0, 0), (0, 0, 0), (58, 1, 1)], 59, [5, 0, 58])
LAYOUTS = {
    "ade20k": simple(ADE, "annotations/{}/{}.png", "images/{}/{}.jpg", (0, 1, 149), 150, [-1, 0, 148]),
    "ade20k-prepared": simple(
        ADE, "annotations_detectron2/{}/{}.png", "images/{}/{}.jpg", (0, 1, 149), 150, [0, 1, 149]
    ),
    "ade20k-full": simple(
        ADE,
        "images/ADE/{}/urban/street/{}_seg.png",
        "images/ADE/{}/urban/street/{}.jpg",
        [ade_colour(raw) for raw in (2978, 1857, 1)],
        847,
        [0, 255, -1],
    ),
    "ade20k-full-prepared": simple(
        ADE,
        "annotations_detectron2/{}/{}.tif",
        "images_detectron2/{}/{}.jpg",
        (255, 846, 65535),
        847,
        [255, 846, -1],
        np.uint16,
    ),
    "coco-stuff": simple(COCO, "annotations/{}/{}.png", "images/{}/{}.jpg", (12, 181, 255), 171, [11, 170, -1]),
    "coco-stuff-download": simple(COCO, "{}/{}.png", "{}/{}.jpg", (89, 181, 0), 171, [79, 170, 0]),
    "coco-stuff-prepared": simple(
        COCO, "annotations/{}/{}.png", "images/{}/{}.jpg", (11, 170, 255), 171, [11, 170, -1]
    ),
    "coco-stuff-mmseg": simple(
        COCO, "annotations/{}/{}_labelTrainIds.png", "images/{}/{}.jpg", (12, 170, 0), 171, [12, 170, 0]
    ),
    "mhp-v2": mhp_download,
    "mhpv2_15k": simple(PLAIN, "annotations/{}/{}.png", "images/{}/{}.jpg", *MHP),
    "LV-MHP-v2": simple(PLAIN, "{}_seg/{}.png", "{}_img/{}.jpg", *MHP),
    "mhp-m2fp": simple((("Training", "7"), ("Validation", "8")), "{}/Category_ids/{}.png", "{}/Images/{}.jpg", *MHP),
    "cityscapes": simple(
        CITY, "gtFine/{}/{}_gtFine_labelIds.png", "leftImg8bit/{}/{}_leftImg8bit.png", (7, 33, 4), 19, [0, 18, -1]
    ),
    "cityscapes-prepared": simple(
        CITY,
        "gtFine/{}/{}_gtFine_labelTrainIds.png",
        "leftImg8bit/{}/{}_leftImg8bit.png",
        (7, 18, 255),
        19,
        [7, 18, -1],
    ),
    "voc": voc,
    "coco-instances": instances("annotations/instances_{0}.json", "{0}/{1}.jpg"),
    "cvat": instances(
        "annotations/instances_{0}.json", "images/{0}/{1}.jpg", splits=(("Train", "a"), ("Validation", "a"))
    ),
    "label-studio": instances("{0}/result.json", "{0}/images/{1}.png", "../../media\\upload\\3\\{1}.png", PLAIN),
    "roboflow": instances(
        "{0}/_annotations.coco.json", "{0}/{1}.png", "{1}.png", (("train", "a_jpg.rf.1f"), ("valid", "b_jpg.rf.2e"))
    ),
    "coco-things-and-stuff": things_with_stuff,
    "lvis": lvis,
    "coco-panoptic": panoptic,
}
