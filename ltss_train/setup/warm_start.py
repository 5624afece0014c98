"""`--init`: starting from another run or from a `transformers` checkpoint."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import torch
from torch import nn

from ltss_data.runs.run import RECORD_FILE, Run
from ltss_data.runs.runtime import RUNTIME_KEYS
from ltss_data.support.errors import InputError, some
from ltss_data.support.plugins import name_of
from ltss_data.support.progress import log
from ltss_train.interop.checkpoint import Pretrained
from ltss_train.interop.configs import our_architecture
from ltss_train.methods import METHODS, method_named, parse_method_names, short_name
from ltss_train.methods.combining import methods_of, require_fit
from ltss_train.models.networks import Normalise, create_network
from ltss_train.models.spec import ModelSpec
from ltss_train.models.vit import is_vit
from ltss_train.models.weights import settings_of
from ltss_train.settings import Teaching
from ltss_train.setup.config import Given, Layer
from ltss_train.tensor_files import read_tensors


def is_run(init: str) -> bool:
    return (Path(init) / RECORD_FILE).is_file()


class Inheritance(NamedTuple):
    defaults: Layer = {}  # noqa: RUF012 - beneath what the user gives
    fixed: Layer = {}  # noqa: RUF012 - above it
    is_run: bool = False


def inheritance(given: Given) -> Inheritance:
    """The architecture and normalisation. A second stage takes the run's whole recipe, at a tenth of its steps."""
    init = str(given.values["init"])
    fixed: Layer = {"init": str(Path(init).resolve())} if Path(init).exists() else {}
    methods = parse_method_names(given.values.get("method", ""))
    if not is_run(init):
        checkpoint = Pretrained(init)
        defaults = our_architecture(checkpoint.config(), init) | {"normalisation": checkpoint.normalisation()}
    elif second_stages := [name for name in methods if method_named(name).second_stage]:
        defaults, matchers = _first_stage(Run.open(init), second_stages[0])
        fixed["method"] = [*methods, *matchers]
    else:
        defaults = _architecture(_with_normalisation(settings_of(Run.open(init))))
    if (model := given.values.get("model", defaults["model"])) != defaults["model"]:
        raise InputError(f"The model of {init} is {defaults['model']}, and not {model}. Leave --model out.")
    return Inheritance(defaults, fixed, is_run(init))


def _architecture(first: ModelSpec) -> Layer:
    keys = first.architecture_keys()
    if is_vit(first.backbone):
        keys.append("crop")  # it shapes the position embedding
    if first.cache_gib:
        keys += ["cache_gib", "size", "max_size", "stretch"]  # at these, whole images fit that crop
    return {key: getattr(first, key) for key in keys}


def _first_stage(run: Run, second_stage: str) -> tuple[Layer, list[str]]:
    """Its recipe, and the methods that stay."""
    first, method = _with_normalisation(settings_of(run)), method_named(second_stage)
    if not run.is_finished:
        raise InputError(f"{run.folder} is not finished. Continue it with `ltss train --resume {run.folder}` first.")
    require_fit(first.model, [second_stage])
    if method.head and first.head not in ("linear", "scaled"):
        raise InputError(f"{second_stage} rescales a linear head, and {run.folder} has a {first.head} one. Use crt.")
    anew = {"methods", "init", "epochs", "seed", "head", *Teaching.keys(), *RUNTIME_KEYS}
    recipe = {key: getattr(first, key) for key in first.keys() if key not in anew}  # noqa: SIM118
    recipe["steps"] = max(1, first.steps // 10)
    matchers = []
    # The queries have learnt their roles under the first stage's matcher, so a classifier is retrained under it too.
    if method.trains and not first.per_pixel:
        for matcher in filter(None, (earlier.matching() for earlier in methods_of(first).values())):
            matchers.append(name_of(type(matcher), METHODS))
            recipe[short_name(matchers[-1])] = msgspec.to_builtins(matcher)
    return recipe, matchers


def _with_normalisation(settings: ModelSpec) -> ModelSpec:
    """Spelt out, as it belongs to the weights whichever tag the new run gives its backbone."""
    with torch.device("meta"):
        network = create_network(settings.backbone, "none", "")
        return replace(settings, normalisation=Normalise(settings, network).statistics)


def load_initial_weights(model: nn.Module, settings: ModelSpec, names: list[str]) -> None:
    """What belongs to the classes, named class_…, is kept if the head's form is the same and no class has left."""
    init = str(settings.init)
    run = Run.open(init) if is_run(init) else None
    known = run.record.classes.names if run else Pretrained(init).class_names()
    same_classes = known == (names[: len(known)] if run and settings.head != "scaled" else names)
    head = settings_of(run).head if run else "linear"
    keeps_head = same_classes and (head == settings.head or (head, settings.head) == ("linear", "scaled"))
    if not keeps_head and settings.head == "scaled":
        raise InputError(f"{init} has other classes than this data, so its class head cannot be rescaled.")
    if not keeps_head:
        log.info(f"Starting from {init}, with a new class head.")
    state = {key: tensor for key, tensor in model.state_dict().items() if keeps_head or not key.startswith("class_")}
    if head != "scaled":
        state.pop("class_head.scale", None)
    if run is None:
        return Pretrained(init).load_into(state)
    theirs, _ = read_tensors(run.weights_file())
    state = {key: tensor for key, tensor in state.items() if key in theirs or not key.endswith("num_batches_tracked")}
    if keeps_head and len(known) < len(names):
        log.info(f"The class head keeps the {len(known):,} classes of {init}, and gains {some(names[len(known) :])}.")
        for key in filter(lambda key: key.startswith("class_"), state.keys() & theirs.keys()):
            theirs[key] = _widened(theirs[key], state[key], len(known))
    if unfit := [key for key, tensor in state.items() if key not in theirs or theirs[key].shape != tensor.shape]:
        raise InputError(
            f"{init} does not fit this model: {some(unfit, 2)}. Leave the architecture's settings to --init."
        )
    for key, tensor in state.items():
        tensor.copy_(theirs[key])
    return None


def _widened(old: torch.Tensor, fresh: torch.Tensor, known: int) -> torch.Tensor:
    """Rows for the new classes go after the known ones, and before no-object. Each starts near their mean."""
    added = fresh[known : known + len(fresh) - len(old)]
    added = old[:known].mean(0) + 0.1 * (added - fresh.mean(0))
    return torch.cat([old[:known], added, old[known:]])
