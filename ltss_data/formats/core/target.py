"""What the user pointed at. The formats share it, so each search is made once, and only if one of them needs it."""

from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

from ltss_data.formats.core.annotations import Annotations
from ltss_data.formats.core.config import FILE_NAME, Config, read_config
from ltss_data.formats.core.format import Format
from ltss_data.formats.core.layout import PICTURE_EXTENSIONS, Convention, Layout
from ltss_data.formats.core.left_out import audited
from ltss_data.formats.core.mask_search import named_masks, unless_photos
from ltss_data.formats.core.names import Names, having
from ltss_data.formats.core.pairing import paired_layout
from ltss_data.formats.core.places import survey
from ltss_data.labels.class_files import find_class_file
from ltss_data.labels.options import ReadOptions
from ltss_data.masks.read import MaskFile
from ltss_data.support import sources
from ltss_data.support.errors import InputError, unknown
from ltss_data.support.plugins import is_plugin_name, name_of, not_loaded
from ltss_data.support.text import Line, read_lines
from ltss_data.support.tree import Tree

_WRAPPED_BESIDE_OTHERS = ("VOC2012",)  # VOCdevkit/ holds other years and code too


class Target:
    def __init__(self, given: Path, options: ReadOptions, formats: list[Format]) -> None:
        self.given, self.options = given, options
        is_toml = given.suffix.lower() == ".toml" and sources.is_file(given)
        self.path = given.parent if is_toml else given  # a folder, or a file that holds the whole dataset
        self.is_folder = sources.is_folder(self.path)
        self.toml = given if is_toml else given / FILE_NAME
        if self.is_folder and given.is_file() and not is_toml:  # an archive, which often wraps its folder
            wrapped = (folder / FILE_NAME for folder in self.unwrapped)
            self.toml = next(filter(sources.is_file, wrapped), self.toml)
        self.config = read_config(self.toml) if sources.is_file(self.toml) else Config()
        self.formats = formats
        self.format = options.format_name or self.config.format  # as the user named it
        self.named = _formats_named(self.format, formats) if self.format else []
        self._annotations: dict[Format, list[Annotations]] = {}

    @cached_property
    def tree(self) -> Tree:
        """Every file under a folder. A single file has none."""
        return survey(self.path) if self.is_folder else Tree(self.path, {}, set(), [])

    def files(self, *extensions: str) -> Names:
        """The names that have one of these endings, in lower case, by folder."""
        return having(self.tree.files, extensions)

    @cached_property
    def lines(self) -> list[Line]:
        """Of a single file."""
        return read_lines(self.path)

    @cached_property
    def mask_folders(self) -> Names:
        """The masks in folders that are named for masks."""
        return unless_photos(self.tree, named_masks(self.tree))

    @cached_property
    def unwrapped(self) -> list[Path]:
        """The folder, and those that an archive may have wrapped it around."""
        folders = [self.path] if self.is_folder else []
        while 0 < len(folders) < 4:
            names = [entry.name for entry in islice(sources.entries(folders[-1]), 100)]
            visible = [name for name in names if not name.startswith((".", "__MACOSX"))]
            inner = [name for name in visible if sources.is_plain_folder(folders[-1] / name)]
            inner = [name for name in inner if name in _WRAPPED_BESIDE_OTHERS] or inner
            if len(inner) != 1:
                break
            folders.append(folders[-1] / inner[0])
        return folders

    @cached_property
    def convention(self) -> Convention | None:
        """Of the format that the user named."""
        return next(filter(None, (format.convention(str(self.format)) for format in self.named)), None)

    @cached_property
    def also_read(self) -> set[str]:
        """The paths of the files that are in use whatever the format."""
        paths = {str(self.toml)}
        if isinstance(self.options.classes, str):
            paths.add(self.options.classes)
        if isinstance(self.config.classes, str):
            paths.add(str(self.toml.parent / self.config.classes))
        return paths

    def annotations_of(self, format: Format) -> list[Annotations]:
        if format not in self._annotations:
            self._annotations[format] = format.annotations(self)
        return self._annotations[format]

    def annotations_besides(self, format: Format) -> list[Annotations]:
        """Those of all other formats."""
        others = sorted((other for other in self.formats if other is not format), key=lambda other: other.name)
        return [found for other in others for found in self.annotations_of(other)]

    def paired(self, format: Format, masks: Names, reader: type[MaskFile] = MaskFile) -> Layout:
        """Of files that each hold one image's mask. Splits, pictures and the class file go by their names."""
        reader = self.convention.reader if self.convention else reader
        layout = paired_layout(format.name, self.tree, masks, self.annotations_besides(format), reader)
        return self.audited(layout.following(self.convention), self.tree)

    def audited(self, layout: Layout, root: Path | Tree | None) -> Layout:
        """The layout with each image once. What it leaves out under `root` is named."""
        also_read = self.also_read
        with suppress(InputError):  # class files that disagree matter only if none is given
            also_read = also_read | {str(find_class_file(layout.class_folders))}
        return audited(layout, root, also_read)

    def nothing_found(self) -> InputError:
        return InputError(
            f"{self.path}: no masks found{', only photos' if self.files(*PICTURE_EXTENSIONS) else ''}. "
            "Name a folder of PNG, TIFF or BMP masks, or one that holds them under a name such as masks/, labels/ or "
            "annotations/, or describe the layout in an ltss.toml."
        )


def _formats_named(name: str, formats: list[Format]) -> list[Format]:
    """The name may come from a stored file, so nothing is imported."""
    if named := [format for format in formats if name in (*format.names, name_of(type(format), {}))]:
        return named
    choices = sorted({choice for format in formats for choice in format.names})
    family = name.partition(":")[0]
    if family in choices:
        raise InputError(f"Unknown format '{name}'. Only a known dataset takes ':raw' or ':prepared'.")
    if is_plugin_name(name):
        raise not_loaded(name)
    raise unknown("format", family, [choice for choice in choices if ":" not in choice])
