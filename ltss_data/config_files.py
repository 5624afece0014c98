"""TOML files that people write, checked against a typed schema."""

import re
import tomllib
from pathlib import Path
from typing import Any, Literal, TypeVar, get_origin

import msgspec

from ltss_data.errors import InputError, unknown
from ltss_data.files import read_text

T = TypeVar("T", bound=msgspec.Struct)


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
        if (first := spelling.setdefault(key.lower().replace("-", "_"), key)) != key:
            raise InputError(f"{path}: '{first}' and '{key}' are the same key. Keep one.")
    return {key.lower(): value for key, value in document.items()}


def lower_cased(values: dict[str, Any], keys: set[str]) -> dict[str, Any]:
    return values | {key: values[key].strip().lower() for key in keys if isinstance(values.get(key), str)}


def convert(values: dict[str, Any], schema: type[T], origin: object) -> T:
    """A keyword may be typed in any letter case."""
    keywords = {field.name for field in msgspec.structs.fields(schema) if get_origin(field.type) is Literal}
    values = lower_cased(values, keywords)
    for key in values:
        if key not in schema.__struct_fields__:
            raise InputError(f"{origin}: {unknown('key', key, schema.__struct_fields__)}")
    try:
        return msgspec.convert(values, schema, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{origin}: {re.sub(r' - at `[$][.]', ' for `', str(error))}.") from error
