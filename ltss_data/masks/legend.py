"""From the values that masks store to train ids. Each choice rests on all the values of a split, not on one file."""

import re
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from ltss_data.labels.classes import IGNORE, ClassTable, colour_name, parse_colour, parse_number
from ltss_data.labels.options import ReadOptions
from ltss_data.masks.mask import Kind, UnreadableError, unpack_colours
from ltss_data.masks.readings import GREY, NO_READING, Readings
from ltss_data.masks.sharing import Sharing
from ltss_data.masks.transparency import TRANSPARENT, alpha_is_label, hidden_by_colour
from ltss_data.masks.void import WHITES, binary_classes, is_binary, is_last_shade, may_be_binary, undecided, usual_void
from ltss_data.support.errors import InputError
from ltss_data.support.progress import log

STRAY = -2  # the train id of a value that the class table lacks
MAX_FOUND_CLASSES = 20_000
_NO_DATA_NAME = re.compile(r"no.?data|void|ignored?|unlabell?ed", re.IGNORECASE)


@dataclass(frozen=True)
class Legend:
    classes: ClassTable
    codes: np.ndarray  # sorted
    train_ids: np.ndarray  # of each code
    values: np.ndarray  # of each code, as it was read
    by_colour: bool

    def lookup(self, codes: np.ndarray) -> np.ndarray:
        places = np.searchsorted(self.codes, codes).clip(max=len(self.codes) - 1)
        if (self.codes[places] != codes).any():
            raise UnreadableError("it has changed since it was scanned; run the command again")
        return self.train_ids[places]

    def describe(self, value: int) -> str:
        return f"colour {','.join(map(str, value.to_bytes(3, 'little')))}" if self.by_colour else f"value {value}"


def build_legend(
    sharing: Sharing, classes: ClassTable | None, options: ReadOptions, *, is_fixed: bool, spare_void: int | None = None
) -> Legend:
    """Without a class table, the classes are the values found.

    `is_fixed` says that a format sets the values, and not the user. `spare_void` is a further number that means void.
    """
    readings = Readings.of(sharing.codes).settled(options.palette, classes.numbers if classes else None)
    by_alpha = not (classes and classes.colours) and alpha_is_label(readings, sharing)
    if by_alpha:
        readings = readings.by_alpha()
    by_colour = _reads_colours(readings, classes, options)
    values = readings.colours if by_colour else readings.numbers
    _refuse_mixed_kinds(readings, classes, by_colour)
    if not by_colour and options.palette is None and NO_READING not in values:
        _refuse_shuffled_palettes(readings)

    if classes and readings.no_data.any():
        classes = _without_no_data_class(classes, values[readings.no_data], by_colour)
    no_data = _no_data(readings, values, classes, by_colour, options)
    clear = _transparent(readings, sharing, by_colour, options)
    void = np.zeros(len(values), bool)
    if not by_colour and not _ignores_none(options):
        void = (usual_void(readings) | (values == spare_void)) & ~no_data & ~clear
    if not by_colour and not is_fixed:
        void, classes = _settle_white(readings, sharing, void, classes, options, is_opaque=by_alpha)

    ignored = options.ignored
    if classes is None:
        classes = _found_classes(np.unique(values[~(void | no_data | clear)]), by_colour, ignored)
    if (clear.any() or TRANSPARENT in ignored) and TRANSPARENT not in classes.names:
        classes = replace(classes, names=[*classes.names, TRANSPARENT])
    classes = classes.ignoring(ignored)

    mapping = classes.colours if by_colour else classes.numbers
    if not by_colour:  # "grey stored as RGB" may have one colour that marks void
        for colour in (colour for colour, train_id in classes.colours.items() if train_id == IGNORE):
            void |= (readings.colours == colour) & (values == NO_READING)
    train_ids = np.array([mapping.get(value, STRAY) for value in values.tolist()], classes.dtype)
    void &= train_ids == STRAY
    train_ids[void | no_data] = IGNORE
    train_ids[clear] = classes.names.index(TRANSPARENT) if TRANSPARENT in classes.names else IGNORE
    if 255 in values[void]:
        log.info("Value 255 is ignored as void. Pass --ignore none if it is a class.")
    if options.snap:
        train_ids = _snap(train_ids, readings, mapping, by_colour)
    if NO_READING in values and STRAY in train_ids:
        raise InputError(
            "the masks are colour-coded, and the class table has no colours. "
            "Pass --classes FILE with lines of 'R G B name'."
        )
    return Legend(classes, sharing.codes, train_ids, values, by_colour)


def stands_alone(codes: np.ndarray, classes: ClassTable, options: ReadOptions, may_be_tagged: bool) -> bool:
    """Whether no other split's values could change how the table reads these codes."""
    readings = Readings.of(codes)
    palette = readings.colours[readings.kinds == Kind.PALETTE]
    return not (
        _ignores_none(options)
        or (readings.alphas < 255).any()
        or (len(palette) and not (palette % GREY).any())
        or (may_be_tagged and any(map(_NO_DATA_NAME.fullmatch, classes.names)))
        or may_be_binary(readings.settled(options.palette, classes.numbers), _ignored_numbers(options))
    )


def _ignored_numbers(options: ReadOptions) -> list[int]:
    return [number for text in options.ignore if (number := parse_number(text)) is not None]


def _ignores_none(options: ReadOptions) -> bool:
    return len(options.ignored) < len(options.ignore)


def _reads_colours(readings: Readings, classes: ClassTable | None, options: ReadOptions) -> bool:
    coloured = bool((readings.numbers == NO_READING).any())
    if classes is None or not classes.colours:
        return coloured and classes is None
    if coloured or not classes.numbers:
        return True
    if options.palette == "index":
        return False
    listed = np.isin(readings.colours, list(classes.colours))
    # Black says nothing: it is both a usual colour and the grey of number 0.
    telling = listed[readings.colours != 0]
    if not (options.snap or listed[readings.kinds < Kind.PALETTE].all()):  # a grey mask of numbers is among them
        return False
    return bool(
        listed.all() or 2 * telling.sum() > len(telling) or (options.snap and (readings.colours > 0x7F7F7F).any())
    )


def _refuse_mixed_kinds(readings: Readings, classes: ClassTable | None, by_colour: bool) -> None:
    if not by_colour:
        return
    if NO_READING in readings.colours[~readings.no_data]:
        raise InputError("colour-coded masks are mixed with 16 or 32-bit ones. Store them all in one way.")
    small_numbers = (readings.kinds < Kind.PALETTE) & (readings.numbers > 0) & (readings.numbers < 32)
    if classes is None and small_numbers.any():
        raise InputError("masks of class numbers are mixed with colour-coded ones. Store them all in one way.")


def _no_data(
    readings: Readings, values: np.ndarray, classes: ClassTable | None, by_colour: bool, options: ReadOptions
) -> np.ndarray:
    """What the files call no-data, unless the user makes a class of it: GIS tools often tag background so."""
    if not readings.no_data.any():
        return readings.no_data
    if classes is None:
        return readings.no_data & (values < 0) if _ignores_none(options) else readings.no_data
    named = [value for value, label in (classes.colours if by_colour else classes.numbers).items() if label != IGNORE]
    declared = readings.no_data & np.isin(values, named)
    if declared.any() and not options.ignore:
        value = colour_name(int(values[declared][0])) if by_colour else values[declared][0]
        log.info(f"The masks tag {value} as no-data, but it is a listed class. Pass --ignore {value} if it is void.")
    return readings.no_data & ~declared


def _without_no_data_class(classes: ClassTable, no_data: np.ndarray, by_colour: bool) -> ClassTable:
    """A row whose name agrees with the files' tag is no class."""
    mapping = classes.colours if by_colour else classes.numbers
    labels = {mapping.get(value, IGNORE) for value in no_data.tolist()} - {IGNORE}
    return classes.without({label for label in labels if _NO_DATA_NAME.fullmatch(classes.names[label])})


def _transparent(readings: Readings, sharing: Sharing, by_colour: bool, options: ReadOptions) -> np.ndarray:
    """The codes that count as transparent, whatever their colour."""
    clear = hidden_by_colour(readings, (readings.kinds == Kind.COLOUR) | by_colour, sharing)
    if TRANSPARENT in options.ignore:
        return readings.alphas == 0
    if clear.any() and not _ignores_none(options):
        raise undecided("the masks have transparent pixels that no colour sets apart", "a class", TRANSPARENT)
    return clear


def _settle_white(
    readings: Readings,
    sharing: Sharing,
    void: np.ndarray,
    classes: ClassTable | None,
    options: ReadOptions,
    is_opaque: bool,
) -> tuple[np.ndarray, ClassTable | None]:
    """White is void only beside class ids. `is_opaque` says that it is full alpha, which is always an object."""
    ignored, numbers = _ignored_numbers(options), readings.numbers[~readings.no_data]
    white = max((white for white in WHITES if white in numbers), default=None)
    if white is None or white in ignored or (classes and white in classes.numbers):
        return void, classes
    nothing = np.zeros_like(void)
    if is_opaque or (classes is None and void.any() and is_last_shade(numbers, white)):
        void = nothing
    if not is_binary(readings, ignored, sharing):
        return void, classes
    if void.any() and 0 not in ignored:
        raise undecided(f"some masks hold only 0 and {white}", "the object", white)
    return nothing, binary_classes(classes, numbers, white)


def _found_classes(values: np.ndarray, by_colour: bool, ignored: list[str]) -> ClassTable:
    if not len(values):
        raise InputError("every pixel of every mask is void. Pass --ignore none if that value is a class.")
    if len(values) > MAX_FOUND_CLASSES:
        raise InputError(
            f"the masks hold {len(values):,} distinct values, over the limit of {MAX_FOUND_CLASSES:,} found classes. "
            "Check that they are class masks, and pass --classes FILE."
        )
    negative = set(values[values < 0].tolist()) - {parse_number(text) for text in ignored}
    if negative:
        raise InputError(
            f"the masks hold the negative value {min(negative)}. Pass --ignore={min(negative)} if it is void."
        )
    mapping = {value: train_id for train_id, value in enumerate(values.tolist())}
    if not by_colour:
        return ClassTable([str(value) for value in mapping], numbers=mapping)
    if numbers := [text for text in ignored if parse_colour(text) is None and text != TRANSPARENT]:
        raise InputError(
            f"the masks are colour-coded, so --ignore takes a colour such as 0,0,0 and not '{numbers[0]}'."
        )
    return ClassTable([colour_name(value) for value in mapping], colours=mapping)


def _refuse_shuffled_palettes(readings: Readings) -> None:
    """An optimiser renumbers each file's palette, after which an index means nothing across files."""
    known = np.isin(readings.kinds, (Kind.GREY_8, Kind.PALETTE, Kind.COLOUR))
    numbers, colours = readings.numbers[known].tolist(), readings.colours[known].tolist()
    crossed = len(set(zip(numbers, colours))) > max(len(set(numbers)), len(set(colours)))
    indexed = readings.kinds == Kind.PALETTE
    if (readings.colours[indexed] % GREY).any():  # beside colours, a grey ramp is a file saved without its palette
        indexed &= readings.colours != readings.numbers * GREY
    if crossed or readings.has_varying_looks(indexed):
        raise InputError(
            "the masks' palettes differ, so their indices and their colours give different classes. "
            "Pass --palette index or --palette colour to say which holds the label."
        )


def _snap(train_ids: np.ndarray, readings: Readings, mapping: dict[int, int], by_colour: bool) -> np.ndarray:
    strays = np.flatnonzero(train_ids == STRAY)
    targets = np.array(list(mapping))
    if by_colour:
        points, centres = unpack_colours(readings.colours[strays]), unpack_colours(targets)
    else:
        if len(strays) and (np.diff(np.sort(targets)) == 1).any():
            raise InputError(
                "--snap cannot tell classes with adjacent values from noise. If the masks use values that lie apart, "
                "state them in --classes FILE, as in '0 background' and '255 object'. If not, export them again as PNG."
            )
        grey = unpack_colours(readings.colours[strays]).mean(axis=1)
        numbers = readings.numbers[strays]
        points, centres = np.where(numbers == NO_READING, grey, numbers)[:, None], targets[:, None]
    snapped, nearest = train_ids.copy(), np.full(len(strays), np.inf)
    for centre, train_id in zip(centres, mapping.values()):
        distances = ((points - centre) ** 2).sum(axis=1)
        snapped[strays[distances < nearest]] = train_id
        nearest = np.minimum(nearest, distances)
    return snapped
