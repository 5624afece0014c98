"""A package's public names, imported on first use so that importing the package costs nothing."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy_exports(package: str, names_by_module: dict[str, str]) -> tuple[list[str], Callable[[str], Any]]:
    """The package's `__all__` and `__getattr__`."""
    module_of = {name: module for module, names in names_by_module.items() for name in names.split()}

    def attribute(name: str) -> Any:
        if name not in module_of:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{module_of[name]}"), name)

    return sorted(module_of), attribute
