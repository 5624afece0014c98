"""Settings as users give them: in a TOML file, as flags, in a grid or as keywords."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from ltss_data.datasets.benchmarks import benchmark_names, load_benchmark
from ltss_data.support.config_files import lower_cased, read_toml
from ltss_data.support.errors import InputError, unknown
from ltss_data.support.plugins import import_plugin, is_plugin_name, loaded_classes, name_of, require_subclass
from ltss_train.methods import METHODS, listed_methods, short_name
from ltss_train.methods.base import Method
from ltss_train.models import MODELS, parse_model_name
from ltss_train.models.spec import ModelSpec

Layer = dict[str, Any]  # settings, `method`, and a table of settings under any method's short name
LENGTHS = {"steps", "epochs"}  # either one replaces the other


def read_config(config: str | Path | None) -> Layer:
    """A TOML file, or the published settings of a benchmark."""
    if config is None:
        return {}
    if not Path(config).is_file() and str(config) in benchmark_names():
        return load_benchmark(str(config)).training
    return users_layer(read_toml(config))


def users_layer(given: Mapping[str, Any]) -> Layer:
    """Keys may be spelt like flags, and "fm.t" stands for {"fm": {"t": …}}. It imports the plugins that are named."""
    layer: Layer = {}
    for typed, value in given.items():
        table, _, name = typed.rpartition(".")
        if table:
            name, value = table, {name: value}
        key = setting_name(name, value)
        if isinstance(value, dict):
            layer[key] = layer.get(key, {}) | {inner.lower().replace("-", "_"): _plain(value[inner]) for inner in value}
        else:
            layer[key] = _plain(value)
    if "model" in layer:
        layer["model"] = _model_name(layer["model"])
    if "method" in layer:
        methods = listed_methods(layer["method"])
        layer["method"] = list(map(_method_name, methods))
        for name, method in zip(layer["method"], methods):
            if isinstance(method, Method):
                layer[short_name(name)] = msgspec.to_builtins(method) | layer.get(short_name(name), {})
    return layer


def setting_name(key: str, value: object) -> str:
    """A method's table has hyphens and a setting underscores, however they were typed."""
    hyphenated = key.lower().replace("_", "-")
    if isinstance(value, dict):
        if (setting := hyphenated.replace("-", "_")) in known_keys():
            raise InputError(f"`{setting}` is a setting, and has none of its own such as `{next(iter(value), '')}`.")
        return hyphenated
    if hyphenated in METHODS:
        raise InputError(
            f'`{hyphenated}` is a method. Turn it on with method = "{hyphenated}", '
            f"and set its own as {hyphenated}.KEY = VALUE."
        )
    return hyphenated.replace("-", "_")


def _plain(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _model_name(model: object) -> str:
    if is_plugin_name(model):
        return name_of(import_plugin(str(model), ModelSpec), MODELS)
    if isinstance(model, type):
        return name_of(require_subclass(model, ModelSpec, model.__name__), MODELS)
    return parse_model_name(model)


def _method_name(method: object) -> str:
    if is_plugin_name(method):
        return name_of(import_plugin(str(method), Method), METHODS)
    if isinstance(method, type):
        return name_of(require_subclass(method, Method, method.__name__), METHODS)
    return name_of(type(method), METHODS) if isinstance(method, Method) else str(method)


def known_keys() -> set[str]:
    """The settings of any model. One that the run's own model lacks has no effect, so that a grid can mix models."""
    return {key for spec in loaded_classes(ModelSpec) for key in spec.keys()} - {"methods"} | {"method"}  # noqa: SIM118


def overlaid(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    if upper.keys() >= LENGTHS:
        raise InputError("Give `steps` or `epochs`, not both.")
    replaced = LENGTHS if upper.keys() & LENGTHS else set()
    return {key: value for key, value in lower.items() if key not in replaced} | dict(upper)


@dataclass(frozen=True)
class Given:
    """Layers, merged."""

    values: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, dict[str, Any]] = field(default_factory=dict)  # by a method's short name

    @classmethod
    def of(cls, layers: Iterable[Mapping[str, Any]]) -> "Given":
        """Later layers win."""
        values: dict[str, Any] = {}
        tables: dict[str, dict[str, Any]] = {}
        for layer in layers:
            values = overlaid(values, {key: value for key, value in layer.items() if not isinstance(value, dict)})
            tables |= {key: tables.get(key, {}) | value for key, value in layer.items() if isinstance(value, dict)}
        if isinstance(values.get("crop"), int):
            values["crop"] = values["crop"], values["crop"]
        if isinstance(values.get("bands"), str | int):
            values["bands"] = str(values["bands"]).replace(",", " ").split()
        return cls(lower_cased(values, {"preset", "device"}), tables)

    def require_known(self, methods: Iterable[str]) -> None:
        known = known_keys() | METHODS.keys() | set(map(short_name, methods))
        if strangers := sorted({*self.values, *self.tables} - known):
            raise unknown("setting", strangers[0], sorted(known))

    def settings_for(self, spec: type[ModelSpec]) -> dict[str, Any]:
        return {key: self.values[key] for key in spec.keys() if key in self.values}  # noqa: SIM118
