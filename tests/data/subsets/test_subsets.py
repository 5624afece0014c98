import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import spearmanr

from helpers import (
    SHARED,
    counts_of,
    ltss,
    needs_shared,
    plain_gini,
    random_counts,
    refusal,
    save,
    stripes,
    table,
    text_of,
    write,
)
from ltss_data import InputError, build_control, build_subset, open_dataset, read_manifest
from ltss_data.datasets.benchmarks import FOLDER, load_benchmark
from ltss_data.stats.counts import ClassCounts
from ltss_data.subsets.greedy import _one_pass
from ltss_data.subsets.problem import Problem, seeded_order
from sources import synthetic_source

ADE = SHARED / "image-labels" / "ade20k-150-train.txt"


def test_a_greedy_pass_by_hand():
    # Class 2 is cut to its curve of 1, and its image reserved. Class 1 then loses images until Gini passes 0.37.
    counts = counts_of([0, 1, 2], [0, 1, 2], [0, 1], [0, 1], [0], [0], [0], [0])
    problem = Problem.of(counts, "image", 1, None, 0)
    kept, reached = _one_pass(problem, *problem.holders(), np.array([2, 1, 0]), np.array([1.0, 1, 8]), 0.37)
    assert counts.take(problem.rows[kept]).weights().tolist() == [6, 2, 1] and reached == pytest.approx(10 / 27)


@pytest.mark.parametrize("level", ["image", "pixel"])
@pytest.mark.parametrize(("strategy", "step"), [("greedy", 0.1), ("largest", 0.1), ("largest", -0.1)])
@settings(max_examples=8)
@given(st.integers(0, 1000), st.integers(1, 8))
def test_strategies_land_and_keep_every_class(level, strategy, step, seed, floor):
    counts = random_counts(seed)
    target, options = plain_gini(counts.weights(level)) + step, {"level": level, "min_images": floor, "seed": seed}
    manifest = build_subset(table(counts), target, strategy=strategy, **options)
    subset = counts.select(manifest.train)
    assert -1e-12 <= (plain_gini(subset.weights(level)) - target) * np.sign(step) <= 0.001
    assert (subset.weights() >= np.minimum(floor, counts.weights())).all()
    assert manifest.statistics["rank_correlation"] == pytest.approx(
        spearmanr(counts.weights(level), subset.weights(level))[0]
    )
    assert manifest == build_subset("source.parquet", target, strategy=strategy, **options)
    control = counts.select(build_control("source.parquet", manifest).train)
    assert len(control) == len(subset) and (control.weights() >= np.minimum(floor, counts.weights())).all()


@pytest.mark.parametrize("strategy", ["greedy", "largest"])
@pytest.mark.parametrize("limit", [None, 100])
def test_the_stated_range_can_be_reached(strategy, limit):
    dataset = table(random_counts(0))
    with pytest.raises(InputError, match="out of reach") as error:
        build_subset(dataset, 0.99, strategy=strategy, max_removed=limit)
    for end in re.search(r"reaches (\S+) to (\S+)\.(?: |$)", str(error.value)).groups():
        assert len(build_subset(dataset, float(end), strategy=strategy, max_removed=limit).train) >= 1500 - (
            limit or 1500
        )


def test_a_target_below_the_source_is_an_error(scenes):
    assert "The source has 0.47" in refusal("build-subset", scenes, "--target-gini", 0.2)
    assert "one of --target-gini" in refusal("build-subset", scenes)


def test_the_seeded_order_is_pcg64s_published_stream():
    """A manifest must be the same on any machine and with any release of NumPy."""
    stream = [
        0xA30FEBCFD9C2825F,
        0x4510BDF882D9D721,
        0x0A7D3DA94ECDE8B8,
        0x043B27B61342F01D,
    ]  # NumPy's vector for seed 0
    assert seeded_order(4, 0).tolist() == np.argsort(stream).tolist() == [3, 2, 1, 0]
    assert np.random.PCG64(0).random_raw(4).tolist() == stream


@needs_shared
@pytest.mark.parametrize(("target", "least"), [(0.55, 10_880), (0.67, 0), (0.75, 14_560), (0.8, 12_110), (0.85, 9_042)])
def test_ade20k(target, least):
    dataset = open_dataset(ADE)
    for strategy in ("largest", "greedy")[: 1 + (target > 0.65)]:
        after = build_subset(dataset, target, strategy=strategy).statistics["after"]
        assert 0 <= (after["image"]["gini"] - target) * np.sign(target - 0.65) <= 0.001
        assert after["images"] >= least or strategy == "greedy"


@needs_shared
def test_matching_the_counts_of_another_subset():
    ltss("build-subset", ADE, "--target-gini", 0.8, "--seed", 7)
    wanted = ltss("gini")["image"]
    ltss("export", "--format", "csv", "--out", "counts.csv")
    matched = ltss("build-subset", "--match", "counts.csv")
    same = sum(len(set(members) & set(matched["image"]["groups"][name])) for name, members in wanted["groups"].items())
    assert same == matched["match"]["same_group"] >= 0.95 * 150
    assert matched["image"]["gini"] == pytest.approx(0.8, abs=0.002)


@pytest.mark.parametrize("level", ["image", "pixel"])
def test_matching_goes_by_name_and_keeps_the_floor(level):
    counts = random_counts(1)
    wanted = counts.take(np.arange(0, 1500, 3)).weights(level)
    wanted[-1] = 0
    rows = "".join(f"{name},{weight}\n" for name, weight in zip(counts.names[::-1], wanted[::-1]))
    path = write("wanted.csv", f"name,{'image_count' if level == 'image' else 'pixel_weight'}\n{rows}")
    subset = counts.select(build_subset(table(counts), match=path, level=level, min_images=2).train)
    assert subset.weights()[-1] >= 2
    assert np.abs(subset.weights(level) - wanted).sum() < 0.02 * wanted.sum()


@pytest.mark.parametrize(
    ("name", "published", "images"), [("coco-stuff-lt", 0.669, 40_679), ("mhp-v2-lt", 0.701, 6_931)]
)
def test_benchmarks_at_their_real_size(name, published, images):
    dataset = table(synthetic_source(name))
    assert build_subset(dataset, benchmark=name).statistics["after"]["image"]["gini"] == pytest.approx(
        published, abs=0.002
    )
    matched = build_subset(dataset, benchmark=name, match="published").statistics["after"]
    assert matched["image"]["gini"] == pytest.approx(published, abs=0.002)
    assert matched["images"] == pytest.approx(images, rel=0.01)


@pytest.mark.parametrize("name", ["coco-stuff-lt", "mhp-v2-lt"])
def test_benchmarks_from_raw_masks(name):
    from ltss_data.formats.known_readers import download_table

    definition = load_benchmark(name)
    counts, raw = (
        synthetic_source(name).take(np.arange(1200)),
        np.array(list(download_table(definition.source).numbers)),
    )
    for row in range(len(counts)):
        mask = stripes(*raw[counts.classes[counts.rows == row]], 0, height=2, width=2)
        if name == "coco-stuff-lt":
            save(f"data/annotations/train2017/{row:012}.png", mask)
        else:
            save(f"data/train/parsing_annos/{row}_01_01.png", np.dstack([mask, 0 * mask, 0 * mask]))
    output = text_of("build-subset", "data", "--benchmark", name)
    assert "Table I" in output and f"{definition.images:,}" in output and "not the authors' own" in output
    assert ltss("gini")["image"]["gini"] == pytest.approx(definition.target_gini, abs=0.002)
    assert ltss("build-subset", "--benchmark", name, "--match", "published")["images"] <= 1200


def test_somebodys_list(scenes):
    listed = write("list.txt", "Their subset\r\nfile_name\r\nimages/train/train_0003.jpg\r\n\r\ntrain_0001\r\n")
    assert read_manifest(Path(ltss("build-subset", scenes, "--from-list", listed)["manifest"])).train == [
        "train_0001",
        "train_0003",
    ]
    assert "'val_0001'" in refusal("build-subset", scenes, "--from-list", write("bad.txt", "train_0001\nval_0001\n"))


@needs_shared
@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.json")), ids=lambda path: path.stem)
def test_shipped_manifests_are_what_the_sampler_builds(path):
    shipped, source = read_manifest(path), SHARED / "ccp" if path.stem.startswith("ccp") else ADE
    options = {key: shipped.parameters[key] for key in ("target_gini", "strategy", "seed")}
    assert build_subset(source, **options).train == shipped.train
    assert ltss("gini", path.stem, "--dataset", source)["images"] == len(shipped.train)


def test_a_subset_of_a_label_list_takes_the_datasets_val(scenes):
    counts = open_dataset(scenes).split().counts
    lines = (" ".join([key, *map(str, counts.classes[counts.rows == row])]) for row, key in enumerate(counts.ids))
    listed = write("labels.txt", "\n".join(lines))
    manifest = ltss("build-subset", listed, "--classes", scenes / "classes.txt", "--target-gini", 0.55)["manifest"]
    assert ltss("gini", manifest, "--dataset", scenes, "--split", "val") == ltss("gini", scenes, "--split", "val")
    from_val = ltss("build-subset", scenes, "--split", "val", "--from-list", write("ids.txt", "val_0001"))["manifest"]
    assert open_dataset(from_val).split_names == ["train"]  # its val would be what it trains on


def test_greedy_is_not_taken_unasked_where_it_wastes_most_images():
    # As in street scenes, every class is in every image, so greedy cannot tell which images to spare.
    rng = np.random.default_rng(0)
    pixels = (rng.lognormal(0, 0.6, (300, 8)) * 300 * 0.6 ** np.arange(8)).astype(int) + 1
    rows, labels = np.nonzero(pixels)
    ids, names = [f"{row:03}" for row in range(300)], list("abcdefgh")
    source = table(ClassCounts.from_entries(ids, names, rows, labels, pixels.ravel(), np.full((300, 2), 100)))
    flags = "build-subset", source.path, "--level", "pixel", "--target-gini", 0.538
    few, most = (ltss(*flags, "--strategy", strategy)["images"] for strategy in ("greedy", "largest"))
    assert few < most / 3
    assert f"keeps only {few} of the 300 images, where {most} could stay" in refusal(*flags)
