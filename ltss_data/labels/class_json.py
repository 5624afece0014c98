"""Class files in JSON."""

import json
import re
from pathlib import Path
from typing import Any

from ltss_data.labels.class_columns import SCHEMA, rows_of_columns
from ltss_data.labels.class_rows import Row, parse_row
from ltss_data.labels.classes import parse_colour, parse_number
from ltss_data.support.errors import InputError
from ltss_data.support.table import Table
from ltss_data.support.text import Line, heading

_WRAPPERS = ("id2label", "label2id", "classes", "classnames", "names", "labels", "categories")
_FORMS = 'Write it as ["road", "car"] or {"0": "road", "1": "car"}.'


class _Pairs(list[tuple[str, Any]]):
    """A JSON object, with any key that it repeats."""


def is_json(path: Path, lines: list[Line]) -> bool:
    return bool(re.match(r"\s*(\{|\[\s*([\"'{\[]|$))", lines[0][1])) or path.suffix.lower() == ".json"


def rows_of_json(path: Path, lines: list[Line]) -> list[Row]:
    """A list of names or of records, or an object that pairs names with values or colours. One key may wrap it."""
    try:
        document = json.loads("\n".join(text for _, text in lines), object_pairs_hook=_Pairs)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {lines[error.lineno - 1][0]}: not valid JSON ({error.msg}). "
            f"It takes double quotes, and no comma after the last item. {_FORMS}"
        ) from error
    except RecursionError as error:
        raise InputError(f"{path}: this JSON is nested too deeply. {_FORMS}") from error
    line = lines[0][0]
    document = _unwrapped(document)
    if isinstance(document, _Pairs):
        return [parse_row(path, line, _paired(path, key, value)) for key, value in document]
    if isinstance(document, list) and all(isinstance(name, str) for name in document):
        return [parse_row(path, line, {"name": name}) for name in document]
    if isinstance(document, list) and all(isinstance(record, _Pairs) for record in document):
        records = [dict(record) for record in document]
        keys = list(dict.fromkeys(key for record in records for key in record))
        body = [(line, "\t".join(_cell(record.get(key)) for key in keys)) for record in records]
        return rows_of_columns(Table(path, SCHEMA, line, keys, "\t", body))
    raise InputError(f"{path}: this JSON is no list of classes. {_FORMS}")


def _unwrapped(document: Any) -> Any:
    if not isinstance(document, _Pairs):
        return document
    inner = {heading(key): value for key, value in document if isinstance(value, list) and not _is_colour(value)}
    return next((inner[key] for key in _WRAPPERS if key in inner), document)


def _is_colour(value: object) -> bool:
    return parse_colour(str(value)) is not None


def _cell(value: object) -> str:
    return "" if value is None else " ".join(str(value).replace('"', "'").split())


def _paired(path: Path, key: str, value: object) -> dict[str, str]:
    if _is_colour(value) and parse_number(key) is None:
        return {"name": key, "colour": str(value)}
    if isinstance(value, str) and parse_number(key) is not None:
        return {"name": value, "number": key}
    if isinstance(value, str) and _is_colour(key):
        return {"name": value, "colour": key}
    if parse_number(str(value)) is not None:
        return {"name": key, "number": str(value)}
    raise InputError(f"{path}: the JSON's entry '{key}' does not pair a name with a value or a colour. {_FORMS}")
