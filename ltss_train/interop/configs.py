"""Our settings as a `transformers` Mask2Former configuration, and back."""

from typing import Any

from ltss_data.support.errors import InputError
from ltss_train.models.families import DeformableSpec
from ltss_train.settings import BackboneSettings

_TAGGED_NAME = "ltss_backbone"  # with the tag of its weights. transformers keeps keys that it does not know.
_STAGES = {"out_indices": [1, 2, 3, 4]}


def _resnet(depths: list[int], layer_type: str) -> dict[str, Any]:
    first_width = 256 if layer_type == "bottleneck" else 64
    widths = [first_width * 2**stage for stage in range(4)]
    return {"model_type": "resnet", "depths": depths, "hidden_sizes": widths, "layer_type": layer_type, **_STAGES}


def _swin(width: int, depth: int, window: int) -> dict[str, Any]:
    heads = [width // 32 * 2**stage for stage in range(4)]
    return {
        "model_type": "swin",
        "embed_dim": width,
        "depths": [2, 2, depth, 2],
        "num_heads": heads,
        "window_size": window,
        **_STAGES,
    }


# The backbones that `transformers` implements itself. It wraps timm for the others.
NATIVE = {
    "resnet18": _resnet([2, 2, 2, 2], "basic"),
    "resnet34": _resnet([3, 4, 6, 3], "basic"),
    "resnet50": _resnet([3, 4, 6, 3], "bottleneck"),
    "resnet101": _resnet([3, 4, 23, 3], "bottleneck"),
    "resnet152": _resnet([3, 8, 36, 3], "bottleneck"),
    "swin_tiny_patch4_window7_224": _swin(96, 6, 7),
    "swin_small_patch4_window7_224": _swin(96, 18, 7),
    "swin_base_patch4_window7_224": _swin(128, 18, 7),
    "swin_base_patch4_window12_384": _swin(128, 18, 12),
    "swin_large_patch4_window7_224": _swin(192, 18, 7),
    "swin_large_patch4_window12_384": _swin(192, 18, 12),
}
_RENAMED = {
    "width": "hidden_dim",
    "heads": "num_attention_heads",
    "encoder_layers": "encoder_layers",
    "encoder_ffn": "encoder_feedforward_dim",
    "decoder_ffn": "dim_feedforward",
    "queries": "num_queries",
}
# Settings of theirs that change the network, and the only value that ours has.
_FIXED = {"pre_norm": False, "enforce_input_projection": False, "activation_function": "relu", "common_stride": 4}
_FIXED |= {"downsample_in_bottleneck": False, "downsample_in_first_stage": False, "use_absolute_embeddings": False}


def their_backbone(settings: BackboneSettings, feature_indices: list[int]) -> dict[str, Any]:
    architecture = settings.backbone.partition(".")[0]
    wrapped = {
        "model_type": "timm_backbone",
        "backbone": architecture,
        "use_pretrained_backbone": False,
        "out_indices": feature_indices,
    }
    backbone = NATIVE.get(architecture, wrapped)
    if backbone["model_type"] == "swin":
        return backbone | {"drop_path_rate": settings.drop_path}
    return backbone


def their_config(settings: DeformableSpec, names: list[str], feature_indices: list[int]) -> dict[str, Any]:
    return {
        "model_type": "mask2former",
        "architectures": ["Mask2FormerForUniversalSegmentation"],
        "backbone_config": their_backbone(settings, feature_indices),
        **{theirs: getattr(settings, ours) for ours, theirs in _RENAMED.items()},
        _TAGGED_NAME: settings.backbone,
        "decoder_layers": settings.decoder_layers + 1,  # they count the prediction before the first layer
        "feature_size": settings.width,
        "mask_feature_size": settings.width,
        "train_num_points": settings.points,
        "id2label": dict(enumerate(names)),
        "label2id": {name: label for label, name in enumerate(names)},
    }


def _our_backbone(backbone: dict[str, Any]) -> str | None:
    if backbone.get("model_type") == "timm_backbone":
        return backbone.get("backbone")
    for name, native in NATIVE.items():
        if all(backbone.get(key) == value for key, value in native.items() if key not in _STAGES):
            return name
    return None


def our_architecture(config: dict[str, Any], origin: str) -> dict[str, Any]:
    if config.get("model_type") != "mask2former":
        raise InputError(f"{origin} holds a '{config.get('model_type')}' model, and --init takes a Mask2Former.")
    backbone = config.get("backbone_config") or {}
    name = _our_backbone(backbone)
    if name is None:
        raise InputError(
            f"{origin}: its {backbone.get('model_type')} backbone is no standard ResNet, Swin or timm network."
        )
    if str(config.get(_TAGGED_NAME)).partition(".")[0] == name:
        name = config[_TAGGED_NAME]
    for key, value in _FIXED.items():
        if (config | backbone).get(key, value) != value:
            raise InputError(f"{origin}: its `{key}` is not {value}, so it is another network than ltss's Mask2Former.")
    sizes = {ours: config[theirs] for ours, theirs in _RENAMED.items() if theirs in config}
    return {"model": "mask2former", "backbone": name, "decoder_layers": config.get("decoder_layers", 10) - 1, **sizes}
