"""Labels without masks: a folder of pictures for each class."""

import os
from collections import defaultdict
from functools import partial

from ltss_data.formats.core.format import Claim, Evidence, Format
from ltss_data.formats.core.layout import (
    MASK_EXTENSIONS,
    PICTURE_EXTENSIONS,
    Labelled,
    Labels,
    folder_split,
    split_named,
    stem_of,
    words,
)
from ltss_data.formats.core.left_out import name_left_out
from ltss_data.formats.core.links import two_splits_error
from ltss_data.formats.core.looks import spread
from ltss_data.formats.core.mask_search import looks_in, masks_beside_pictures
from ltss_data.formats.core.names import Names, having
from ltss_data.formats.core.places import MASK_WORDS, PICTURE_WORDS, is_illustration
from ltss_data.formats.core.target import Target
from ltss_data.support.errors import InputError
from ltss_data.support.tree import Tree

_ANNOTATION_EXTENSIONS = (".json", ".xml", ".txt", ".npy", ".npz", ".mat", ".geojson")


class ClassFolders(Format):
    names = ("class-folders",)
    strongest = Evidence.STRUCTURE

    def recognise(self, target: Target) -> Claim | None:
        found = _class_paths(target.tree) if self in target.named else _are_class_folders(target.tree)
        return Claim(Evidence.STRUCTURE, partial(self._labels, target)) if found else None

    def _labels(self, target: Target) -> Labels:
        if self not in target.named:
            annotations = [found for found in target.annotations_besides(self) if found.kind.labels_images]
            if annotations:
                raise annotations[0].error(target.path, "If each folder is a class, pass --format class-folders.")
            _refuse_annotated_pictures(target.tree)
        return Labels(self.name, _labelled(target.tree, target.also_read))


def _class_paths(tree: Tree) -> dict[str, tuple[str, str]]:
    """Each folder's split, and its path from its class's folder on. Empty unless all of train lies in such folders."""
    pictures = having(tree.files, PICTURE_EXTENSIONS)
    if all(map(is_illustration, pictures.get("", ()))):
        pictures.pop("", None)
    paths = _unwrapped({folder: folder for folder in pictures})
    splits = {folder: folder_split(path.partition("/")[0]) for folder, path in paths.items()}
    if all(splits.values()):
        paths = {folder: path.partition("/")[2] for folder, path in paths.items()}
    else:
        splits = dict.fromkeys(paths, "train")
    if any(not path and splits[folder] == "train" for folder, path in paths.items()):
        return {}
    # A val or test folder may be flat, and then has no labels.
    return {folder: (str(splits[folder]), path) for folder, path in paths.items() if path}


def _unwrapped(paths: dict[str, str]) -> dict[str, str]:
    """Without the folders that hold all the rest, as images/ does in images/cat/ and images/dog/."""
    wrapper = ""
    for names in zip(*(path.split("/")[:-1] for path in paths.values())):
        if len(set(names)) > 1 or len(paths) == 1 or folder_split(names[0]):
            break
        wrapper += names[0] + "/"
    return {folder: path.removeprefix(wrapper) for folder, path in paths.items()}


def _are_class_folders(tree: Tree) -> bool:
    """Whether there are several classes of photos, and no sign of a mask."""
    paths = _class_paths(tree)
    classes = {path.partition("/")[0] for _, path in paths.values()}
    if len(classes) < 2 or any(_is_role(name) for name in classes) or _names_splits(paths, classes):
        return False
    pictures = having({folder: tree.files[folder] for folder in paths}, PICTURE_EXTENSIONS)
    if any(_is_role(name, MASK_WORDS) for _, path in paths.values() for name in path.split("/")[1:]):
        return False
    return not _has_masks(tree, pictures)


def _is_role(name: str, role_words: set[str] = MASK_WORDS | PICTURE_WORDS) -> bool:
    """Whether a name says only that it holds pictures or masks, as "train_images" does and "with_mask" does not."""
    said = [word for word in words(name) if not split_named(word)]
    return bool(said) and role_words.issuperset(said)


def _names_splits(paths: dict[str, tuple[str, str]], classes: set[str]) -> bool:
    """One class may be called train, if it has no classes below it."""
    named = {name for name in classes if folder_split(name, MASK_WORDS | PICTURE_WORDS)}
    nested = {path.partition("/")[0] for _, path in paths.values() if path.count("/") > 1}
    return len(named) > 1 or bool(named & nested) or all(map(split_named, classes))


def _has_masks(tree: Tree, pictures: Names) -> bool:
    lossless = having(pictures, MASK_EXTENSIONS)
    beside = masks_beside_pictures(tree, lossless)
    if any("flat" in looks_in(tree, folder, beside[folder]) for folder in spread(list(beside), 8)):
        return True
    for folder in spread(list(lossless), 8):
        if flat := looks_in(tree, folder, lossless[folder]).get("flat"):
            stem = stem_of(flat.removeprefix(folder))
            has_photo = sum(stem_of(name) == stem for name in pictures[folder]) > 1
            if has_photo or len(lossless[folder]) * 3 > len(pictures[folder]):  # a stray drawing is no sign
                return True
    # JPEG masks show only by mirroring a folder of photos.
    first, *others = pictures.values()
    if len(others) == 1 and list(map(stem_of, first)) == list(map(stem_of, others[0])):
        looks = [set(looks_in(tree, folder, names)) for folder, names in pictures.items()]
        return {"flat"} in looks and {"photo"} in looks
    return False


def _refuse_annotated_pictures(tree: Tree) -> None:
    """Pictures that each have an annotation of some unknown kind are not labelled by their folders."""
    stems = {stem_of(name) for names in having(tree.files, PICTURE_EXTENSIONS).values() for name in names}
    for folder, names in having(tree.files, _ANNOTATION_EXTENSIONS).items():
        paired = [name for name in names if stem_of(name.rpartition(".")[0]) in stems]
        if paired:
            raise InputError(
                f"{tree.root / folder / paired[0]} seems to annotate a picture, in a format that ltss does not read. "
                "Export it as COCO JSON or PNG masks. If each folder is a class, pass --format class-folders."
            )


def _labelled(tree: Tree, also_read: set[str]) -> dict[str, Labelled]:
    """By split. `also_read` has the paths of other files that are in use."""
    paths = _class_paths(tree)
    splits: dict[str, Labelled] = defaultdict(dict)
    image_at = {}
    for folder, names in having({folder: tree.files[folder] for folder in paths}, PICTURE_EXTENSIONS).items():
        split, path = paths[folder]
        real_folder = os.path.realpath(tree.root / folder)
        for name in names:
            splits[split][path + name] = [path.partition("/")[0]]
            image_at[folder + name] = (split, path + name, f"{real_folder}/{name}")
    _merge_links(tree, splits, image_at)
    name_left_out(tree, also_read, lambda path: path.removeprefix(f"{tree.root}/") in image_at)
    return dict(splits)


def _merge_links(tree: Tree, splits: dict[str, Labelled], image_at: dict[str, tuple[str, str, str]]) -> None:
    """A link to a picture of the dataset is that picture, in one more class."""
    first_at: dict[str, str] = {}
    for path in sorted(image_at, key=tree.linked_files.__contains__):
        split, image_id, real = image_at[path]
        first = first_at.get(os.path.realpath(real)) if path in tree.linked_files else first_at.setdefault(real, path)
        if first is None or first == path:
            continue
        first_split, first_id, _ = image_at[first]
        if first_split != split:
            raise two_splits_error(f"{tree.root}/{first}", first_split, f"{tree.root}/{path}", split)
        splits[split][first_id] = sorted({*splits[split][first_id], *splits[split].pop(image_id)})
