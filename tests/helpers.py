import json
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from ltss_cli.app import app
from ltss_data import Evaluation, open_dataset
from ltss_data.labels.classes import ClassTable
from ltss_data.stats.counts import ClassCounts
from ltss_data.stats.parquet import write_counts

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared" / "data"
STORED = Path(__file__).with_name("stored")
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the real data is absent")
LTSS = [sys.executable, "-m", "ltss_cli"]
TINY = {"preset": "tiny", "device": "cpu", "precision": "fp32"}
SHRUNK = TINY | {"size": 64, "batch_size": 2, "decoder_layers": 1}  # for runs that need not learn much
TINY_FLAGS = ("--preset", "tiny", "--device", "cpu", "--precision", "fp32")


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def text_of(*arguments):
    result = invoke(*arguments)
    assert result.exit_code == 0, result.output
    return result.output


def ltss(*arguments):
    result = invoke(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def refusal(*arguments):
    result = invoke(*arguments)
    assert result.exit_code == 1, result.output
    return result.stderr


def drawn(path="data", image="a", split=None, **options):
    """Each pixel as the first letter of its class, with '.' for background and '?' for void."""
    from ltss_data import ReadOptions, open_dataset

    data = open_dataset(path, ReadOptions(**options)).split(split)
    letters = np.array([".", *(name[0] for name in data.classes.names[1:]), "?"])
    return ["".join(row) for row in letters[data.label_map(image)]]


def refused(*arguments):
    return " ".join(refusal("gini", *arguments or ["data"]).split())


def save(path, pixels, dtype=np.uint8, palette=None, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(np.array(pixels, dtype))
    if palette is not None:
        image.putpalette(np.array(palette, np.uint8).tobytes())
    image.save(path, **options)
    return Path(path)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode())
    return Path(path)


def stripes(*values, height=40, width=12):
    """A mask with a column of each value or colour."""
    return np.repeat(np.repeat(np.array(values)[None], height, axis=0), width, axis=1)


def photo(path, like, **options):
    """Noise, different for each path, of a mask's size."""
    rng = np.random.default_rng(list(str(path).encode()))
    return save(path, rng.integers(256, size=(*np.shape(like)[:2], 3)), **options)


def counts_of(*images, classes=None):
    """From each image's classes. Every class covers a tenth of the image."""
    rows = np.repeat(np.arange(len(images)), [len(labels) for labels in images])
    labels = np.array([label for own in images for label in own], int)
    names = [str(label) for label in range(classes or labels.max() + 1)]
    ids = [f"{row:05}" for row in range(len(images))]
    return ClassCounts.from_entries(ids, names, rows, labels, np.full(len(labels), 10), np.full((len(ids), 2), 10))


def plain_gini(weights):
    """The mean absolute difference over twice the mean."""
    weights = np.asarray(weights, float)
    return np.abs(weights[:, None] - weights).mean() / (2 * weights.mean())


def first_batch(stages):
    """A new learner on the CPU, and the batch of its first step."""
    from ltss_train.data.loader import Batches
    from ltss_train.engine.step import Learner
    from ltss_train.engine.training import first_model
    from ltss_train.processes import Processes

    processes = Processes.join("cpu")
    batches = Batches(stages.split, stages.settings, stages.pastes).load(stages.sampler, 0, processes, 0)
    return Learner(first_model(stages), stages, processes), next(batches)


def snapshot(*folders):
    return {path: path.read_bytes() for folder in folders for path in Path(folder).rglob("*") if path.is_file()}


def quick_run(data, out="run", **settings):
    """A run of two steps, for tests of what surrounds training."""
    from ltss_train import train

    return train(data, out=out, **TINY | {"model": "semantic-fpn", "steps": 2} | settings)


def numbered(classes):
    return ClassTable.numbered(map(str, range(classes)))


def build_model(settings, classes):
    return settings.build(numbered(classes))


def evaluation_of(confusion, weights=None):
    weights = np.arange(confusion.classes, 0, -1) if weights is None else np.array(weights)
    return Evaluation(confusion, list(map(str, range(confusion.classes))), {"image": weights, "pixel": weights})


def random_counts(seed, images=1500, classes=25):
    rng = np.random.default_rng(seed)
    rows, labels = np.nonzero(rng.random((images, classes)) < 0.3 * 0.87 ** np.arange(classes))
    ids, names = [f"{row:05}" for row in range(images)], [f"c{label}" for label in range(classes)]
    return ClassCounts.from_entries(
        ids, names, rows, labels, rng.integers(1, 400, len(rows)), np.full((images, 2), 100)
    )


def table(counts):
    write_counts(Path("source.parquet"), counts)
    return open_dataset("source.parquet")
