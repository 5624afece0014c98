"""The commands, and what all of them share."""

import functools
import gc
import inspect
import os
import sys
from collections.abc import Callable
from typing import Annotated, Any, get_args

import typer
from typer.core import TyperCommand, TyperGroup

from ltss_cli import (
    cache_command,
    data_commands,
    demo,
    labelling_commands,
    report_commands,
    score_commands,
    subset_commands,
    sweep_command,
    train_commands,
)
from ltss_cli.console import attached, say
from ltss_cli.source import Source
from ltss_data.datasets.workspace import Workspace
from ltss_data.support.errors import InputError, is_out_of_memory
from ltss_data.support.parallel import keep_freed_memory

EXTRAS = {
    "train": (
        "torch",
        "torchvision",
        "timm",
        "scipy",
        "safetensors",
        "tensorboard",
        "filelock",
        "tokenizers",
        "huggingface_hub",
    ),
    "onnx": ("onnxruntime",),
    "export": ("onnx", "onnx_ir", "onnxscript"),
    "video": ("av",),
}
READING_FLAGS = ("split", "format", "classes", "ignore", "palette", "snap", "skip_bad", "photos")


class Command(TyperCommand):
    def get_params(self, context: Any) -> list[Any]:
        return _without_switch_types(super().get_params(context))


class Group(TyperGroup):
    def get_params(self, context: Any) -> list[Any]:
        return _without_switch_types(super().get_params(context))


def _without_switch_types(parameters: list[Any]) -> list[Any]:
    """Help would show <bool> after a flag that takes no value."""
    for parameter in parameters:
        if getattr(parameter, "is_bool_flag", False):
            parameter.metavar = ""
    return parameters


app = typer.Typer(
    cls=Group,
    help="Long-tailed semantic segmentation: measure a dataset, build a subset, train, and score the tail.",
    no_args_is_help=True,
    add_completion=True,
    pretty_exceptions_enable=False,
)


def register(command: Callable[..., None], without: tuple[str, ...] = (), runs_models: bool = False) -> None:
    """A parameter named `source` becomes the flags of Source, and a user's mistake becomes a message."""
    particular = dict(inspect.signature(command).parameters)
    shared = inspect.signature(Source).parameters if particular.pop("source", None) else {}
    flags = {name: flag for name, flag in shared.items() if name not in ("workspace", *without, *particular)}

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        try:
            with attached():
                if shared:
                    arguments["source"] = Source(**{name: arguments.pop(name) for name in flags})
                if runs_models:
                    keep_freed_memory()
                return command(**arguments)
        except InputError as error:
            message = str(error)
        except BrokenPipeError:
            raise
        except OSError as error:
            message = f"{error.filename}: {error.strerror}." if error.filename else f"{error}."
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            message = "Out of memory. Lower --workers, --micro-batch or --scales, or pass --sliding."
        except ModuleNotFoundError as error:
            package = str(error.name).partition(".")[0]
            if not (extra := next((extra for extra, packages in EXTRAS.items() if package in packages), None)):
                raise
            message = f'This needs {package}, which is missing. In a clone of ltss, run: pip install ".[{extra}]"'
        except KeyboardInterrupt as stop:
            say(str(stop) or "Interrupted.", stderr=True)
            raise typer.Exit(getattr(stop, "exit_code", 130)) from None
        say(f"Error: {message}", "red", stderr=True, every_process=True)
        raise typer.Exit(1)

    parameters = [*particular.values(), *flags.values()]
    for _, info in filter(None, (get_args(parameter.annotation) for parameter in parameters)):
        info.case_sensitive = False
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app.command(cls=Command)(run)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"ltss {version('ltss')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


register(data_commands.gini)
register(subset_commands.build_subset)
register(train_commands.train, runs_models=True)
register(score_commands.eval, runs_models=True)
register(data_commands.scan)
register(data_commands.check)
register(subset_commands.split)
register(subset_commands.export)
register(report_commands.report, runs_models=True)
register(score_commands.predict, without=(*READING_FLAGS, "dataset", "workers"), runs_models=True)
register(labelling_commands.mine, without=READING_FLAGS, runs_models=True)
register(labelling_commands.add, without=("split",))
register(score_commands.calibrate, runs_models=True)
register(report_commands.compare, runs_models=True)
register(sweep_command.sweep, without=("split",), runs_models=True)
register(cache_command.cache)
register(demo.demo)


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's idle threads would spin on the cores that do the work
    if not any(os.access(folder, os.W_OK) for folder in (os.path.dirname(__file__), os.path.expanduser("~"))):
        os.environ.setdefault("NUMBA_CACHE_DIR", str(Workspace().cache / "kernels"))  # numba tries those two
    gc.set_threshold(200_000, 50, 100)  # imports and file lists make many objects, and no garbage
    try:
        app(prog_name="ltss")
    except SystemExit as exit:
        # Only after a success: after one process's failure, the others may be waiting in a collective.
        if not exit.code and (distributed := sys.modules.get("torch.distributed")) and distributed.is_initialized():
            distributed.destroy_process_group()
        raise
    finally:
        if "triton" not in sys.modules:  # which reports its uncollected objects as leaks
            gc.freeze()  # or the interpreter would search them all once more as it exits
