"""Lines as people type them, and numbers as they read them."""

import re
import unicodedata
from pathlib import Path

from ltss_data.support.errors import InputError
from ltss_data.support.files import read_text

Line = tuple[int, str]  # its number in the file, and its text

# Comments, Excel's note of the separator, a code fence, and the rule under a Markdown table's header.
_NO_CONTENT = re.compile(r"\s*(#\s|##|#$|//\s|\"?sep=|```|(?=.*---)(?=.*\|)[-|:\s]+$)", re.IGNORECASE)
_BLANK = ' \t,;|"'
_ODD_SPACE = re.compile(r"[^\S \t\n]")
_INVISIBLE = re.compile("[\ufeff\u200b\x1a]")


def read_lines(path: Path) -> list[Line]:
    """The lines that hold anything, without comments."""
    text = read_text(path)
    if "\0" in text:
        raise InputError(f"{path}: not UTF-8 text, as it holds a NUL character. Save it with the UTF-8 encoding.")
    numbered = enumerate(_ODD_SPACE.sub(" ", _INVISIBLE.sub("", text)).split("\n"), start=1)
    lines = [(number, line) for number, line in numbered if line.strip(_BLANK) and not _NO_CONTENT.match(line)]
    if lines and lines[0][1].strip() == "---":  # YAML's start of a document
        del lines[0]
    if not lines:
        raise InputError(f"{path}: the file is empty.")
    return lines


def line_error(path: Path, line: int, problem: str) -> InputError:
    return InputError(f"{path}, line {line}: {problem}")


def heading(cell: str) -> str:
    """A header cell or a key, without its letter case and punctuation."""
    return re.sub(r"[\W_]+", "", cell.casefold())


def folded(name: str) -> str:
    """The same for spellings that differ in letter case, spacing, Unicode form or a final full stop."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).removesuffix(".")


def plain_number(text: str) -> str:
    """Spreadsheets and NumPy write 12 as 12.0 or 1.2e+01. Any other text stays as it is."""
    if re.fullmatch(r"-?[0-9]{1,15}(\.0+|(\.[0-9]+)?[eE]\+[01]?[0-9])", text) and float(text).is_integer():
        return str(int(float(text)))
    return text


def number(value: float | None, digits: int | None = None, sign: str = "") -> str:
    """For people. By default whole numbers are whole, and others have about four figures."""
    if value is None or value != value:
        return "n/a"
    if digits is None:
        if value % 1 and abs(value) < 100:
            figures = 4 if abs(value) >= 1 else 3
            return f"{value:{sign}.{figures}g}"
        digits = 1 if value % 1 else 0
    return f"{value:{sign}z,.{digits}f}"
