"""Datasets without masks."""

from itertools import chain
from pathlib import Path

import numpy as np

from ltss_data.datasets.dataset import Dataset, Instances, Split
from ltss_data.formats.label_lists import Labelled, count_labels, found_classes
from ltss_data.formats.layout import SPLITS, Layout
from ltss_data.labels.classes import ClassTable
from ltss_data.labels.options import ReadOptions
from ltss_data.stats.counts import ClassCounts
from ltss_data.stats.measures import Distribution
from ltss_data.support.errors import InputError
from ltss_data.support.progress import log


class LabelDataset(Dataset):
    """Each image's classes, from a list or from the folders that the images lie in."""

    def __init__(
        self, path: Path, options: ReadOptions, format: str, splits: dict[str, Labelled], classes: ClassTable | None
    ) -> None:
        super().__init__(path, options, format, [split for split in SPLITS if split in splits])
        self.labelled, self.declared = splits, classes or found_classes(list(splits.values()))

    def _read_split(self, name: str) -> Split:
        classes = self.declared.ignoring(self.options.ignored)
        return Split(
            str(self.path), classes, count_labels(self.path, self.labelled[name], classes, self.declared.names)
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

    def __init__(self, path: Path) -> None:
        super().__init__(path, ReadOptions(), "table", ["train"])

    def _read_split(self, name: str) -> Split:
        from ltss_data.stats.parquet import read_counts

        counts = read_counts(self.path)
        return Split(str(self.path), ClassTable.numbered(counts.names), counts)


class CountTable(Dataset):
    """Per-class weights alone."""

    def __init__(self, path: Path, weights: Distribution, options: ReadOptions) -> None:
        super().__init__(path, options, "counts", ["train"])
        classes = ClassTable.numbered(weights.names).ignoring(options.ignored)
        kept = [number for number, train_id in classes.numbers.items() if train_id >= 0]
        self.weights = Distribution(
            classes.names, weights.images, {level: own[kept] for level, own in weights.weights.items()}
        )

    def distribution(self, split: str | None = None) -> Distribution:
        self.require_split(split or "train")
        return self.weights

    def _read_split(self, name: str) -> Split:
        raise InputError(f"{self.path} has counts per class but no images. Name the dataset that it counts.")
