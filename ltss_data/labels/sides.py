"""Classes that have a side, such as a left door, which a mirror turns into the right one."""

import re
from typing import NamedTuple

from ltss_data.labels.classes import ClassTable

# A class with one of these words has a side, even if nothing is named for the other side.
_SIDES = {
    "left": "right",
    "l": "r",
    "lt": "rt",
    "lhs": "rhs",
    "links": "rechts",
    "linke": "rechte",
    "linker": "rechter",
}
_SIDES |= {"linkes": "rechtes", "gauche": "droit", "izquierdo": "derecho", "izquierda": "derecha", "左": "右"}
_SIDES |= {"esquerdo": "direito", "esquerda": "direita", "sinistro": "destro", "sinistra": "destra"}
_SPELLINGS = {"droite": "droit", "lft": "left", "rgt": "right", "rght": "right"}
# Wheels and paws (front left, …), and the parts in names such as "lfoot"
_CORNERS = {"fl": "fr", "rl": "rr", "bl": "br", "lf": "rf", "lr": "rr", "lb": "rb", "lh": "rh", "ul": "ur", "ll": "lr"}
_PARTS = "eye|ear|brow|ebrow|arm|hand|leg|foot|shoe|boot|sock|glove|knee|hip|elbow|wrist|ankle|shoulder|wing|horn|lung"
_GLUED = re.compile(rf"([lr])([ulfb]{{0,2}}(?:{_PARTS}|kidney|paw?|ho)s?)")
_DIRECTIONS = set("lrcmfbudt")  # with centre, middle, front, back, up, down and top
_UNSIDED = re.compile(r"left(overs?|ist|y)|right(s|ful|eous)|(b|f|w|up|copy|down|out|al|playw)right|cleft|rear")

Words = tuple[str, ...]


class Sides(NamedTuple):
    pairs: list[tuple[int, int]]  # those that the table declares come first
    unpaired: list[int]  # a mirror would turn these into a class that does not exist


def find_sides(classes: ClassTable) -> Sides:
    names = [_words(name) for name in classes.names]
    # Names match whatever the order of their words: "left eye" and "eye_R".
    label_of: dict[Words, int] = {}
    for label, name in enumerate(names):
        label_of.setdefault(_key(name), label)
    pairs = list(classes.flip_pairs)
    paired = {label for pair in pairs for label in pair}
    lone_letters = _letters_that_are_no_sides(names)
    for label, name in enumerate(names):
        if label in paired or label in lone_letters:
            continue
        partners = (label_of.get(_key(mirrored), label) for mirrored in _mirror_images(name) if mirrored != name)
        if (partner := next((other for other in partners if other != label and other not in paired), None)) is not None:
            pairs.append((label, partner))
            paired |= {label, partner}
    sided = [label for label, name in enumerate(names) if _has_side(name)]
    return Sides(pairs, [label for label in sided if label not in paired and label not in lone_letters])


def _has_side(name: Words) -> bool:
    if _key(_mirrored(name, _SIDES)) != _key(name):
        return True
    is_at_a_corner = len(name) > 1 and not {"fl", "fr", "rl", "rr"}.isdisjoint(name)
    glued = (word for word in name if _GLUED.fullmatch(word) or re.fullmatch(r"(left|right).+|.+(left|right)", word))
    return is_at_a_corner or any(not _UNSIDED.fullmatch(word) for word in glued)


def _words(name: str) -> Words:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|(?=[左右])|(?<=[左右])", " ", name)
    return tuple(_SPELLINGS.get(word, word) for word in re.findall(r"[^\W\d_]+|\d+", spaced.casefold()))


def _key(name: Words) -> Words:
    spelt_out = {"l": "left", "lt": "left", "r": "right", "rt": "right"}
    return tuple(sorted(spelt_out.get(word, word) for word in name))


def _mirrored(name: Words, opposites: dict[str, str]) -> Words:
    both_ways = opposites | {right: left for left, right in opposites.items()}
    return tuple(both_ways.get(word, word) for word in name)


def _mirror_images(name: Words) -> list[Words]:
    """What its partner could be called, the surest first."""
    corners = [_mirrored(name, {left: right}) for left, right in _CORNERS.items() if left in name]
    # On a stem this long, a first or last letter that alone tells two names apart is no chance.
    lettered = [
        _mirrored(name, {word: re.sub(pattern, "r", word)})
        for word in name
        for pattern in ("^l(?=.{5})", "(?<=.{5})l$")
    ]
    return [_mirrored(name, _SIDES), *corners, tuple(map(_glued_opposite, name)), *lettered]


def _glued_opposite(word: str) -> str:
    if match := _GLUED.fullmatch(word):
        return {"l": "r", "r": "l"}[match[1]] + match[2]
    return word.replace("left", "right")


def _letters_that_are_no_sides(names: list[Words]) -> set[int]:
    """In an alphabet or a series of types, L and R are two letters among others."""
    letters: dict[Words, dict[str, int]] = {}
    for label, name in enumerate(names):
        for place, word in enumerate(name):
            if len(word) == 1 and word.isascii() and word.isalpha():
                letters.setdefault((*name[:place], "", *name[place + 1 :]), {})[word] = label
    series = (found for found in letters.values() if found.keys() - _DIRECTIONS)
    return {label for found in series for letter, label in found.items() if letter in "lr"}
