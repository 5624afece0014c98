"""`--init`: starting from another run or from a `transformers` checkpoint."""

from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import nn

from ltss_data.errors import InputError, some
from ltss_data.progress import log
from ltss_data.run import RECORD_FILE, RESUMABLE, Run
from ltss_train.checkpoints import read_tensors, settings_of
from ltss_train.interop.checkpoint import Pretrained
from ltss_train.interop.configs import our_architecture
from ltss_train.methods import METHODS, require_fit
from ltss_train.models import QUERY_MODELS
from ltss_train.models.networks import Normalise, create_network
from ltss_train.models.vit import is_vit
from ltss_train.recipes import matters
from ltss_train.settings import ARCHITECTURE, Settings


def is_run(init: str) -> bool:
    return (Path(init) / RECORD_FILE).is_file()


def inherited_settings(init: str | None, methods: list[str]) -> dict[str, Any]:
    """The architecture and normalisation. A second stage takes the run's whole recipe, at a tenth of its steps."""
    second_stage = next((name for name in methods if METHODS[name].second_stage), None)
    if second_stage and not (init and is_run(init)):
        raise InputError(f"{second_stage} is a second stage. Pass --init with a finished run.")
    if not init:
        return {}
    if not is_run(init):
        checkpoint = Pretrained(init)
        return our_architecture(checkpoint.config(), init) | {"normalisation": checkpoint.normalisation()}
    run = Run.open(init)
    first = _with_normalisation(settings_of(run))
    if not second_stage:
        sized = ["crop"] if is_vit(first.backbone) else []  # it shapes the position embedding
        sized += ["cache_gib", "size", "max_size"] if first.cache_gib else []  # at these, whole images fit that crop
        return {key: getattr(first, key) for key in (*ARCHITECTURE, "normalisation", *sized) if matters(key, first)}
    if not run.is_finished:
        raise InputError(f"{init} is not finished. Continue it with `ltss train --resume {init}` first.")
    require_fit(first.model, methods)
    if METHODS[second_stage].head and first.head not in ("linear", "scaled"):
        raise InputError(f"{second_stage} rescales a linear class head, and {init} has the {first.head} head. Use crt.")
    own = {"methods", "init", "epochs", "seed", "head", *RESUMABLE}
    recipe = {key: getattr(first, key) for key in Settings.__struct_fields__ if key not in own}
    # The queries have learnt their roles under the first stage's matcher, so a classifier is retrained under it too.
    matchers = {name: options for name, options in first.methods.items() if METHODS[name].changes == ("matcher",)}
    if "tail" in first.methods and first.model in QUERY_MODELS:
        matchers = {"fm": {}}
    if matchers and "sampler" in METHODS[second_stage].changes:
        recipe |= matchers | {"method": [*methods, *matchers]}
    return recipe | {"steps": max(1, first.steps // 10)}


def _with_normalisation(settings: Settings) -> Settings:
    """Spelt out, as it belongs to the weights whichever tag the new run gives its backbone."""
    with torch.device("meta"):
        network = create_network(settings.backbone, "none", "")
        return msgspec.structs.replace(settings, normalisation=Normalise(settings, network).statistics)


def require_same_model(settings: Settings) -> None:
    if settings.init:
        theirs = settings_of(Run.open(settings.init)).model if is_run(settings.init) else "mask2former"
        if theirs != settings.model:
            raise InputError(f"The model of {settings.init} is {theirs}, and not {settings.model}. Leave --model out.")


def load_initial_weights(model: nn.Module, settings: Settings, names: list[str]) -> None:
    """What belongs to the classes, named class_…, is kept only if they and the head's form are the same."""
    init = str(settings.init)
    run = Run.open(init) if is_run(init) else None
    same_classes = names == (run.record.classes.names if run else Pretrained(init).class_names())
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
    if unfit := [key for key, tensor in state.items() if key not in theirs or theirs[key].shape != tensor.shape]:
        raise InputError(
            f"{init} does not fit this model: {some(unfit, 2)}. Leave the architecture's settings to --init."
        )
    for key, tensor in state.items():
        tensor.copy_(theirs[key])
    return None
