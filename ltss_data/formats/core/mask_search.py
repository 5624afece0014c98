"""Which files of a folder are its masks."""

from ltss_data.formats.core.layout import JPEG_EXTENSIONS, MASK_EXTENSIONS, stem_of
from ltss_data.formats.core.looks import Look, look_of, spread
from ltss_data.formats.core.names import MASK_SUFFIXES, PICTURE_SUFFIXES, Names, having, shared_suffix
from ltss_data.formats.core.places import is_illustration, place_of
from ltss_data.support.errors import InputError
from ltss_data.support.tree import Tree

_SAMPLED_FOLDERS = 8


def named_masks(tree: Tree) -> Names:
    """The images in folders that are named for masks."""
    named = {folder: names for folder, names in tree.files.items() if place_of(folder).role == "masks"}
    return _without_illustrations(tree, having(named, MASK_EXTENSIONS + JPEG_EXTENSIONS))


def unless_photos(tree: Tree, candidates: Names) -> Names:
    """Nothing, if they are photos that merely lie under a name such as car-segmentation/."""
    sampled = spread(list(candidates), _SAMPLED_FOLDERS)
    return {} if all("photo" in looks_in(tree, folder, candidates[folder]) for folder in sampled) else candidates


def find_masks(tree: Tree, trusted: bool) -> Names:
    """Those in folders named for masks, or else those with a mask's suffix, or else all that are not photos.

    `trusted` says that the user gave the format, so that a mask may look like a photo.
    """
    if named := named_masks(tree):
        return named if trusted else _without_photos(tree, named, is_named=True)
    unnamed = {folder: names for folder, names in tree.files.items() if place_of(folder).role is None}
    lossless = having(unnamed, MASK_EXTENSIONS)
    if beside := masks_beside_pictures(tree, lossless) or masks_beside_pictures(
        tree, having(tree.files, MASK_EXTENSIONS)
    ):
        return beside if trusted else _without_photos(tree, beside, is_named=True)
    candidates = _without_illustrations(tree, lossless) or having(unnamed, JPEG_EXTENSIONS)  # JPEGs are refused later
    return candidates if trusted else _without_photos(tree, candidates, is_named=False)


def _without_illustrations(tree: Tree, files: Names) -> Names:
    """A logo.png is a mask if it has a picture."""
    unpaired = {name for names in files.values() for name in filter(is_illustration, names)}
    if not unpaired:
        return files
    pictures = (names for folder, names in tree.files.items() if place_of(folder).role == "pictures")
    stems = {stem_of(name) for names in pictures for name in names}
    unpaired = {name for name in unpaired if stem_of(name) not in stems}
    kept = {folder: [name for name in names if name not in unpaired] for folder, names in files.items()}
    return {folder: names for folder, names in kept.items() if names}


def masks_beside_pictures(tree: Tree, lossless: Names) -> Names:
    """Masks such as a_mask.png, if one lies beside its picture."""
    endings = [f"{mark}{suffix}" for mark in "_-." for suffix in MASK_SUFFIXES]
    for folder, names in lossless.items():
        listed = "/".join(names).lower()
        for ending in (ending for ending in endings if ending + "." in listed):
            stems = {stem_of(name) for name in tree.files[folder]}
            bases = (stem_of(name)[: -len(ending)] for name in _ending_in(ending, names))
            if any(base in stems or any(f"{base}_{s}" in stems for s in PICTURE_SUFFIXES) for base in bases):
                marked = {other: _ending_in(ending, lossless[other]) for other in lossless}
                return {other: names for other, names in marked.items() if names}
    return {}


def _ending_in(ending: str, names: list[str]) -> list[str]:
    return [name for name in names if stem_of(name).lower().endswith(ending)]


def looks_in(tree: Tree, folder: str, names: list[str]) -> dict[Look, str]:
    """A file of each look. Sorted names put files of two kinds next to each other, or at the two ends."""
    samples = dict.fromkeys([*names[:2], names[-1]])
    return {look_of(f"{tree.root}/{folder}{name}"): folder + name for name in samples}


def _without_photos(tree: Tree, candidates: Names, is_named: bool) -> Names:
    sampled = spread(list(candidates), _SAMPLED_FOLDERS)
    if not any("photo" in looks_in(tree, folder, candidates[folder]) for folder in sampled):
        return candidates
    masks, photo = {}, ""
    for folder, names in candidates.items():
        looks = looks_in(tree, folder, names)
        photo = looks.get("photo", photo)
        if "photo" not in looks:
            masks[folder] = names
        elif is_named or "flat" in looks:
            raise _photo_error(tree, photo)
    stems = {stem_of(name) for folder in candidates.keys() - masks.keys() for name in candidates[folder]}
    suffix = shared_suffix([name for names in masks.values() for name in names], MASK_SUFFIXES)
    for names in masks.values():  # among photos, only its name shows that a plain picture is a mask
        if stems.isdisjoint(name[: name.rindex(".") - len(suffix)] for name in names):
            raise _photo_error(tree, photo)
    return masks


def _photo_error(tree: Tree, photo: str) -> InputError:
    return InputError(
        f"{tree.root}: {photo} looks like a photo, but lies where the masks would. State the masks in an ltss.toml, "
        'as in: masks = "FOLDER/*_mask.png". If each folder is a class of photos, pass --format class-folders.'
    )
