"""One page about a dataset or a subset."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ltss_data.datasets.check import check_dataset
from ltss_data.datasets.dataset import Dataset, Split
from ltss_data.datasets.extent import folders_of
from ltss_data.datasets.label_datasets import CountTable
from ltss_data.datasets.manifest import Subset
from ltss_data.datasets.opening import DatasetLike, as_dataset
from ltss_data.figures.overlays import class_colours
from ltss_data.figures.page import thumbnail, window_around, write_page
from ltss_data.figures.plots import distribution_figure
from ltss_data.masks.pictures import as_image
from ltss_data.stats.counts import ClassCounts
from ltss_data.stats.measures import frequency_groups, group_names
from ltss_data.support.errors import InputError
from ltss_data.support.outputs import open_output
from ltss_data.support.ragged import take_rows

RAREST_SHOWN, CROPS, COMPANIONS, FINDINGS_SHOWN = 12, 3, 5, 200


def write_dataset_report(
    dataset: DatasetLike, path: str | Path, split: str | None = None, workers: int | None = None, force: bool = False
) -> None:
    dataset = as_dataset(dataset)
    with open_output(path, folders_of(dataset), force) as temporary:
        _write(dataset, temporary, split, workers)


def _write(dataset: Dataset, path: Path, split: str | None, workers: int | None) -> None:
    split, has_images = split or dataset.main_split, not isinstance(dataset, CountTable)
    findings = defaultdict(list)
    for finding in check_dataset(dataset, workers=workers) if has_images else ():
        findings[finding.kind].append(finding)
    main = dataset.distribution(split)
    label = "subset" if isinstance(dataset, Subset) else split
    shown = {"source": dataset.source_split(split).distribution()} if isinstance(dataset, Subset) else {}
    shown[label] = main
    val = dataset.distribution("val") if "val" in dataset.split_names and split != "val" else None

    rows: list[dict[str, Any]] = [{"id": index, "name": name} for index, name in enumerate(main.names)]
    for level, weights in main.weights.items():
        for index, weight, group in zip(
            main.class_ids(level), weights.tolist(), group_names(frequency_groups(weights))
        ):
            rows[index][level] = weight, group
    rare, data = [], dataset.split(split) if has_images else None
    if data:
        images = data.counts.weights()
        rarest_first = [int(index) for index in np.argsort(images, kind="stable") if images[index]]
        rare_group = set(frequency_groups(images)["rare"])
        rare = [
            {"name": main.names[index], "images": images[index], "companions": _companions(data.counts, index, images)}
            | {"crops": _crops(data, index) if rank < RAREST_SHOWN else []}
            for rank, index in enumerate(rarest_first)
            if index in rare_group or rank < RAREST_SHOWN
        ]
    write_page(
        path,
        "dataset.html",
        title=dataset.name,
        split=split,
        summaries={name: own.summary() for name, own in (shown | ({"val": val} if val else {})).items()},
        levels=list(main.weights),
        figure=distribution_figure(shown),
        val_figure=val and distribution_figure({label: main, "val": val}, shaded=label),
        val_images=val and val.weights["image"].tolist(),
        rows=rows,
        rare=rare,
        checked=has_images,
        findings=findings,
        findings_shown=FINDINGS_SHOWN,
    )


def _companions(counts: ClassCounts, label: int, images: np.ndarray) -> list[tuple[str, float]]:
    """The classes that most often share an image with it, and in what share of its images. Ties go to the rarer."""
    together = np.bincount(
        counts.classes[take_rows(counts.offsets, counts.rows[counts.classes == label])[1]], minlength=len(images)
    )
    together[label] = 0
    return [
        (counts.names[other], together[other] / images[label])
        for other in np.lexsort((images, -together))[:COMPANIONS]
        if together[other]
    ]


def _crops(split: Split, label: int) -> list[tuple[str, Image.Image]]:
    crops = []
    for image_id in split.counts.largest_holders(label, CROPS) if split.listing else ():
        with suppress(InputError):  # the page's check reports such files
            if image_id in split.pictures:
                picture, labels = split.sample(image_id)
            else:
                labels = split.label_map(image_id)
                picture = class_colours(len(split.classes))[labels]
            crops.append((image_id, thumbnail(as_image(picture), window_around(labels == label), labels == label)))
    return crops
