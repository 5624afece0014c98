"""Choosing among file names by how they end. A folder may hold millions."""

from ltss_data.formats.core.layout import stem_of

Names = dict[str, list[str]]  # file names by folder
MASK_SUFFIXES = ("l", "m", "mask", "masks", "label", "labels", "gt", "seg", "segmentation", "ann", "annotation", "lab")
PICTURE_SUFFIXES = ("image", "img", "rgb", "sat", "photo", "leftimg8bit")


def having(files: Names, extensions: tuple[str, ...]) -> Names:
    chosen = {}
    for folder, names in files.items():
        if extension := _only_extension(names):
            chosen[folder] = names if extension.endswith(extensions) else []
        else:
            chosen[folder] = [name for name in names if name.lower().endswith(extensions)]
    return {folder: names for folder, names in chosen.items() if names}


def lacking(names: list[str], extensions: tuple[str, ...]) -> list[str]:
    if _only_extension(names).endswith(extensions):
        return []
    return [name for name in names if not name.lower().endswith(extensions)]


def _only_extension(names: list[str]) -> str:
    """The one that all the names have, or "". Counting it is many times faster than testing each name."""
    extension = "." + names[0].rpartition(".")[2] if names else ""
    is_shared = "/".join([*names, ""]).count(extension + "/") == len(names)
    return extension.lower() if is_shared else ""


def shared_suffix(names: list[str], suffixes: tuple[str, ...]) -> str:
    for ending in (f"{mark}{suffix}" for mark in "_-." for suffix in suffixes):
        if names and all(stem_of(name).lower().endswith(ending) for name in names):
            return ending
    return ""
