"""Datasets without masks."""

from pathlib import Path

from ltss_data.classes import ClassTable
from ltss_data.dataset import Dataset, Split
from ltss_data.errors import InputError
from ltss_data.formats.label_lists import Labelled, count_labels, found_classes
from ltss_data.formats.layout import SPLITS
from ltss_data.measures import Distribution
from ltss_data.options import ReadOptions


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


class ScannedTable(Dataset):
    """The Parquet table of an earlier scan."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, ReadOptions(), "table", ["train"])

    def _read_split(self, name: str) -> Split:
        from ltss_data.parquet import read_counts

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
