"""The rules of the layout, read from the source."""

import ast
import ctypes
import platform
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from helpers import ROOT, quick_run
from ltss_data import keep_freed_memory
from ltss_train import Predictor
from ltss_train.methods import METHODS
from ltss_train.models import MODELS


@cache
def modules():
    """By dotted name."""
    packages = ROOT / "ltss_data", ROOT / "ltss_train", ROOT / "cli/ltss_cli"
    return {
        ".".join(path.relative_to(package.parent).with_suffix("").parts): ast.parse(path.read_bytes())
        for package in packages
        for path in package.rglob("*.py")
        if "templates" not in path.parts  # code for other programs
    }


def imported_by(tree):
    """At any depth, so within functions too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "a relative import would escape these rules"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def is_within(name, *packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [
        ("ltss_data", ["ltss_train", "ltss_cli", "torch", "timm", "typer"]),
        ("ltss_train", ["ltss_cli", "typer"]),
        ("ltss_train.ops", ["ltss_train.losses", "ltss_train.models"]),
        ("ltss_train.losses", ["ltss_train.models", "ltss_train.methods", "ltss_train.setup", "ltss_train.engine"]),
        ("ltss_train.models", ["ltss_train.methods", "ltss_train.setup", "ltss_train.engine"]),
        ("ltss_train.methods", ["ltss_train.setup", "ltss_train.engine"]),
        ("ltss_train.setup", ["ltss_train.engine", "ltss_train.sweep"]),
        ("ltss_train.prediction", ["ltss_train.engine", "ltss_train.methods", "ltss_train.sweep"]),
    ],
)
def test_imports_run_one_way(package, forbidden):
    imports = [(name, other) for name, tree in modules().items() for other in imported_by(tree)]
    imports = [(name, other) for name, other in imports if is_within(name, package)]
    assert imports and [(name, other) for name, other in imports if is_within(other, *forbidden)] == []


def words_in_conditions(tree):
    """The strings and identifiers that are compared, matched, or tested with a call."""
    for node in ast.walk(tree):
        is_test = isinstance(node, ast.Call) and ast.unparse(node.func).endswith(
            ("isinstance", "issubclass", "startswith", "endswith")
        )
        if is_test or isinstance(node, ast.Compare | ast.pattern):
            for part in ast.walk(node):
                if isinstance(part, ast.Constant | ast.Name):
                    yield part.value if isinstance(part, ast.Constant) else part.id


def test_no_file_asks_which_model_or_method_it_has():
    homes = {word: cls.__module__ for name, cls in (MODELS | METHODS).items() for word in (name, cls.__name__)}
    del homes["names"]  # classes have those too
    homes["DEFAULT_MODEL"] = "ltss_train.engine.training"  # a run's name leaves it out
    # `interop` reads the names that `transformers` gives its own models.
    trees = {name: tree for name, tree in modules().items() if not is_within(name, "ltss_train.interop")}
    asked = [(name, word) for name, tree in trees.items() for word in words_in_conditions(tree) if word in homes]
    assert [(name, word) for name, word in asked if homes[word] != name] == []


def test_no_test_imports_another():
    trees = {path.name: ast.parse(path.read_bytes()) for path in Path(__file__).parent.rglob("*.py")}
    assert [name for name, tree in trees.items() if any(other.startswith("test_") for other in imported_by(tree))] == []


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's malloc is ever tuned")
def test_the_python_calls_leave_malloc_alone(scenes, monkeypatch):
    calls = []
    monkeypatch.setattr(ctypes.CDLL, "mallopt", lambda library, *arguments: calls.append(arguments), raising=False)
    Predictor.load(quick_run(scenes, eval_every=1))(np.zeros((8, 8, 3), np.uint8))
    assert not calls
    keep_freed_memory()
    assert calls
