"""Naming the files of a dataset that are not read."""

import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import filterfalse
from pathlib import Path

from ltss_data.formats.core.layout import SPLITS, Layout, Listing
from ltss_data.formats.core.links import without_repeats
from ltss_data.support.errors import InputError, some
from ltss_data.support.progress import log
from ltss_data.support.tree import Tree, explore, folders_along


def audited(layout: Layout, root: Path | Tree | None, also_read: set[str]) -> Layout:
    """The layout with each image once. What it leaves out under `root`, and beside masks elsewhere, is named."""
    listings = {}
    for split in [split for split in SPLITS if split in layout.splits]:
        with suppress(InputError):  # raised again when that split is asked for
            listings[split] = layout.splits[split]()
    paths = _mask_paths(listings)
    folders = {path[: path.rfind("/") + 1] for path in paths}
    trees = [root] if isinstance(root, Tree) else _trees_around(folders, root)
    linked_files = {f"{tree.root}/{path}" for tree in trees for path in tree.linked_files} & paths
    if linked_files or len(set(map(os.path.realpath, folders))) < len(folders):
        listings = without_repeats(listings, linked_files)
        paths = _mask_paths(listings)
    if len(listings) == len(layout.splits):
        read = paths | also_read
        for tree in trees:
            name_left_out(tree, read, layout.reads)
    listed = {split: partial(listings.__getitem__, split) for split in listings}
    return replace(layout, splits=layout.splits | listed)


def _mask_paths(listings: dict[str, Listing]) -> set[str]:
    return {mask.path for listing in listings.values() for mask in listing.masks.values()}


def _trees_around(folders: set[str], root: Path | None) -> list[Tree]:
    """Only the folders on the way to the masks are entered, so that the rest costs nothing."""
    inside = {folder for folder in folders if root and folder.startswith(f"{root}/") and "/../" not in folder}
    trees = [explore(Path(folder), lambda _: False) for folder in sorted(folders - inside)]
    if root and inside:
        relative = [folder.removeprefix(f"{root}/") for folder in inside]
        on_the_way = {above for folder in relative for above in folders_along(folder)}
        trees.append(explore(root, on_the_way.__contains__, meaning=lambda folder: folder))
    return trees


def name_left_out(tree: Tree, read: set[str], is_read: Callable[[str], bool]) -> None:
    """One line, in which the first of each kind stands for those like it. Either argument may say what is read."""
    left = [folder for folder in tree.skipped if not is_read(f"{tree.root}/{folder}")]
    for folder, names in tree.files.items():
        directory = f"{tree.root}/{folder}"
        paths = filterfalse(is_read, [path for name in names if (path := directory + name) not in read])
        left += [folder + path.removeprefix(directory) for path in paths]
    kinds = defaultdict(list)
    for path in left:
        top, _, below = path.partition("/")
        kinds[top if below else "", "/" if path.endswith("/") else path.rpartition(".")[2]].append(path)
    named = []
    for alike in kinds.values():
        named += alike if len(alike) <= 3 else [f"{alike[0]} and {len(alike) - 1:,} like it"]
    if named:
        log.info(f"Left out of {tree.root}: {some(named, 10)}.")
