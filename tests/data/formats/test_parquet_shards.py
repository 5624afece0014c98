import io
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from helpers import TINY_FLAGS, ltss, refused, write
from ltss_data import open_dataset

CELL = pa.struct({"bytes": pa.binary(), "path": pa.string()})


def cell(pixels, path=None):
    file = io.BytesIO()
    Image.fromarray(np.asarray(pixels, np.uint8)).save(file, "png")
    return {"bytes": file.getvalue(), "path": path}


def shard(name, numbers, columns=("pixel_values", "label"), named=False, labelled=True):
    pictures = [np.random.default_rng(number).integers(256, size=(32, 48, 3)) for number in numbers]
    masks = [cell(np.full((32, 48), number % 3)) if labelled else None for number in numbers]
    cells = [cell(picture, f"p{number}.jpg" if named else None) for picture, number in zip(pictures, numbers)], masks
    Path("data/data").mkdir(parents=True, exist_ok=True)
    table = pa.table({column: pa.array(own, CELL) for column, own in zip(columns, cells)})
    pq.write_table(table, f"data/data/{name}.parquet", row_group_size=2)
    return pictures


@pytest.mark.parametrize(("named", "fourth"), [(True, "p3"), (False, "train-00000-of-00002-000003")])
def test_rows_are_images(named, fourth):
    pictures = shard("train-00000-of-00002", range(5), named=named)
    shard("train-00001-of-00002", [5], named=named)
    shard("validation-00000-of-00001", [6], named=named)
    shard("test-00000-of-00001", [7], labelled=False)
    write("data/id2label.json", '{"0": "road", "1": "car", "2": "bus"}')
    dataset = open_dataset("data")
    picture, labels = dataset.split().sample(fourth)
    assert dataset.split_names == ["train", "val"] and dataset.split().counts.weights().tolist() == [2, 2, 2]
    assert (picture == pictures[3]).all() and not labels.any() and dataset.split().classes.names[2] == "bus"
    assert ltss("gini", "data/data/train-00000-of-00002.parquet")["images"] == 5


def test_it_trains_and_its_counts_are_still_a_table():
    shard("train-00000-of-00001", range(6))
    shard("validation-00000-of-00001", [6, 7])
    assert ltss("check", "data")["errors"] == 0
    ltss("train", *TINY_FLAGS, "--model", "semantic-fpn", "--steps", 2)
    assert ltss("eval")["images"] == 2
    ltss("scan", "data", "--out", "counts.parquet")
    assert ltss("gini", "counts.parquet")["images"] == 6


def test_unclear_columns_and_damage_are_named():
    shard("train-00000-of-00001", [0], ("left", "right"))
    assert "left, right" in refused()
    write("data/data/train-00000-of-00001.parquet", "PAR1")
    assert "not a whole Parquet file" in refused()


def test_other_splits_and_other_uploads_do_not_join_train(caplog):
    shard("train-00000-of-00002", [0])
    shard("holdout-00000-of-00001", [1])
    assert ltss("gini", "data")["images"] == 1 and "holdout" in caplog.text and "only 1 of the 2" in caplog.text
    shard("train-00000-of-00002-9f8e", [0])
    assert "several uploads" in refused()
