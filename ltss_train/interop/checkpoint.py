"""Writing and reading the folders that `from_pretrained` loads."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor

from ltss_data.datasets.identity import write_identities
from ltss_data.runs.leaks import trained_on
from ltss_data.runs.run import PICTURES_FILE, Run
from ltss_data.support.errors import InputError, some
from ltss_data.support.files import atomic, read_json, write_json
from ltss_data.support.outputs import open_output, require_new, require_outside
from ltss_data.support.progress import log
from ltss_train.interop.configs import their_config
from ltss_train.interop.names import their_parts
from ltss_train.models.families import DeformableSpec
from ltss_train.models.spec import ModelSpec
from ltss_train.models.vit import is_vit
from ltss_train.models.weights import load_model, settings_of
from ltss_train.settings import Rgb
from ltss_train.tensor_files import read_tensors, save_tensors


def export_transformers(run: Run | str | Path, out: str | Path, weights: str = "last") -> None:
    run = Run.of(run)
    require_outside(Path(out), run.data_folders())
    require_new(Path(out))
    with open_output(out) as folder:
        write_transformers(load_model(run, weights)[0], settings_of(run), run.record.classes.names, folder)
        # For the scores of a run that starts from it. Where the files were is nobody else's business.
        nameless = [identity._replace(path="", stamp=0) for identity in trained_on(run.folder)]
        write_identities(folder / PICTURES_FILE, nameless)
    if isinstance(run.record.scaling, tuple):
        low, high = run.record.scaling
        log.warning(f"The model expects pictures whose values from {low:g} to {high:g} were scaled to 8 bits.")
    if settings_of(run).name_model:
        log.warning("transformers has no place for the prior of the class names, so the model goes without it.")
    side = settings_of(run).tile_side
    if side:
        log.warning(f"The model expects tiles of {side}×{side} pixels, and not whole images.")


def write_transformers(model: Any, settings: ModelSpec, names: list[str], out: Path) -> None:
    if not (settings.exports_to_transformers and isinstance(settings, DeformableSpec)):
        raise InputError(f"Only Mask2Former can be exported, and this run's model is {settings.model}.")
    if settings.bands or settings.input_channels != 3:
        raise InputError("Only a run on whole RGB or grey pictures can be exported, and this one takes other bands.")
    if settings.head not in ("linear", "scaled"):
        raise InputError(f"Only a linear class head can be exported, and this run has the {settings.head} head.")
    if is_vit(settings.backbone):
        raise InputError(f"transformers has no Mask2Former on a plain ViT, so {settings.backbone} cannot be exported.")
    features = model.backbone.network.feature_info
    config = their_config(settings, names, [index % len(features) for index in features.out_indices])
    family = config["backbone_config"]["model_type"]
    if family == "timm_backbone" and (model.backbone.is_channels_last or settings.backbone.startswith("swin")):
        raise InputError(f"transformers cannot run Mask2Former on {settings.backbone}, so it cannot be exported.")
    tensors = _their_tensors(model.state_dict(), family)
    tensors["criterion.empty_weight"] = torch.tensor([1.0] * len(names) + [settings.no_object_weight])
    mean, std = model.backbone.normalise.statistics
    processor = {
        "image_processor_type": "Mask2FormerImageProcessor",
        "size": {"shortest_edge": settings.size, "longest_edge": settings.max_size},
        "image_mean": mean,
        "image_std": std,
        "ignore_index": 255 if len(names) < 256 else 65535,
        "num_labels": len(names),
    }
    with atomic(out) as folder:
        write_json(folder / "config.json", config)
        write_json(folder / "preprocessor_config.json", processor)
        save_tensors(folder / "model.safetensors", tensors, {"format": "pt"})


def _their_tensors(state: dict[str, Tensor], family: str) -> dict[str, Tensor]:
    if "class_head.scale" in state:
        state["class_head.weight"] = state["class_head.weight"] * state.pop("class_head.scale")[:, None]
    tensors = {}
    for name, parts in their_parts(state, family).items():
        joined = torch.cat(parts) if len(parts) > 1 else parts[0].clone()
        tensors[name] = joined.contiguous()
    return tensors


def _per_channel(values: Rgb | float | None) -> Rgb | None:
    return (values, values, values) if isinstance(values, float) else values


class Processor(msgspec.Struct):
    image_mean: Rgb | float | None = None
    image_std: Rgb | float | None = None


@dataclass(frozen=True)
class Pretrained:
    """A folder, or a name on the Hugging Face hub."""

    name: str

    def file(self, name: str) -> Path:
        if Path(self.name).exists():
            if not (Path(self.name) / name).is_file():
                raise InputError(f"{self.name} is neither a run nor a transformers checkpoint with a {name}.")
            return Path(self.name) / name
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(self.name, name))
        except Exception as error:  # the hub and the network each have their own types
            raise InputError(
                f"--init {self.name}: no such folder, and the hub gave no {name} for it ({type(error).__name__}). "
                "Check the name, or download the checkpoint and pass its folder."
            ) from error

    def config(self) -> dict[str, Any]:
        return read_json(self.file("config.json"), dict)

    def normalisation(self) -> tuple[Rgb, Rgb] | None:
        """The mean and std of its image processor, if it was saved with one."""
        try:
            path = self.file("preprocessor_config.json")
        except InputError:
            return None
        processor = read_json(path, Processor)
        mean, std = _per_channel(processor.image_mean), _per_channel(processor.image_std)
        return (mean, std) if mean and std else None

    def class_names(self) -> list[str]:
        labels = self.config().get("id2label", {})
        return [labels[key] for key in sorted(labels, key=int)]

    def load_into(self, state: dict[str, Tensor]) -> None:
        """Overwrites the tensors of a model's state in place."""
        stored, _ = read_tensors(self.file("model.safetensors"))
        theirs = {name.replace("encoder.swin.", "encoder."): tensor for name, tensor in stored.items()}
        ours = their_parts(state, self.config()["backbone_config"]["model_type"])
        ours = {name: parts for name, parts in ours.items() if not name.endswith("num_batches_tracked")}
        unfit = [name for name in ours if name not in theirs or theirs[name].shape != torch.cat(ours[name]).shape]
        if unfit:
            raise InputError(
                f"{self.name} does not fit this model: {some(unfit, 2)}. Leave the architecture's settings to --init."
            )
        for name, parts in ours.items():
            for part, values in zip(parts, theirs[name].chunk(len(parts))):
                part.copy_(values)
