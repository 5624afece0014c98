"""A user's own models, methods and formats, which are named as `package.module:Class`.

Only `import_plugin` imports anything, and only for names that the user gave. A name in a stored file is looked up
among the classes that exist already.
"""

import importlib
import os
import re
import sys
from collections.abc import Mapping

from ltss_data.support.errors import InputError


def is_plugin_name(name: object) -> bool:
    return isinstance(name, str) and bool(re.fullmatch(r"[\w.]+:[\w.<>]+", name.strip()))


def name_of(cls: type, registry: Mapping[str, type]) -> str:
    return next((name for name, known in registry.items() if known is cls), f"{cls.__module__}:{cls.__qualname__}")


def import_module(name: str) -> object:
    """It may also lie in the working folder."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):  # it is there, and lacks something of its own
            raise
        raise InputError(f"No module is named '{name}'. Install it, or run ltss from its folder.") from error


def import_plugin[T](name: str, base: type[T]) -> type[T]:
    module, _, path = name.strip().partition(":")
    if "<locals>" in path:  # only its own program can have it
        return loaded_plugin(name, base)
    found = import_module(module)
    for part in path.split("."):
        found = getattr(found, part, None)
    if found is None:
        raise InputError(f"{module} has nothing named '{path}'. Name one of its classes.")
    return require_subclass(found, base, name)


def require_subclass[T](found: object, base: type[T], name: object) -> type[T]:
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{name} is not a subclass of {base.__module__}.{base.__name__}. Name one.")
    return found


def loaded_classes[T](base: type[T]) -> list[type[T]]:
    """It and all that derive from it."""
    classes = [base]
    for cls in classes:
        classes += cls.__subclasses__()
    return classes


def loaded_plugin[T](name: str, base: type[T]) -> type[T]:
    """Of classes that were defined twice, as in a notebook, the later one."""
    for cls in reversed(loaded_classes(base)):
        if name_of(cls, {}) == name:
            return cls
    raise not_loaded(name)


def not_loaded(name: str) -> InputError:
    module = name.partition(":")[0]
    return InputError(
        f"{name} is not part of ltss, and a stored file never makes it import code. "
        f"If you trust it, pass --plugin {module}, or import {module} in Python."
    )
