"""Settings as users give them, in layers: a TOML file, flags, a grid."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ltss_data.benchmarks import benchmark_names, load_benchmark
from ltss_data.config_files import lower_cased, read_toml
from ltss_data.errors import InputError, unknown
from ltss_train.methods import METHODS
from ltss_train.models import parse_model_name
from ltss_train.settings import Settings


def read_config(config: str | Path | None) -> dict[str, Any]:
    """A TOML file, or the published settings of a benchmark. Keys may be spelt like flags."""
    if config is None:
        return {}
    if not Path(config).is_file() and str(config) in benchmark_names():
        return load_benchmark(str(config)).training
    return {setting_name(key): value for key, value in read_toml(Path(config)).items()}


def setting_name(key: str) -> str:
    """Methods have hyphens and settings underscores, however they were typed."""
    hyphenated = key.lower().replace("_", "-")
    return hyphenated if hyphenated in METHODS else hyphenated.replace("-", "_")


def require_table(key: str, value: object) -> None:
    if key in METHODS and not isinstance(value, dict):
        raise InputError(
            f'`{key}` is a method. Turn it on with method = "{key}", and set its own as {key}.KEY = VALUE.'
        )


def nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    """{"fm.t": 0} → {"fm": {"t": 0}}"""
    layer: dict[str, Any] = {}
    for key, value in settings.items():
        method, _, name = key.rpartition(".")
        if not method:
            require_table(setting_name(name), value)
        target = layer.setdefault(setting_name(method), {}) if method else layer
        if not isinstance(target, dict):
            raise InputError(f"`{method}` is a setting, and has none of its own such as `{name}`.")
        target[setting_name(name)] = value
    return layer


def merge(layers: Iterable[Mapping[str, Any]]) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The settings, and each method's own. Later layers win."""
    chosen: dict[str, Any] = {}
    options: dict[str, dict[str, Any]] = {}
    for layer in layers:
        if "steps" in layer and "epochs" in layer:
            raise InputError("Give `steps` or `epochs`, not both.")
        for key, value in layer.items():
            require_table(key, value)
            if key in METHODS:
                options[key] = options.get(key, {}) | value
            elif key == "method" or (key in Settings.__struct_fields__ and key != "methods"):
                chosen.pop({"steps": "epochs", "epochs": "steps"}.get(key, key), None)
                chosen[key] = (value, value) if key == "crop" and isinstance(value, int) else value
            else:
                raise unknown("setting", key, sorted({*Settings.__struct_fields__, "method", *METHODS} - {"methods"}))
    if "model" in chosen:
        chosen["model"] = parse_model_name(chosen["model"])
    return lower_cased(chosen, {"preset", "device"}), options
