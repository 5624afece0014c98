"""Datasets without masks."""

from itertools import chain
from pathlib import Path

import numpy as np

from ltss_data.datasets.dataset import Dataset, Instances, Split
from ltss_data.formats.core.label_cells import label_key
from ltss_data.formats.core.layout import SPLITS, Labelled, Labels, Layout, image_ids, stem_of
from ltss_data.labels.classes import IGNORE, ClassTable, parse_number
from ltss_data.labels.options import ReadOptions
from ltss_data.stats.counts import ClassCounts
from ltss_data.stats.measures import Distribution
from ltss_data.support.errors import InputError
from ltss_data.support.progress import log


class LabelDataset(Dataset):
    """Each image's classes, from a list or from the folders that the images lie in."""

    def __init__(self, path: Path, options: ReadOptions, labels: Labels, classes: ClassTable | None) -> None:
        super().__init__(path, options, labels.format, [split for split in SPLITS if split in labels.splits])
        self.labelled, self.declared = labels.splits, classes or _found_classes(list(labels.splits.values()))

    def _read_split(self, name: str) -> Split:
        classes = self.declared.ignoring(self.options.ignored)
        return Split(
            str(self.path), classes, _count_labels(self.path, self.labelled[name], classes, self.declared.names)
        )


class BoxDataset(Dataset):
    """A detection export, which says what each image holds and not which pixels."""

    def __init__(self, path: Path, options: ReadOptions, layout: Layout, classes: ClassTable | None) -> None:
        super().__init__(path, options, layout.format, [split for split in SPLITS if split in layout.splits])
        declared = layout.adopting(classes, "The class table") if classes else layout.encodings["declared"]
        self.layout = layout
        self.classes = declared.ignoring(map(layout.stored_value, [*options.ignored, *layout.ignore]))
        log.warning(f"{path} has boxes but no outlines, so it has no pixel level and cannot be trained on.")

    def _read_split(self, name: str) -> Split:
        values, counted = self.layout.splits[name]().instances, self.layout.instance_values
        assert values is not None and counted is not None
        instances, ids = Instances.of(self.classes, counted, values), sorted(values)
        background = [label for label, title in enumerate(self.classes.names[:1]) if title == "background"]
        labels = [[*background, *instances.of_image[image_id]] for image_id in ids]
        rows = np.repeat(np.arange(len(ids)), list(map(len, labels)))
        counts = ClassCounts.from_entries(ids, self.classes.names, rows, np.fromiter(chain(*labels), int))
        return Split(f"{self.path} ({name})", self.classes, counts, instances=instances)


class ScannedTable(Dataset):
    """The Parquet table of an earlier scan."""

    def __init__(self, path: Path, counts: ClassCounts) -> None:
        super().__init__(path, ReadOptions(), "table", ["train"])
        self.counts = counts

    def _read_split(self, name: str) -> Split:
        return Split(str(self.path), ClassTable.numbered(self.counts.names), self.counts)


class CountTable(Dataset):
    """Per-class weights alone."""

    def __init__(self, path: Path, weights: Distribution, options: ReadOptions) -> None:
        super().__init__(path, options, "counts", ["train"])
        classes = ClassTable.numbered(weights.names).ignoring(options.ignored)
        kept = [number for number, train_id in classes.numbers.items() if train_id >= 0]
        self.weights = Distribution(
            classes.names, weights.images, {level: column[kept] for level, column in weights.weights.items()}
        )

    def distribution(self, split: str | None = None) -> Distribution:
        self.require_split(split or "train")
        return self.weights

    def _read_split(self, name: str) -> Split:
        raise InputError(f"{self.path} has counts per class but no images. Name the dataset that it counts.")


def _found_classes(labelled: list[Labelled]) -> ClassTable:
    labels = {label for split in labelled for labels in split.values() for label in labels}
    numbers = {label: parse_number(label) for label in labels}
    if None in numbers.values():
        return ClassTable(sorted(labels))
    ordered = sorted({number for number in numbers.values() if number is not None})
    return ClassTable(list(map(str, ordered)), {number: train_id for train_id, number in enumerate(ordered)})


def _count_labels(path: Path, labelled: Labelled, classes: ClassTable, all_names: list[str]) -> ClassCounts:
    """A label is a class's number or name. `all_names` includes the classes that are ignored."""
    by_name = dict.fromkeys(all_names, IGNORE) | {name: train_id for train_id, name in enumerate(classes.names)}
    by_name = {label_key(name): train_id for name, train_id in by_name.items()} | by_name
    train_ids = {}
    for label in {label for labels in labelled.values() for label in labels}:
        named = by_name.get(label, by_name.get(label_key(label)))
        train_ids[label] = classes.numbers.get(parse_number(label), named)  # type: ignore[arg-type]
        if train_ids[label] is None:
            image = next(image for image, labels in labelled.items() if label in labels)
            raise InputError(
                f"{path}: the label '{label}' of {image} is not in the class table. Add it, or pass --ignore {label}."
            )
    folders = [image[: image.rfind("/") + 1] for image in labelled]
    stems = [stem_of(image[len(folder) :]) for image, folder in zip(labelled, folders)]
    by_id = dict(sorted(zip(image_ids(folders, stems, list(labelled)), labelled.values())))
    rows = np.repeat(np.arange(len(by_id)), [len(labels) for labels in by_id.values()])
    entries = np.array([train_ids[label] for labels in by_id.values() for label in labels], int)
    return ClassCounts.from_entries(list(by_id), classes.names, rows[entries >= 0], entries[entries >= 0])
