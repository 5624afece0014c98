"""Run-length CSV, as in Kaggle's contests: an image, perhaps a class, and pairs of start and length."""

import csv
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np

from ltss_data.formats.core.annotations import AnnotationKind, Annotations
from ltss_data.formats.core.drawings import Drawing, Drawings, DrawnFormat, Shape
from ltss_data.formats.core.id_lists import SPLIT_HEADINGS
from ltss_data.formats.core.layout import split_along, split_named, stem_of
from ltss_data.formats.core.looks import spread
from ltss_data.formats.core.picture_paths import photos_for
from ltss_data.formats.core.target import Target
from ltss_data.labels.classes import parse_number
from ltss_data.masks.figures import Size
from ltss_data.masks.mask import UnreadableError, require_size
from ltss_data.masks.regions import Patch, from_runs
from ltss_data.support.errors import InputError
from ltss_data.support.progress import log
from ltss_data.support.table import Schema, Table, find_table
from ltss_data.support.text import folded, heading, plain_number, read_lines
from ltss_data.support.totals import is_total

ONLY_CLASS = "object"
SAMPLES = 30
CLEARLY_SHORTER = 1.5  # times, for the outlines in one direction to rule out the other
_JOINED = "imageidclassid|imagelabel|imageclass"  # as in 0a1b.jpg_Fish
_SCHEMA = Schema(
    {
        "runs": ("encodedpixels|(mask)?rle(mask)?|runlengths?|encoding", "segmentation|annotation|mask|pixels"),
        "image": (f"{_JOINED}|(image|img|file)(id|name)?|filepath|path", "id|name"),
        "class": ("(class|label|category)(name)?|organ|celltype", "(class|label|category)id"),
        "height": ("(image|img)?height",),
        "width": ("(image|img)?width",),
        "split": SPLIT_HEADINGS,
    },
    lambda roles, cells: roles >= {"runs", "image"},
)
_NO_RUNS = ("", "-1", "nan", "na", "n/a", "none", "null")
_HEADED = r'(^|[,;\t|])[ "]*({})\W*($|[,;\t|])'
_MARK = "(?im)" + _HEADED.format("encoded.?pixels|(mask.?)?rle(.?mask)?|run.?lengths?")
_MARK += "|" + _HEADED.format("segmentation|annotation|mask|pixels|encoding") + r'(?s:.*)[,;\t|][ "]*([0-9]+ +){3}[0-9]'


class RunLengths(DrawnFormat):
    names = ("rle-csv", "rle-csv:columns", "rle-csv:rows")
    kinds = (AnnotationKind("run-length CSV masks", (".csv", ".tsv"), _MARK, format="rle-csv"),)
    smaller_on_top, reads_several = True, False

    def annotations(self, target: Target) -> list[Annotations]:
        """A contest's sample submission annotates nothing."""
        found = super().annotations(target)
        found = [each._replace(names=[name for name in each.names if "submission" not in name]) for each in found]
        return [each for each in found if each.names]

    def drawings(self, target: Target, root: Path, paths: list[Path]) -> Drawings:
        images = [image for path in paths for image in _images(path, root, target.options.photos or str(root))]
        stated = (target.format or "").partition(":")[2] if self in target.named else ""
        by_rows = stated == "rows" if stated else _go_by_rows(paths[0], images)
        images = [
            image._replace(shapes=[shape._replace(data=(shape.data, by_rows)) for shape in image.shapes])
            for image in images
        ]
        labels = {shape.label for image in images for shape in image.shapes}
        return Drawings(images, sorted(filter(str.isdecimal, labels), key=int), reading=by_rows)

    def numbers(self, declared: list[str], names: list[str], values: dict[str, int]) -> dict[int, int]:
        return {int(name): values[name] for name in declared} or super().numbers(declared, names, values)

    @staticmethod
    def patch(data: tuple[str, bool], size: Size) -> Patch:
        text, by_rows = data
        numbers, area = np.array(text.split(), np.int64), size[0] * size[1]
        if len(numbers) % 2:
            raise UnreadableError("its runs are an odd count of numbers")
        starts = numbers[::2] - 1
        runs = np.diff(np.stack([starts, starts + numbers[1::2]], axis=1).ravel(), prepend=0, append=area)
        if runs.min() < 0 or numbers.max() > area:
            raise UnreadableError(f"its runs must count from 1, ascend, and end within {size[1]}×{size[0]} pixels")
        length = size[1] if by_rows else size[0]  # of a row or a column; only those that it touches are made
        before, after = runs[0] // length, runs[-1] // length
        runs[0], runs[-1] = runs[0] % length, runs[-1] % length
        lines = from_runs(runs, (area // length - before - after, length))
        return Patch(int(before), 0, lines) if by_rows else Patch(0, int(before), lines.T)


def _read_table(path: Path) -> Table:
    limit = csv.field_size_limit(2**31 - 1)  # one cell may hold a whole slide's runs
    try:
        if (table := find_table(path, read_lines(path), _SCHEMA)) and table.rows:
            return table
    finally:
        csv.field_size_limit(limit)
    raise InputError(f"{path}: no header names its images and runs. Add the header 'image,class,rle'.")


def _images(path: Path, root: Path, photos: str) -> list[Drawing]:
    table = _read_table(path)
    runs, names, labels, heights, widths, splits = map(table.column, _SCHEMA.roles)
    assert runs and names
    is_joined = heading(names.title) in _JOINED.split("|")
    if not (labels or is_joined) and (others := table.having(None)):
        log.warning(f"{path}: all runs are one class. If '{others[0].title}' holds the classes, head it 'class'.")
    shapes: dict[str, list[Shape]] = defaultdict(list)
    sizes: dict[str, Size] = {}
    split_of: dict[str, str] = {}
    for row, (line, name, text) in enumerate(zip(table.lines, names.cells, runs.cells)):
        name, _, label = name.rpartition("_") if is_joined else (name, "", labels.cells[row] if labels else ONLY_CLASS)
        name, has_runs = stem_of(plain_number(name).replace("\\", "/")), folded(text) not in _NO_RUNS
        if not has_runs and is_total(name):
            continue
        if not name or (has_runs and not label):
            raise table.error(line, "this row lacks its image or its class.")
        shapes[name] += [Shape(plain_number(label), "outline", text.strip("[]"))] if has_runs else []
        if splits:
            stated = split_named(splits.cells[row])
            if not stated or split_of.setdefault(name, stated) != stated:
                raise table.error(line, "each image needs one split: train, val or test.")
        if heights and widths:
            height, width = (parse_number(plain_number(column.cells[row])) for column in (heights, widths))
            if not (height and width) or sizes.setdefault(name, (height, width)) != (height, width):
                raise table.error(line, "the height and width must be whole numbers, and the same for all of an image.")
    split = split_along(path.relative_to(root)) or "train"
    pictures = photos_for(photos, split, {name: name for name in shapes})
    return [
        Drawing(str(path), name, split_of.get(name, split), own, pictures.get(name), sizes.get(name))
        for name, own in shapes.items()
    ]


def _go_by_rows(path: Path, images: list[Drawing]) -> bool:
    """Read the wrong way, a shape is torn into stripes, unless its image is square."""
    outlines, is_sized = np.zeros(2), False
    drawn = [(image, shape) for image in images for shape in image.shapes]
    for image, shape in spread(drawn, SAMPLES):
        with suppress(ValueError, OverflowError, UnreadableError):  # painting it gives the cause
            if size := image.size or (image.picture and image.picture.upright_size()):
                is_sized = True
                require_size(*size)
                patches = [np.pad(RunLengths.patch((shape.data, by_rows), size).inside, 1) for by_rows in (False, True)]
                outlines += [sum(np.diff(inside, axis=axis).sum() for axis in (0, 1)) for inside in patches]
    if not is_sized:
        raise InputError(
            f"{path}: only the pictures can give the sizes. Pass --photos, or add height and width columns."
        )
    if outlines.max() <= CLEARLY_SHORTER * outlines.min():
        raise InputError(
            f"{path}: its runs could go down the columns or along the rows. Pass --format rle-csv:columns, which is "
            "usual on Kaggle, or --format rle-csv:rows, and look at the masks in `ltss report`."
        )
    log.info(f"{path}: by their shapes, the runs go {('down the columns', 'along the rows')[outlines.argmin()]}.")
    return bool(outlines.argmin())
