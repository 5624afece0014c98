from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import ltss, random_counts, table, write
from ltss_data import read_manifest, split_dataset


def test_subsets_of_a_split_keep_its_val(scenes):
    split = read_manifest(Path(ltss("split", scenes / "annotations/train")["manifest"]))
    for target in (0.53, 0.55):
        subset = read_manifest(Path(ltss("build-subset", "--target-gini", target)["manifest"]))
        assert subset.val == split.val and set(subset.train) < set(split.train)
        assert ltss("gini", "--split", "val")["images"] == 12


@pytest.mark.parametrize("how", [r"^(\d{4})", "groups.csv"])
def test_groups_stay_together(how):
    counts = random_counts(0, images=200)
    write("groups.csv", "Image;Patient\n" + "".join(f"{image_id}.jpg;{image_id[:4]}\n" for image_id in counts.ids))
    manifest = split_dataset(table(counts), group_by=how)
    assert len(manifest.val) in (40, 50) and not {i[:4] for i in manifest.train} & {i[:4] for i in manifest.val}


def test_a_split_loses_no_held_out_image(scenes):
    def sizes(*flags):
        return {
            name: len(ids) for name, ids in read_manifest(Path(ltss("split", scenes, *flags)["manifest"])).lists.items()
        }

    assert sizes("--val", 0.3) == {"train": 42, "val": 18, "test": 8}
    assert sizes("--val", 0, "--test", 0.3) == {"train": 42, "val": 8, "test": 18}
    assert sizes("--split", "val", "--test", 0.5) == pytest.approx({"train": 60, "val": 4, "test": 4}, abs=1)


@settings(max_examples=15)
@given(st.integers(0, 1000))
def test_splits_keep_rare_classes_on_every_side(seed):
    counts = random_counts(seed, images=200, classes=32)
    manifest = split_dataset(table(counts), 0.2, 0.1, seed=seed)
    assert sorted(manifest.train + manifest.val + manifest.test) == counts.ids
    assert [len(ids) for ids in manifest.lists.values()] == pytest.approx([140, 40, 20], abs=2)
    for least, ids in enumerate(manifest.lists.values(), start=1):
        assert (counts.select(ids).weights()[counts.weights() >= least] > 0).all()
