"""Class files without a header: a name a line, alone or with a value or a colour."""

import re
from collections import Counter
from pathlib import Path

from ltss_data.labels.class_rows import Row, counts_up, parse_row, without_totals
from ltss_data.support.errors import InputError
from ltss_data.support.table import DOCUMENT_EXTENSIONS, NUMBER, TITLE, split_cells
from ltss_data.support.text import Line, line_error
from ltss_data.support.totals import is_total

LABELME_VOID = "__ignore__"

_MARK = r"(?:\s*(?:[-=]>|[\t,;|:=])[\s,;|:=]*|\s+[-–—]\s+)"
_GAP = rf"(?:{_MARK}|\s+)"
_NAME = r"(?P<name>.+?)"
_NUMBER = r"(?P<quote>[\"']?)[(\[]?(?P<number>-?\d+(?:\.0+|(?:\.\d+)?[eE]\+\d+)?)[)\]]?(?P=quote)"
_COLOUR = r"[\"']?(?P<colour>#[0-9a-fA-F]{6}|(?:rgb)?[(\[]?\d{1,3}[\s,;]+\d{1,3}[\s,;]+\d{1,3}[)\]]?)[\"']?"
_NUMBERED_COLOUR = _NUMBER + _GAP + _COLOUR + _GAP + _NAME
# In these, the number may be a part of the name.
_NUMBER_FIRST = _NUMBER + _GAP + _NAME
_NUMBER_LAST = _NAME + r"\s+" + _NUMBER
_ENUMERATED = r"(?P<number>\d+)\.\s+" + _NAME
_PREFIXED = r"(?i:class|label|id|value)\s*" + _NUMBER + _MARK + _NAME
_DOUBTFUL_FORMS = (_NUMBER_FIRST, _NUMBER_LAST, _ENUMERATED, _PREFIXED)
_FORMS = (
    _NUMBERED_COLOUR,
    _COLOUR + _GAP + _NAME,
    _NUMBER + _GAP + _NAME + _GAP + _COLOUR,
    _NAME + _GAP + _COLOUR + "(:.*)?",  # with CVAT's parts and actions
    _NUMBER + _MARK + _NAME,
    _NAME + _MARK + _NUMBER,
    *_DOUBTFUL_FORMS,
)
_UNIT = re.compile(
    r"((euro|cent|dollar|pound|rupee|peso|franc|yuan|baht|lira|degree|lane|inch|ton|litre|liter|year|star)(e?s)?|eur|"
    r"usd|yen|pence|penny|km/?h|kph|mph|[kcm]?m|[km]?g|ml|l|oz|lbs?|ft|k?v|[%°€$£¥])(?!\w)",
    re.IGNORECASE,
)
_TAGS = "XML or HTML"
_MARKUP = {
    _TAGS: r"<[?!/]|<\w+( [^>]*)?>$|.*(</\w+>|/>)",
    "source code or a text protobuf": r".*(\w\s*[{(\[]|=\s*[{(\[\"'].*)$|[}\])]{1,3}[,;]$",
    "YAML": r"[\w-]+:(\s*[\[{].*)?$|- +[\w-]+:|\{.*:|---$",
    "a YAML or Markdown list": r"[-*+•]\s+\S",
    "a title, or a comment that lacks '# '": r"(#|//|/\*)\s*[^\W\d]|[-=_*~]{3,}$",
    "a piece of a quoted cell": r"\"[^\"]+$",
}
_FIX = "Save the classes as text with one name a line, or as a CSV headed 'value,name'."


def rows_of_lines(path: Path, lines: list[Line]) -> list[Row]:
    lines = [(line, re.sub(r"\s#\s.*", "", text).strip().rstrip("\t ,;|")) for line, text in lines]
    rows = _stated_rows(path, lines)
    if rows is None:
        rows = _listed_rows(path, lines)
    else:
        _refuse_markup(path, [(row.line, row.name) for row in rows])
        if not any(re.search(_MARK, text) for _, text in lines):
            _refuse_spaced_numbers(path, rows)
    _refuse_marked_numbers(path, rows)
    return _described(without_totals(path, rows), dict(lines))


def _described(rows: list[Row], texts: dict[int, str]) -> list[Row]:
    """From 'mouse: a computer mouse'. A name stays whole in quotes, or if others would then equal it."""
    described = []
    for row in rows:
        name, _, words = (part.strip() for part in row.name.partition(": "))
        # 'sign: no entry' is a name.
        describes = re.search(rf"^(an?|the) |\b{re.escape(name)}\b|(\S+ ){{3}}", words, re.IGNORECASE)
        is_quoted = any(quote + name in texts[row.line] for quote in "\"'")
        described.append(row._replace(name=name, description=words) if name and describes and not is_quoted else row)
    return described if len({row.name for row in described}) == len({row.name for row in rows}) else rows


def _is_tally(text: str) -> bool:
    """Such as 'Total: 12 classes'."""
    return is_total(re.sub(r"\d", "", text))


def _stated_rows(path: Path, lines: list[Line]) -> list[Row] | None:
    """None if the lines are names alone."""
    unlike = None
    for form in _FORMS:
        pattern = re.compile(form)
        matches = {line: match for line, text in lines if (match := pattern.fullmatch(text))}
        if 2 * len(matches) <= len(lines):
            continue
        if form in _DOUBTFUL_FORMS and not _are_values(path, form, matches, len(lines)):
            continue
        others = [(line, text) for line, text in lines if line not in matches and not _is_tally(text)]
        if others:
            unlike = unlike or others[0]
            if "colour" in pattern.groupindex:  # later forms would take a channel for the value
                break
            continue
        if form == _NUMBERED_COLOUR and all(re.search(r"\D255$", match["colour"]) for match in matches.values()):
            raise InputError(f"{path}: its four numbers could be RGBA, or a value and RGB. Add a header: name,r,g,b,a.")
        return [parse_row(path, line, match.groupdict()) for line, match in matches.items()]
    if unlike:
        _refuse_markup(path, lines)
        raise line_error(
            path,
            unlike[0],
            f"'{unlike[1]}' lacks the number or colour that the other lines have. Complete it, start it with '# ' "
            "if it is a title, or use the headings 'value' and 'name' if it is a header.",
        )
    return None


def _are_values(path: Path, form: str, matches: dict[int, re.Match[str]], lines: int) -> bool:
    """Whether the numbers are stored values, as in '7 road', or belong to the names, as in '2 euro' and 'zone 2'."""
    numbers = [float(match["number"]) for match in matches.values()]
    names = [match["name"] for match in matches.values()]
    uses = Counter(names)
    names_repeat = len(uses) < len(names)
    numbers_count_lines = len(matches) == lines and counts_up(numbers)
    if form == _NUMBER_FIRST and all(map(_UNIT.match, names)):
        return not names_repeat and numbers_count_lines
    if any(number == 0 and uses[name] == 1 for number, name in zip(numbers, names)):  # such as '0 background'
        return True
    if form == _NUMBER_FIRST and (not names_repeat or (numbers_count_lines and 2 * len(uses) > lines)):
        return True
    if form in (_NUMBER_LAST, _PREFIXED) and (names_repeat or len(matches) < lines or lines == 1):
        return False
    line = next(line for line, name in zip(matches, names) if not names_repeat or uses[name] > 1)
    match = matches[line]
    raise line_error(
        path,
        line,
        f"'{match[0]}' could be a name, or give '{match['name']}' the value {match['number']}. "
        f'Write every line as "{match[0]}", in quotes, or as {match["number"]}: {match["name"]}',
    )


def _listed_rows(path: Path, lines: list[Line]) -> list[Row]:
    """Names alone, whose order gives their values."""
    _refuse_markup(path, lines)
    if path.suffix.lower() in DOCUMENT_EXTENSIONS:
        raise InputError(f"{path}: ltss reads no classes from this {path.suffix[1:].upper()} file. {_FIX}")
    if len(lines) == 1:  # side by side
        line, text = lines[0]
        lines = [(line, name) for name in split_cells(re.sub(r"[;\t|]", ",", text), ",")]
    elif all(re.search(r"[\t;|]|,\S", text) and not re.fullmatch(r'"[^"]*"', text) for _, text in lines):
        raise InputError(f"{path}: it has several columns, and no header that says which has the names. {_FIX}")
    lines = [(line, text) for line, text in lines if not (_is_tally(text) and re.search(r"[\s,;:(]\d", text))]
    if lines and lines[0][1] == LABELME_VOID:  # LabelMe counts from -1
        lines = lines[1:]
    misplaced = [line for line, text in lines[:-1] if text == LABELME_VOID]
    if misplaced:
        raise line_error(path, misplaced[0], f"'{LABELME_VOID}' leaves the later values in doubt. Move it to the top.")
    titles = [text for _, text in lines if TITLE.search(text)]
    if len(lines) > 2 and titles == [lines[0][1]]:
        raise line_error(
            path,
            lines[0][0],
            f"'{titles[0]}' could be a title or class 0. Start a title with '# ', or write '0: '"
            " and so on before the names.",
        )
    return [parse_row(path, line, {"name": text}) for line, text in lines]


def _refuse_markup(path: Path, lines: list[Line]) -> None:
    for kind, pattern in _MARKUP.items():
        found = [(line, text) for line, text in lines if re.match(pattern, text)]
        if found and (kind != _TAGS or 2 * len(found) > len(lines)):  # one name with a tag makes no document
            line, text = found[0]
            raise line_error(path, line, f"'{text[:60]}' looks like {kind}, and not like a class. {_FIX}")


def _refuse_marked_numbers(path: Path, rows: list[Row]) -> None:
    """A column of numbers that no form has a place for would end up in the names."""
    cells = [re.split(r"\s*[\t,;|:=]\s*", row.name) for row in rows]
    marked = [row for row, parts in zip(rows, cells) if len(parts) > 1 and any(map(NUMBER.fullmatch, parts))]
    if 2 * len(marked) > len(rows):
        raise _unplaced_number(path, marked[0])


def _refuse_spaced_numbers(path: Path, rows: list[Row]) -> None:
    """Likewise between spaces, unless the names need their numbers, as '1 euro' and 'zone 2' do."""
    matches = [re.fullmatch(r"\d+ +(\D.*)|(.*\D) +\d+", row.name) for row in rows]
    words = {match[1] or match[2] for match in matches if match}
    if len(words) == len(rows) > 1 and not all(map(_UNIT.match, words)):
        raise _unplaced_number(path, rows[0])


def _unplaced_number(path: Path, row: Row) -> InputError:
    return line_error(
        path,
        row.line,
        f"the number in '{row.name}' could be a value in the masks. "
        "Save the classes as a CSV with a header, such as 'value,name' or 'raw_id,train_id,name'.",
    )
