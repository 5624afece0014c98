"""TOML files that people write, checked against a typed schema."""

import re
import tomllib
from pathlib import Path
from typing import Any, ClassVar, Literal, get_origin, get_type_hints

import msgspec

from ltss_data.support.errors import InputError, unknown
from ltss_data.support.files import read_text


def read_toml(path: str | Path) -> dict[str, Any]:
    """Top-level keys come back in lower case."""
    try:
        document = tomllib.loads(read_text(Path(path)))
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path}: not valid TOML: {error}. Write key = value, with text in quotes and titles behind '#'."
        ) from error
    spelling: dict[str, str] = {}
    for key in document:
        first = spelling.setdefault(key.lower().replace("-", "_"), key)
        if first != key:
            raise InputError(f"{path}: '{first}' and '{key}' are the same key. Keep one.")
    return {key.lower(): value for key, value in document.items()}


def lower_cased(values: dict[str, Any], keys: set[str]) -> dict[str, Any]:
    return values | {key: values[key].strip().lower() for key in keys if isinstance(values.get(key), str)}


def convert[T](values: dict[str, Any], schema: type[T], origin: object) -> T:
    """Into a Struct or a dataclass. A keyword may be typed in any letter case."""
    types = {key: hint for key, hint in get_type_hints(schema).items() if get_origin(hint) is not ClassVar}
    values = lower_cased(values, {key for key, hint in types.items() if get_origin(hint) is Literal})
    for key in values:
        if key not in types:
            raise InputError(f"{origin}: {unknown('key', key, types)}")
    try:
        return msgspec.convert(values, schema, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{origin}: {re.sub(r' - at `[$][.]', ' for `', str(error))}.") from error
