"""The one reader of tables, as people type them and spreadsheets save them."""

import csv
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ltss_data.formats.core.layout import PICTURE_EXTENSIONS
from ltss_data.support.errors import InputError
from ltss_data.support.text import Line, heading, line_error

MARKS = ("\t", ";", "|", ",")
DOCUMENT_EXTENSIONS = (".yaml", ".yml", ".xml", ".html", ".pbtxt", ".py", ".md", ".toml", ".ini", ".cfg", ".rtf")
SAMPLE = 20  # how many lines may stand above a header, and how many below it show that it is one
NUMBER = re.compile(r"[-+]?\d[\d.,\s]*([eE][-+]\d+)?")
FILE_NAME = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, PICTURE_EXTENSIONS))}))(?=\s|$)", re.IGNORECASE)
TITLE = re.compile(r"\b(classes|labels|categories|class[ _](names?|list)|list of)\b|:$", re.IGNORECASE)


@dataclass(frozen=True)
class Schema:
    """What the columns of one kind of table may be headed."""

    roles: Mapping[str, Sequence[str]]  # patterns of headings, the most telling first. The first role that fits wins
    suffices: Callable[[set[str], int], bool]  # whether these roles, among so many cells, make a header
    open_ended: str | None = None  # the role whose cells may hold the separator unquoted

    def place(self, title: str) -> tuple[str | None, int]:
        """A heading's role, and the rank of its pattern."""
        word = heading(title)
        for role, patterns in self.roles.items():
            for rank, pattern in enumerate(patterns):
                if re.fullmatch(pattern, word):
                    return role, rank
        return None, 0


@dataclass(frozen=True, eq=False)
class Column:
    title: str
    role: str | None
    rank: int
    cells: list[str]  # where an open-ended cell took in its neighbours, line breaks part them

    @cached_property
    def is_numeric(self) -> bool:
        """Most filled cells decide, so that a slip or a row of totals does not change what a column is."""
        filled = [cell for cell in self.cells if cell]
        return 2 * sum(NUMBER.fullmatch(cell) is not None for cell in filled) > len(filled)


@dataclass(frozen=True)
class Table:
    path: Path
    schema: Schema
    line: int  # of the header
    titles: list[str]
    separator: str
    body: list[Line]

    @cached_property
    def roles(self) -> list[str | None]:
        return [self.schema.place(title)[0] for title in self.titles]

    @cached_property
    def rows(self) -> list[tuple[int, list[str]]]:
        """Each row's line, and one cell for each title."""
        width = len(self.titles)
        open_ended = [at for at, role in enumerate(self.roles) if role and role == self.schema.open_ended]
        rows = []
        for line, cells in split_rows(self.path, self.body, self.separator):
            if cells == self.titles:  # files that were joined
                continue
            spare = len(cells) - width
            if spare > 0 and open_ended and (self.separator == " " or open_ended[-1] == width - 1):
                at = open_ended[-1]
                cells[at : at + spare + 1] = ["\n".join(cells[at : at + spare + 1])]
            elif spare > 0:
                problem = f"{len(cells)} cells under {width} headings. Quote cells that hold '{self.separator}'."
                raise self.error(line, problem)
            elif spare < 0:
                cells += [""] * -spare
            rows.append((line, cells))
        if not rows:
            raise self.error(self.line, "the header has no rows under it.")
        return rows

    @cached_property
    def lines(self) -> list[int]:
        return [line for line, _ in self.rows]

    @cached_property
    def columns(self) -> list[Column]:
        return [
            Column(title, *self.schema.place(title), [cells[at] for _, cells in self.rows])
            for at, title in enumerate(self.titles)
        ]

    def having(self, role: str | None) -> list[Column]:
        """The most telling first. Those of no role are returned only if they hold anything."""
        columns = [column for column in self.columns if column.role == role and (role or any(column.cells))]
        return sorted(columns, key=lambda column: column.rank)

    def column(self, role: str) -> Column | None:
        return self.best(self.having(role), role)

    def best(self, columns: Sequence[Column], purpose: str) -> Column | None:
        """The first of the columns, unless one that is as telling holds something else."""
        for rival in columns[1:]:
            if rival.rank == columns[0].rank and rival.cells != columns[0].cells:
                raise self.error(
                    self.line,
                    f"the columns '{columns[0].title}' and '{rival.title}' differ, and either could give the "
                    f"{purpose}. Keep one of them.",
                )
        return columns[0] if columns else None

    def text(self, cell: str) -> str:
        """An open-ended cell as it was typed."""
        return cell.replace("\n", ", " if self.separator == "," else self.separator)

    def error(self, line: int, problem: str) -> InputError:
        return line_error(self.path, line, problem)


def find_table(path: Path, lines: list[Line], schema: Schema, first_row: int | None = None) -> Table | None:
    """The table under the line that has the most known headings. None if no line is a header.

    `first_row` is the position of the first line that the caller knows to be a row.
    """
    best = None
    best_score = 0, False
    for position, (line, text) in enumerate(lines[:SAMPLE][:first_row]):
        above, below = lines[:position], lines[position + 1 : position + 1 + SAMPLE]
        # A line without a mark is one heading, such as "class name", before it is several.
        for separator in [mark for mark in MARKS if mark in text] or ["\t", " "]:
            titles = split_cells(text, separator)
            roles = [schema.place(title)[0] for title in titles]
            known = len(roles) - roles.count(None)
            if not schema.suffices(set(filter(None, roles)), len(titles)):
                continue
            if separator == " " and not _are_spaced_headings(titles, known, below):
                continue
            is_doubtful = known == 1 and position + 1 != first_row
            if is_doubtful and not _stands_out(above, (line, text), below, titles, separator):
                continue
            score = known, separator != " "
            if score > best_score:
                best = position, titles, separator
                best_score = score
            if len(titles) == 1:
                break
    if best is None:
        return None
    position, titles, separator = best
    table = Table(path, schema, lines[position][0], titles, separator, lines[position + 1 :])
    if not table.body:
        raise table.error(table.line, "the header has no rows under it.")
    if position and lines[position - 1][0] == table.line - 1:
        _refuse_row_above(table, lines[position - 1])
    return table


def _are_spaced_headings(words: list[str], known: int, below: list[Line]) -> bool:
    return 2 * known > len(words) and _are_split(below, " ") and not _is_a_name(words, below)


def _is_a_name(words: list[str], below: list[Line]) -> bool:
    """Such as 'class a' above 'class b'. A heading of one letter, as in 'name r g b', has numbers under it."""
    has_letter = any(len(word) == 1 for word in words)
    return has_letter and not all(re.search(r"\d", text) for _, text in below[:3])


def _are_split(lines: list[Line], separator: str) -> bool:
    return 2 * sum(separator in text.strip(" ") for _, text in lines) >= len(lines)


def _stands_out(above: list[Line], header: Line, below: list[Line], titles: list[str], separator: str) -> bool:
    """Whether a line with one known word is a header. A class may be called 'name', and an image 'image'."""
    if len(titles) > 1:
        is_data = any(NUMBER.fullmatch(title) or FILE_NAME.fullmatch(title) or title[:1] == "#" for title in titles)
        if is_data or not below or not _are_split(below, separator):
            return False
        if all(len(split_cells(text, separator)) < len(titles) for _, text in above):
            return True
    if not above:
        return True
    words = len(re.split(r"[\s,;]+", above[0][1].strip(" \t,;")))
    follows_gap = header[0] - above[-1][0] > 1 and bool(below) and below[0][0] == header[0] + 1
    announced = words > 4 or any(TITLE.search(text.strip()) for _, text in (above[0], header))
    return words > 1 and (follows_gap or announced)


def _refuse_row_above(table: Table, above: Line) -> None:
    """Sorting a sheet moves its header in among the rows."""

    def shape(text: str) -> list[bool]:
        cells = split_cells(text, table.separator)
        return [bool(NUMBER.fullmatch(cell) or FILE_NAME.fullmatch(cell)) for cell in cells]

    line, text = above
    if any(shape(text)) and shape(text) == shape(table.body[0][1]):
        raise table.error(
            line, f"'{text.strip()}' looks like a row, but is above the header. Move it, or start a title with '# '."
        )


def usual_separator(lines: list[Line]) -> str:
    """Of a table without a header."""
    sample = [text for _, text in lines[:200]]
    return next((mark for mark in MARKS if 2 * sum(mark in text for text in sample) > len(sample)), " ")


def split_cells(text: str, separator: str) -> list[str]:
    """The cells of one line, without the empty ones at its end."""
    if '"' in text and len(text) < csv.field_size_limit():
        text = " ".join(text.split()) if separator == " " else text
        return _trimmed(next(csv.reader([text], delimiter=separator, skipinitialspace=True)))
    if separator != " ":
        return _trimmed(text.split(separator))
    cells = text.split()
    if text.count(".") > cells[0].count("."):  # it may start with a file name that has spaces
        name = FILE_NAME.match(text)
        if name:
            return [name[1].strip(), *text[name.end() :].split()]
    return cells


def split_rows(path: Path, lines: list[Line], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's first line and its cells. A quoted cell may run over several lines."""
    if separator == " ":
        yield from ((line, split_cells(text, " ")) for line, text in lines)
        return
    reader = csv.reader((text + "\n" for _, text in lines), delimiter=separator, skipinitialspace=True)
    start = 0
    try:
        for cells in reader:
            if reader.line_num == len(lines) and "".join(cells).endswith("\n"):
                raise csv.Error("a quote is not closed")
            if reader.line_num > start + 1:
                cells = [cell.replace("\n", " ") for cell in cells]
            yield lines[start][0], _trimmed(cells)
            start = reader.line_num
    except csv.Error as error:
        raise line_error(path, lines[start][0], f"{error}. Check the quotes of this row.") from error


def _trimmed(cells: list[str]) -> list[str]:
    cells = list(map(str.strip, cells))
    while cells and not cells[-1]:
        cells.pop()
    return cells
