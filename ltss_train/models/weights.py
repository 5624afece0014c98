"""A run's network, with or without its weights."""

from dataclasses import replace

import msgspec
from torch import nn

from ltss_data.labels.classes import ClassTable
from ltss_data.runs.run import Run
from ltss_data.support.errors import InputError
from ltss_train.models import spec_named
from ltss_train.models.spec import ModelSpec
from ltss_train.tensor_files import read_tensors


def settings_of(run: Run) -> ModelSpec:
    try:
        return msgspec.convert(run.record.settings, spec_named(str(run.record.settings.get("model"))))
    except msgspec.ValidationError as error:
        raise InputError(
            f"{run.folder}: its settings cannot be read ({error}). Undo any edit, or upgrade ltss."
        ) from error


def empty_model(settings: ModelSpec, classes: ClassTable) -> nn.Module:
    """For weights that are about to be loaded, so nothing is downloaded."""
    return replace(settings, backbone_weights="none").build(classes)


def load_model(run: Run, weights: str = "last") -> tuple[nn.Module, int]:
    """The model, and the step that its weights are from."""
    path = run.weights_file(weights)
    model = empty_model(settings_of(run), run.record.classes)
    tensors, notes = read_tensors(path)
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise InputError(
            f"{path} does not fit the run's model. Undo any change to its settings or to the model's code."
        ) from error
    return model, notes["step"]
