"""Labels without masks: a folder of pictures for each class."""

from ltss_data.formats.label_lists import Labelled
from ltss_data.formats.layout import PICTURE_EXTENSIONS, folder_split


def class_folders(tree: dict[str, list[str]]) -> dict[str, Labelled]:
    """By split; empty unless every picture lies in a class's folder."""
    pictures = {
        folder: found
        for folder, names in tree.items()
        if (found := [n for n in names if n.lower().endswith(PICTURE_EXTENSIONS)])
    }
    has_splits = all(folder_split(folder.partition("/")[0]) for folder in pictures)
    splits: dict[str, Labelled] = {}
    for folder, names in pictures.items():
        split, _, rest = folder.partition("/") if has_splits else ("train", "", folder)
        if not rest and folder_split(split) == "train":
            return {}
        if rest:  # a val or test folder may be flat, and then has no labels
            splits.setdefault(str(folder_split(split)), {}).update(
                {rest + name: [rest.partition("/")[0]] for name in names}
            )
    return splits
