"""The paper's three benchmarks and the built manifests, as `manifests/` ships them."""

from importlib import resources
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ltss_data.formats.known_readers import download_table
from ltss_data.stats.measures import Distribution
from ltss_data.support.config_files import convert, read_toml
from ltss_data.support.errors import unknown

# The wheel carries the folder inside this package; a checkout has it beside.
_PACKAGE = Path(str(resources.files("ltss_data")))
FOLDER = _PACKAGE / "manifests" if (_PACKAGE / "manifests").is_dir() else _PACKAGE.parent / "manifests"


class Benchmark(msgspec.Struct, forbid_unknown_fields=True):
    title: str
    source: str  # a known format
    source_images: int
    images: int
    published: dict[str, dict[str, float]]  # Table I, by level
    image_counts: list[int]
    pixel_weights: list[float]
    training: dict[str, Any]
    target_gini: float | None = None  # None: the benchmark is its whole source

    def distribution(self) -> Distribution:
        weights = np.array(self.image_counts), np.array(self.pixel_weights)
        return Distribution(download_table(self.source).names, self.images, {"image": weights[0], "pixel": weights[1]})


def benchmark_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.toml"))


def load_benchmark(name: str) -> Benchmark:
    if name not in benchmark_names():
        raise unknown("benchmark", name, benchmark_names())
    return convert(read_toml(FOLDER / f"{name}.toml"), Benchmark, name)


def shipped_manifest(name: str) -> Path | None:
    return next((path for path in FOLDER.glob("*.json") if path.stem == name), None)
