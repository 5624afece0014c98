"""Scanning and scoring, as whole processes, on real ADE20K masks and COCO annotations."""

import json
import sys
from pathlib import Path

import deflate
import numpy as np
import pandas as pd
from PIL import Image

from common import LTSS, multiply, real, report, run, timed
from ltss_data.masks.png import _read_chunks
from ltss_data.support.parallel import available_cores

PEERS = [sys.executable, Path(__file__).with_name("mask_peers.py")]
COLOURS = np.array([(0, 0, 0), (128, 64, 128), (70, 130, 180), (107, 142, 35), (220, 20, 60)], np.uint8)


def with_palette(values):
    image = Image.fromarray(values)
    image.putpalette(COLOURS.tobytes().ljust(768, b"\0"))
    return image


KINDS = {
    "grey PNG": ("opencv", ".png", Image.fromarray),
    "palette PNG": ("pillow_palette", ".png", with_palette),
    "16-bit PNG": ("opencv", ".png", lambda values: Image.fromarray(values.astype(np.uint16) * 211)),
    "colour PNG": ("opencv_colour", ".png", lambda values: Image.fromarray(COLOURS[values])),
    "uncompressed 16-bit TIFF": ("pillow", ".tif", lambda values: Image.fromarray(values.astype(np.uint16) * 211)),
}


def encoded(folder, suffix, encode):
    folder.mkdir(parents=True)
    for path in sorted(real("ade20k-4class-masks").iterdir()):
        encode(np.array(Image.open(path))).save(folder / (path.stem + suffix))
    return sorted(folder.iterdir())


def side_by_side(peer, path, workspace):
    peer_seconds, output = run(*PEERS, peer, path)
    seconds, _ = run(*LTSS, "gini", path, workspace=workspace)
    totals = pd.read_parquet(next(workspace.glob("counts/*"))).groupby("class").pixels.sum()
    assert sorted(totals) == json.loads(output.splitlines()[-1]), "the counts differ"
    return peer_seconds, seconds


def inflating_alone(sources, count):
    streams = [(_read_chunks(path.read_bytes())[b"IDAT"], 4 * np.prod(Image.open(path).size)) for path in sources]
    seconds, _ = timed(lambda: [len(deflate.zlib_decompress(stream, int(size))) for stream, size in streams])
    return seconds / len(sources) * count / available_cores()


def scan(scratch, count):
    run(*LTSS, "gini", real("ade20k-4class-masks"), workspace=scratch / "compile")
    for kind, (peer, suffix, encode) in KINDS.items():
        sources = encoded(scratch / kind / "sources", suffix, encode)
        masks = count if suffix == ".png" else count // 4
        folder = multiply(sources, scratch / kind / "masks", masks)
        workspace = scratch / kind / "work"
        peer_seconds, seconds = side_by_side(peer, folder, workspace)
        floor = f"inflating alone: {inflating_alone(sources, count):.2g} s" if suffix == ".png" else ""
        report(f"Scan {masks:,} {kind}", peer_seconds, seconds, floor)
        if kind == "grey PNG":
            again, _ = run(*LTSS, "gini", folder, workspace=workspace)
            report("The same again, unchanged", seconds, again, "against its own first run")
            serial, _ = run(*PEERS, "class_by_class", multiply(sources, scratch / "serial", count // 20))
            report("The same, against a serial loop", 20 * serial, seconds, "the loop is timed on a twentieth")


def coco(scratch, count):
    source = real("coco-json/annotations/instances_train2017.json")
    run(*LTSS, "gini", source, workspace=scratch / "compile")
    document = json.loads(source.read_text())
    images, annotations = [], []
    for copy in range(max(1, count // 500)):
        offset = copy * 10**6
        for image in document["images"]:
            images.append(image | {"id": image["id"] + offset, "file_name": f"{copy}_{image['file_name']}"})
        for annotation in document["annotations"]:
            annotations.append(annotation | {"image_id": annotation["image_id"] + offset})
    document |= {"images": images, "annotations": annotations}
    (scratch / "instances.json").write_text(json.dumps(document))
    report(
        f"Scan COCO JSON, {len(document['images']):,} images",
        *side_by_side("painted", scratch / "instances.json", scratch / "work"),
    )


def score(scratch, count):
    count //= 5
    truth = multiply(encoded(scratch / "a", ".png", Image.fromarray), scratch / "truth", count)
    shifted = encoded(scratch / "b", ".png", lambda values: Image.fromarray(np.roll(values, (9, 14), (0, 1))))
    predictions = multiply(shifted, scratch / "predictions", count)
    run(*LTSS, "eval", scratch / "a", "--predictions", scratch / "b", workspace=scratch / "compile")
    peer_seconds, output = run(*PEERS, "confusion", truth, predictions)
    for name, note in (
        ("first", "with the scan and the intervals"),
        ("second", "a second model: the truth's scan is cached"),
    ):
        seconds, _ = run(
            *LTSS, "eval", truth, "--predictions", predictions, "--out", scratch / name, workspace=scratch / "work"
        )
        totals = pd.read_parquet(scratch / name / "confusion.parquet").groupby(["truth", "prediction"]).pixels.sum()
        assert sorted(totals) == json.loads(output), "the counts differ"
        report(f"Score {count:,} predictions", peer_seconds, seconds, note)


def million(scratch, count):
    """Time and peak memory at the usual size and at ten times that."""
    sources = encoded(scratch / "sources", ".png", lambda values: Image.fromarray(values[::8, ::8]))
    peak = "import resource as r, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    peak += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    for size in (count, 10 * count):
        folder = multiply(sources, scratch / f"masks-{size}", size)
        seconds, output = run(sys.executable, "-c", peak, *LTSS, "gini", folder, workspace=scratch / "work")
        print(
            f"| Scan {size:,} small masks | | {seconds:.3g} s | | peak memory {int(output.split()[-1]) // 1024} MiB |",
            flush=True,
        )
