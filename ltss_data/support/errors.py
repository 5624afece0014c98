"""The one exception that stands for a mistake in the user's input."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Its message names the file, the cause and the fix."""


def some(items: Iterable[object], limit: int = 5, separator: str = ", ") -> str:
    """The first few items, and how many more there are."""
    texts = [str(item) for item in items]
    more = [f"and {len(texts) - limit:,} more"] if len(texts) > limit else []
    return separator.join(texts[:limit] + more)


def bullets(items: Iterable[object], limit: int = 8) -> str:
    return "\n  " + some(items, limit, "\n  ") + "\n"


def plural(count: int, noun: str) -> str:
    if count != 1:
        noun += "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}"


def unknown(kind: str, name: str, choices: Iterable[str]) -> InputError:
    choices = list(choices)
    close = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f"Did you mean '{close[0]}'?" if close else f"Choose from: {some(choices, 30)}."
    return InputError(f"Unknown {kind} '{name}'. {hint}")


def printable(text: str) -> str:
    """With control characters spelt out, so that a name cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def is_out_of_memory(error: Exception) -> bool:
    """torch raises a RuntimeError, in the words of a GPU's allocator, of the CPU's, of cuBLAS or of cuDNN."""
    signs = "out of memory", "allocate memory", "_ALLOC_FAILED", "_ALLOCATION_FAILED"
    return isinstance(error, MemoryError) or any(words in str(error) for words in signs)
