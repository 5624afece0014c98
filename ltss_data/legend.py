"""From the values that masks store to train ids. Each choice rests on all the values of a split, not on one file."""

from dataclasses import dataclass

import numpy as np

from ltss_data.classes import IGNORE, ClassTable, colour_name, parse_colour, parse_number
from ltss_data.errors import InputError
from ltss_data.masks.mask import Kind, Readings, UnreadableError, unpack_colours
from ltss_data.options import ReadOptions
from ltss_data.progress import log

STRAY = -2  # the train id of a value that the class table lacks
MAX_FOUND_CLASSES = 20_000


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


def build_legend(codes: np.ndarray, classes: ClassTable | None, options: ReadOptions, binary: bool) -> Legend:
    """`codes` is sorted and distinct. Without a class table, the classes are the values found.

    `binary` says that every mask holds only 0 and 255, or only 0 and 1.
    """
    readings = Readings.of(codes, options.palette == "colour")
    ignored = options.ignored
    by_colour = _reads_colours(readings, classes, options)
    values = readings.colours if by_colour else readings.numbers
    _refuse_alpha_labels(codes, readings)
    if (values == Readings.NO_READING).any() and (classes is None or by_colour):
        raise InputError("colour-coded masks are mixed with 16 or 32-bit ones. Store them all in one way.")
    if not by_colour and options.palette is None and (values != Readings.NO_READING).all():
        _refuse_shuffled_palettes(readings)

    void = np.zeros(len(codes), bool)
    if not by_colour and len(ignored) == len(options.ignore):
        void = _default_void(readings)
    if binary and not by_colour and not (classes and 255 in classes.numbers):
        void, classes = _settle_binary(values, void, classes, options)
    if (
        classes is None
        and by_colour
        and ((readings.kinds == Kind.GREY_8) & (readings.numbers > 0) & (readings.numbers < 32)).any()
    ):
        raise InputError("masks of class numbers are mixed with colour-coded ones. Store them all in one way.")
    if classes is None:
        classes = _found_classes(np.unique(values[~void]), by_colour, ignored)
    classes = classes.ignoring(ignored)

    mapping = classes.colours if by_colour else classes.numbers
    if not by_colour:  # "grey stored as RGB" may have one colour that marks void
        for colour in (colour for colour, train_id in classes.colours.items() if train_id == IGNORE):
            void |= (readings.colours == colour) & (values == Readings.NO_READING)
    train_ids = np.array([mapping.get(value, STRAY) for value in values.tolist()], classes.dtype)
    void &= train_ids == STRAY
    train_ids[void] = IGNORE
    if 255 in values[void]:
        log.info("Value 255 is ignored as void. Pass --ignore none if it is a class.")
    if options.snap:
        train_ids = _snap(train_ids, readings, mapping, by_colour)
    if (values == Readings.NO_READING).any() and (train_ids == STRAY).any():
        raise InputError(
            "the masks are colour-coded, and the class table has no colours. "
            "Pass --classes FILE with lines of 'R G B name'."
        )
    return Legend(classes, codes, train_ids, values, by_colour)


def _reads_colours(readings: Readings, classes: ClassTable | None, options: ReadOptions) -> bool:
    coloured = bool((readings.numbers == Readings.NO_READING).any())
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


def _default_void(readings: Readings) -> np.ndarray:
    """255, or 65535 in 16-bit masks. In 32-bit masks it is 255 only if no class lies above."""
    numbers, kinds = readings.numbers, readings.kinds
    wide = (kinds == Kind.GREY_16) | ((kinds == Kind.GREY_32) & ((numbers > 255) & (numbers != 65535)).any())
    return (numbers == 65535) | ((numbers == 255) & ~wide)


def _settle_binary(
    values: np.ndarray, void: np.ndarray, classes: ClassTable | None, options: ReadOptions
) -> tuple[np.ndarray, ClassTable | None]:
    """Only the user knows whether 255 is the object or void."""
    ignored = {parse_number(text) for text in options.ignore}
    if 255 in ignored:
        return void, classes
    if void.any() and 0 not in ignored:
        raise InputError(
            "some masks hold only 0 and 255, and 255 could be the object or void. "
            "Pass --ignore none if it is the object, or --ignore 255 if it is void."
        )
    if classes is None and 1 in values:
        classes = ClassTable.numbered(["0", "1"])
    if classes is not None and len(classes) <= 2:  # with more, 255 is a stray until the table says whose it is
        names = classes.names if len(classes) == 2 else ["background", *classes.names]
        classes = ClassTable(names, {0: 0, 1: 1, 255: 1})
    return np.zeros_like(void), classes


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
    if numbers := [text for text in ignored if parse_colour(text) is None]:
        raise InputError(
            f"the masks are colour-coded, so --ignore takes a colour such as 0,0,0 and not '{numbers[0]}'."
        )
    return ClassTable([colour_name(value) for value in mapping], colours=mapping)


def _refuse_alpha_labels(codes: np.ndarray, readings: Readings) -> None:
    if len(codes) > 1 and (readings.kinds == Kind.COLOUR).all() and len(np.unique(readings.colours)) == 1:
        raise InputError("the masks differ only in their alpha channel. Save that channel as a grey image.")


def _refuse_shuffled_palettes(readings: Readings) -> None:
    """An optimiser renumbers each file's palette, after which an index means nothing across files."""
    known = readings.colours != Readings.NO_READING
    numbers, colours = readings.numbers[known].tolist(), readings.colours[known].tolist()
    if len(set(zip(numbers, colours))) > max(len(set(numbers)), len(set(colours))):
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
        points, centres = np.where(numbers == Readings.NO_READING, grey, numbers)[:, None], targets[:, None]
    snapped, nearest = train_ids.copy(), np.full(len(strays), np.inf)
    for centre, train_id in zip(centres, mapping.values()):
        distances = ((points - centre) ** 2).sum(axis=1)
        snapped[strays[distances < nearest]] = train_id
        nearest = np.minimum(nearest, distances)
    return snapped
