"""How fast runs predict 640×480 photos, in torch and from ONNX. Pass the runs, or their ONNX folders.

With --release, the peer is the same run in an older release, which must be able to open it.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from common import LTSS, real, run, timed
from ltss_data import OnnxPredictor, keep_freed_memory
from ltss_data.runs.exports import is_onnx_export
from ltss_train import Predictor, export_onnx

SIZE = 640, 480


def write_photos(folder, count):
    folder.mkdir()
    for path in sorted(real("coco-tail-pool/photos").iterdir())[:count]:
        Image.open(path).convert("RGB").resize(SIZE).save(folder / f"{path.stem}.jpg", quality=90)
    return folder


def command_seconds(ltss, model, photos, scratch):
    """For each further photo, so without the start."""
    seconds = []
    for images in (min(photos.iterdir()), photos):
        seconds.append(run(*ltss, "predict", model, images, "--out", scratch / "out", workspace=scratch / "work")[0])
        shutil.rmtree(scratch / "out")
    return (seconds[1] - seconds[0]) / (len(list(photos.iterdir())) - 1)


def call_seconds(predictor, photos):
    pictures = [np.asarray(Image.open(path)) for path in sorted(photos.iterdir())]
    return statistics.median(timed(lambda: predictor(picture))[0] for picture in pictures)  # noqa: B023


def stream_seconds(predictor, photos):
    pictures = [(path, np.asarray(Image.open(path))) for path in photos.iterdir()]
    return timed(lambda: list(predictor.stream(pictures)))[0] / len(pictures)


def measure(model, count, release, scratch):
    photos, exported = write_photos(scratch / "photos", count), scratch / "onnx"
    if is_onnx_export(model):
        yield "`predict`, ONNX", command_seconds(LTSS, model, photos, scratch)
        yield "`OnnxPredictor`", call_seconds(OnnxPredictor.load(model), photos)
        yield "`OnnxPredictor`, for many", stream_seconds(OnnxPredictor.load(model, for_many=True), photos)
        return
    export_onnx(model, exported)
    if release:
        start = f"import sys; sys.path[:0] = {[str(release), str(release / 'cli')]}; import ltss_cli.__main__"
        yield f"`predict`, {release.name}", command_seconds([sys.executable, "-c", start], model, photos, scratch)
    yield "`predict`", command_seconds(LTSS, model, photos, scratch)
    yield "`predict`, ONNX", command_seconds(LTSS, exported, photos, scratch)
    yield "`Predictor`", call_seconds(Predictor.load(model), photos)
    yield "`OnnxPredictor`", call_seconds(OnnxPredictor.load(exported), photos)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--photos", type=int, default=20)
    parser.add_argument("--release", type=Path, help="a checkout of it")
    options = parser.parse_args()
    keep_freed_memory()
    print("| Run | Way | Seconds a photo | Photos a second |\n| --- | --- | ---: | ---: |")
    for model in options.runs:
        with tempfile.TemporaryDirectory() as scratch:
            for way, seconds in measure(model, options.photos, options.release, Path(scratch)):
                print(f"| {model.name} | {way} | {seconds:.3f} | {1 / seconds:.1f} |", flush=True)
