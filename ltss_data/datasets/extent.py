"""The folders that a dataset takes up, and that no output may go into."""

import os
from contextlib import suppress
from pathlib import Path

from ltss_data.datasets.dataset import Dataset
from ltss_data.datasets.mask_dataset import MaskDataset
from ltss_data.formats.core.layout import PICTURE_EXTENSIONS
from ltss_data.support import sources
from ltss_data.support.errors import InputError


def folders_of(dataset: Dataset) -> list[Path]:
    """Its own folder, and wherever its links or the paths in its ltss.toml lead."""
    base = dataset.base
    held = _file_folders(base) if isinstance(base, MaskDataset) else []
    if sources.is_folder(base.path):
        return [base.path, *held]
    # A file describes it. That file's whole folder belongs to it too, unless it is where the user works.
    home = base.path.parent.parent if base.path.parent.name == "annotations" else base.path.parent
    beneath = {home.joinpath(*folder.relative_to(home).parts[:1]) for folder in held if folder.is_relative_to(home)}
    if beneath and not Path.cwd().is_relative_to(home.resolve()):
        beneath = {home}
    return [base.path, *sorted(beneath), *held]


def _file_folders(dataset: MaskDataset) -> list[Path]:
    paths: list[str] = []
    for split in dataset.split_names:
        with suppress(InputError):  # whatever reads that split reports it
            listing = dataset.listing(split)
            paths += [mask.path for mask in listing.masks.values() if mask.path.lower().endswith(PICTURE_EXTENSIONS)]
            paths += [picture.path for picture in listing.pictures().values()]
    return [Path(os.path.normpath(folder)) for folder in sorted(set(map(os.path.dirname, paths)))]
