"""The folders that a dataset takes up, and that no output may go into."""

import os
from contextlib import suppress
from pathlib import Path

from ltss_data.datasets.batches import Extended
from ltss_data.datasets.dataset import Dataset
from ltss_data.datasets.mask_dataset import MaskDataset
from ltss_data.formats.core.layout import stem_of
from ltss_data.support import sources
from ltss_data.support.errors import InputError


def folders_of(dataset: Dataset) -> list[Path]:
    """Its own folder, and wherever its links or the paths in its ltss.toml lead."""
    base = dataset.base
    held = _file_folders(base) if isinstance(base, MaskDataset) else []
    home = base.path if sources.is_folder(base.path) else base.path.parent
    home = home.parent if home != base.path and home.name == "annotations" else home
    beneath = [folder for folder in held if folder.is_relative_to(home)]
    # Any folder on the way may be a link.
    on_the_way = {above for folder in beneath for above in folder.parents if home in above.parents}
    # The folder of a file that describes the dataset is part of it too, unless it is a project's that holds more.
    tops = {folder.relative_to(home).parts[:1] for folder in beneath}
    is_part = len(tops) > 1 and not Path.cwd().is_relative_to(home.resolve())
    batches = [batch.place for batch in base.additions.batches] if isinstance(base, Extended) else []
    return [base.path, *([home] if is_part else []), *sorted(on_the_way), *held, *batches]


def _file_folders(dataset: MaskDataset) -> list[Path]:
    paths: list[str] = []
    for split in dataset.split_names:
        with suppress(InputError):  # whatever reads that split reports it
            listing = dataset.listing(split)
            paths += [mask.path for mask in listing.masks.values() if stem_of(mask.path) != mask.path]
            paths += [picture.path for picture in listing.pictures().values()]
    paths += [os.path.realpath(path) for path in paths if os.path.islink(path)]
    return [Path(os.path.normpath(folder)) for folder in sorted(set(map(os.path.dirname, paths)))]
