"""Telling whether white, which is 255 or 65535, is void or a class."""

import numpy as np

from ltss_data.labels.classes import ClassTable
from ltss_data.masks.mask import Kind
from ltss_data.masks.readings import MIN_VISIBLE, Readings
from ltss_data.masks.sharing import Sharing
from ltss_data.support.errors import InputError, some

WHITES = (255, 65535)


def usual_void(readings: Readings) -> np.ndarray:
    """255, or 65535 in 16-bit masks. In 32-bit masks it is 255 only if no class lies above."""
    numbers, kinds = readings.numbers, readings.kinds
    above = (numbers > 255) & (numbers != 65535) & ~readings.no_data
    wide = (kinds == Kind.GREY_16) | ((kinds == Kind.GREY_32) & above.any())
    return (numbers == 65535) | ((numbers == 255) & ~wide)


def may_be_binary(readings: Readings, ignored: list[int]) -> bool:
    return bool((np.isin(readings.numbers, [0, 1, *WHITES, *ignored]) | readings.no_data).all())


def is_binary(readings: Readings, ignored: list[int], sharing: Sharing) -> bool:
    """Whether white stands alone beside 0. Void would share some mask with a class."""
    numbers = readings.numbers
    white = np.isin(numbers, WHITES) & ~readings.no_data
    if not (may_be_binary(readings, ignored) and 0 in numbers and len(np.unique(numbers[white])) == 1):
        return False
    return not sharing.any_mask_has(white, numbers == 1)


def binary_classes(classes: ClassTable | None, numbers: np.ndarray, white: int) -> ClassTable | None:
    """White and 1 are the same object."""
    if classes is None and 1 in numbers:
        classes = ClassTable.numbered(["0", "1"])
    if classes is None or len(classes) > 2:  # with more, white is a stray until the table says whose it is
        return classes
    names = classes.names if len(classes) == 2 else ["background", *classes.names]
    return ClassTable(names, {0: 0, 1: 1, white: 1})


def is_last_shade(numbers: np.ndarray, white: int) -> bool:
    """Whether the values are greys spread out to be seen, as 0, 128 and 255 are, so that white is a class like them."""
    shades = np.union1d(numbers, [0])
    steps = np.diff(shades) * 255 / white
    if len(steps) < 2 or shades[0] < 0 or shades[-1] != white:
        return False
    # The last step may fall short or overshoot, as in 0, 50, …, 200, 255 or 0, 100, 200, 255.
    if steps.min() >= MIN_VISIBLE and len(steps) > 2 and np.ptp(steps[:-1]) <= 1 and steps[-1] <= steps[0] * 1.3:
        return True
    if np.ptp(steps) <= 2 and steps.min() >= 2:
        return True
    if steps.min() >= MIN_VISIBLE and shades[-2] >= white // 4:
        raise undecided(f"the masks hold only {some(shades[:-1].tolist(), 8)} and {white}", "a class", white)
    return False


def undecided(found: str, meaning: str, value: object) -> InputError:
    return InputError(
        f"{found}, and {value} could be {meaning} or void. "
        f"Pass --ignore none if it is {meaning}, or --ignore {value} if it is void."
    )
