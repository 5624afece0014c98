"""One page about a dataset or a subset."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from ltss_data.datasets.check import check_dataset
from ltss_data.datasets.dataset import Dataset, Split, telling_slice
from ltss_data.datasets.extent import folders_of
from ltss_data.datasets.label_datasets import CountTable
from ltss_data.datasets.manifest import Subset
from ltss_data.datasets.opening import DatasetLike, as_dataset
from ltss_data.figures.overlays import class_colours
from ltss_data.figures.page import thumbnail, window_around, write_page
from ltss_data.figures.plots import distribution_figure, save_pdfs
from ltss_data.masks.pictures import as_image
from ltss_data.stats.counts import ClassCounts
from ltss_data.stats.measures import Distribution, frequency_groups, group_names
from ltss_data.support.errors import InputError
from ltss_data.support.outputs import open_output
from ltss_data.support.ragged import take_rows

RAREST_SHOWN, CROPS, COMPANIONS, FINDINGS_SHOWN = 12, 3, 5, 200


def write_dataset_report(
    dataset: DatasetLike,
    path: str | Path,
    split: str | None = None,
    workers: int | None = None,
    force: bool = False,
    figures: str | Path | None = None,
) -> None:
    """`figures` is a folder that also gets the plots, as PDF files."""
    dataset = as_dataset(dataset)
    keep_out = list(folders_of(dataset))
    with open_output(path, keep_out, force) as temporary:
        plots = _write(dataset, temporary, split, workers)
        if figures:
            save_pdfs(plots, figures, keep_out, force)


def _write(dataset: Dataset, path: Path, split: str | None, workers: int | None) -> dict[str, Figure]:
    split = split or dataset.main_split
    has_images = not isinstance(dataset, CountTable)
    findings = defaultdict(list)
    if has_images:
        for finding in check_dataset(dataset, workers=workers):
            findings[finding.kind].append(finding)
    main = dataset.distribution(split)
    label = "subset" if isinstance(dataset, Subset) else split
    shown = {"source": dataset.source_split(split).distribution()} if isinstance(dataset, Subset) else {}
    shown[label] = main
    val = dataset.distribution("val") if "val" in dataset.split_names and split != "val" else None
    summaries = {name: distribution.summary() for name, distribution in shown.items()}
    plots = {"distribution": distribution_figure(shown)}
    if val:
        summaries["val"] = val.summary()
        plots["train-and-val"] = distribution_figure({label: main, "val": val}, shaded=label)
    write_page(
        path,
        "dataset.html",
        title=dataset.name,
        split=split,
        summaries=summaries,
        levels=list(main.weights),
        plots=plots,
        val_images=val and val.weights["image"].tolist(),
        rows=_class_rows(main),
        rare=_rare_classes(dataset.split(split)) if has_images else [],
        checked=has_images,
        findings=findings,
        findings_shown=FINDINGS_SHOWN,
    )
    return plots


def _class_rows(distribution: Distribution) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = [{"id": label, "name": name} for label, name in enumerate(distribution.names)]
    for level, weights in distribution.weights.items():
        groups = group_names(frequency_groups(weights))
        for label, weight, group in zip(distribution.class_ids(level), weights.tolist(), groups):
            rows[label][level] = weight, group
    return rows


def _rare_classes(split: Split) -> list[dict[str, Any]]:
    """The rare group, and at least the rarest few classes, which also get crops."""
    counts = split.counts
    images = counts.weights()
    rarest_first = [int(label) for label in np.argsort(images, kind="stable") if images[label]]
    rare_group = set(frequency_groups(images)["rare"])
    return [
        {
            "name": counts.names[label],
            "images": images[label],
            "companions": _companions(counts, label, images),
            "crops": _crops(split, label) if rank < RAREST_SHOWN else [],
        }
        for rank, label in enumerate(rarest_first)
        if label in rare_group or rank < RAREST_SHOWN
    ]


def _companions(counts: ClassCounts, label: int, images: np.ndarray) -> list[tuple[str, float]]:
    """The classes that most often share an image with it, and in what share of its images. Ties go to the rarer."""
    _, entries = take_rows(counts.offsets, counts.rows[counts.classes == label])
    together = np.bincount(counts.classes[entries], minlength=len(images))
    together[label] = 0
    return [
        (counts.names[other], together[other] / images[label])
        for other in np.lexsort((images, -together))[:COMPANIONS]
        if together[other]
    ]


def _crops(split: Split, label: int) -> list[tuple[str, Image.Image]]:
    if not split.listing:
        return []
    crops = []
    for image_id in split.counts.largest_holders(label, CROPS):
        with suppress(InputError):  # the page's check reports such files
            if image_id in split.pictures:
                picture, labels = split.view(image_id, label)
            else:
                labels = split.label_map(image_id)
                labels = labels[telling_slice(labels, label)]
                picture = class_colours(len(split.classes))[labels]
            crops.append((image_id, thumbnail(as_image(picture), window_around(labels == label), labels == label)))
    return crops
