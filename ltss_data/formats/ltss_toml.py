"""The `masks`, `images` and `lists` of an ltss.toml, as a layout."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from ltss_data.formats.core.config import Config
from ltss_data.formats.core.format import Claim, Evidence, Format
from ltss_data.formats.core.globs import Form, reached_by
from ltss_data.formats.core.layout import MASK_EXTENSIONS, SPLITS, Layout, Listing, folder_split, split_named
from ltss_data.formats.core.names import MASK_SUFFIXES, having, shared_suffix
from ltss_data.formats.core.target import Target
from ltss_data.masks.read import MaskFile
from ltss_data.support import sources
from ltss_data.support.errors import InputError, some, unknown
from ltss_data.support.tree import expand, walk

_HINT = "A relative path starts at this file's folder."


class StatedPaths(Format):
    def recognise(self, target: Target) -> Claim | None:
        return Claim(Evidence.STATED, partial(_layout, target)) if target.config.masks else None


def _layout(target: Target) -> Layout:
    forms = _forms(target.toml, target.config)
    patterns = [form.masks.lower() for form in forms.values()]
    readers = [format for format in target.formats if any(text.endswith(format.extensions) for text in patterns)]
    readers = [format for format in readers if format in target.named] or readers
    if len(readers) > 1:
        names = " or ".join(sorted(format.name for format in readers))
        raise InputError(f"{target.toml}: the files under `masks` could be {names}. State which, as `format`.")
    return _annotated_layout(target, forms, readers[0]) if readers else _mask_layout(target, forms)


def _mask_layout(target: Target, forms: dict[str, Form]) -> Layout:
    toml, config = target.toml, target.config
    reader = target.convention.reader if target.convention else MaskFile
    splits: dict[str, Callable[[], Listing]] = {}
    for split, form in forms.items():
        splits |= form.find_splits(toml.parent, reader)
        if split not in splits and (config.lists or not isinstance(config.masks, str)):
            missing = f"the list {form.lists} or " if form.lists else ""
            raise InputError(f"{toml}: nothing is found for {split} at {missing}{form.masks}. {_HINT}")
    if not splits:
        raise InputError(f'{toml}: no image file matches masks = "{config.masks}". {_HINT}')
    reads = reached_by(toml.parent, [pattern for form in forms.values() for pattern in form.besides_masks()])
    layout = Layout("ltss.toml", splits, class_folders=[toml.parent], reads=reads).following(target.convention)
    return target.audited(layout, None if target.given == toml else target.path)


def _forms(toml: Path, config: Config) -> dict[str, Form]:
    """One for each split that there may be, with patterns for plain folders and the split's name for `{split}`."""
    stated_masks, stated_images = config.masks, config.images
    if isinstance(stated_masks, str) and not config.lists:
        stated_masks = _with_split_folders(toml, stated_masks)
    is_one_split = isinstance(stated_masks, str) and "{split}" not in stated_masks and not config.lists
    if isinstance(stated_images, str) and not is_one_split and not config.lists:
        stated_images = _with_split_folders(toml, stated_images)
    masks, images, lists = (_by_split(toml, value) for value in (stated_masks, stated_images, config.lists))
    forms = {}
    for split in ["train"] if is_one_split else lists or masks:
        if split not in masks:
            raise InputError(f"{toml}: [lists] has {split}, and `masks` does not. Add it there.")
        pictures = [_as_glob(toml, _for_split(toml, images[split], split))] if split in images else []
        forms[split] = Form(
            _as_mask_glob(toml, _for_split(toml, masks[split], split)),
            tuple(pictures),
            {split: split},
            lists=_for_split(toml, lists[split], split) if lists else None,
        )
    return forms


def _by_split(toml: Path, value: str | dict[str, str] | None) -> dict[str, str]:
    if not isinstance(value, dict):
        return dict.fromkeys(SPLITS, _tidy(value)) if value else {}
    by_split = {}
    for name, pattern in value.items():
        if not (split := split_named(name)):
            raise InputError(f"{toml}: {unknown('split', name, SPLITS)}")
        if split in by_split:
            raise InputError(f"{toml}: the {split} split is given twice. Keep one.")
        by_split[split] = _tidy(pattern)
    return by_split


def _tidy(pattern: str) -> str:
    return os.path.expanduser(pattern.replace("\\", "/")).rstrip("/")


def _with_split_folders(toml: Path, pattern: str) -> str:
    """A plain folder that holds the splits' folders stands for those."""
    folder = toml.parent / _tidy(pattern)
    if not sources.is_folder(folder):
        return pattern
    inner = [name[:-1] for name in walk(folder, lambda name: name.count("/") == 1) if name]
    others = [name for name in inner if not folder_split(name)]
    if others and len(others) < len(inner):
        raise InputError(
            f"{toml}: {folder} holds splits, and also {some(others)}. "
            f'Write "{_tidy(pattern)}/{{split}}" for the splits alone, or "{_tidy(pattern)}/**/*.*" for all as one.'
        )
    return f"{_tidy(pattern)}/{{split}}" if inner and not others else pattern


def _for_split(toml: Path, pattern: str, split: str) -> str:
    """With the name that the split has on disk in place of `{split}`."""
    before, mark, after = pattern.partition("{split}")
    if not mark:
        return pattern
    ending = after.partition("/")[0]
    start, end = (".*?".join(map(re.escape, part.split("*"))) for part in (before.rpartition("/")[2], ending))
    named = re.compile(rf"{start}((?:train|val|eval|test).*?){end}", re.IGNORECASE)
    paths = expand(toml.parent, before + "*" + ending.replace("{split}", "*"))
    names = {
        os.path.realpath(path): match[1]
        for path in paths
        if (match := named.fullmatch(path.name)) and folder_split(match[1]) == split
    }
    found = sorted(set(names.values()))
    if len(found) > 1:
        raise InputError(
            f"{toml}: {{split}} could be {' or '.join(found)} in {pattern}. "
            f'Give each split its path, as in: {{ {split} = "{pattern.replace("{split}", found[0])}" }}.'
        )
    return pattern.replace("{split}", found[0] if found else split)


def _as_glob(toml: Path, pattern: str) -> str:
    return f"{pattern}/**/*.*" if sources.is_folder(toml.parent / pattern) else pattern


def _as_mask_glob(toml: Path, pattern: str) -> str:
    """In a plain folder, the masks' shared suffix is no part of their ids, and JPEGs among them are pictures."""
    if not sources.is_folder(toml.parent / pattern):
        return pattern
    names = [name for names in having(walk(toml.parent / pattern), MASK_EXTENSIONS).values() for name in names]
    extensions = {name.rpartition(".")[2].lower() for name in names}
    return f"{pattern}/**/*{shared_suffix(names, MASK_SUFFIXES)}.{extensions.pop() if len(extensions) == 1 else '*'}"


def _annotated_layout(target: Target, forms: dict[str, Form], format: Format) -> Layout:
    """Of files that each describe a whole split."""
    toml, config = target.toml, target.config
    documents = {}
    for split, form in forms.items():
        if paths := [Path(os.path.abspath(path)) for path in expand(toml.parent, form.masks)]:
            documents[split] = paths
        elif not isinstance(config.masks, str):
            raise InputError(f"{toml}: nothing is found for {split} at {form.masks}. {_HINT}")
    if not documents:
        raise InputError(f'{toml}: no file matches masks = "{config.masks}". {_HINT}')

    def read(paths: list[Path]) -> Layout:
        folder = Path(os.path.commonpath([path.parent for path in paths]))
        return format.read_files(target, toml.parent if folder.is_relative_to(toml.parent) else folder, paths)

    every = sorted({path for paths in documents.values() for path in paths})
    is_named_as_stated = all(split_named(path.name) == split for split in documents for path in documents[split])
    if isinstance(config.masks, str) and len(documents) == 1 and not config.lists:
        layout = read(every)
        forms = dict.fromkeys(layout.splits, next(iter(forms.values())))
    elif is_named_as_stated:
        layout = read(every)
    else:
        layout = _joined(toml, {split: read(paths) for split, paths in documents.items()})
    splits = {split: partial(_restated, toml, forms[split], listing) for split, listing in layout.splits.items()}
    return replace(layout, splits=dict(splits))


def _joined(toml: Path, layouts: dict[str, Layout]) -> Layout:
    """One layout of each split's, for files whose names do not say which split they hold."""
    first = next(iter(layouts.values()))
    if any(layout.encodings != first.encodings or len(layout.splits) > 1 for layout in layouts.values()):
        raise InputError(
            f"{toml}: the files under `masks` list different categories. "
            "Name each for its split, as in train.json and val.json, and they are matched by name."
        )
    return replace(first, splits={split: next(iter(layout.splits.values())) for split, layout in layouts.items()})


def _restated(toml: Path, form: Form, read_listing: Callable[[], Listing]) -> Listing:
    """An annotation file's listing, with the pictures and the list that the ltss.toml states."""
    listing = read_listing()
    stated = form.listing_of(toml.parent, "", listing.masks, [], is_part=bool(form.lists))
    return replace(listing, masks=stated.masks, pictures=stated.pictures if form.pictures else listing.pictures)
