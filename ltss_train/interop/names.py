"""What `transformers` calls each of our Mask2Former's weights, in its files."""

import re
from collections.abc import Callable

from torch import Tensor

_BACKBONE = "model.pixel_level_module.encoder."
_PIXEL = "model.pixel_level_module.decoder."
_DECODER = "model.transformer_module."
_ENCODER_LAYER = _PIXEL + r"encoder.layers.\1."
_DECODER_LAYER = _DECODER + r"decoder.layers.\1."
_SWIN_BLOCK = _BACKBONE + r"encoder.layers.\1.blocks.\2."

Rule = tuple[str, str | Callable[[re.Match[str]], str]]


def _resnet_stage(part: str) -> Callable[[re.Match[str]], str]:
    return lambda m: f"{_BACKBONE}encoder.stages.{int(m[1]) - 1}.layers.{m[2]}." + part.format(int(m[3]) - 1)


_HEAD: list[Rule] = [
    (r"pixel_decoder\.level_vectors", _PIXEL + "level_embed"),
    (r"pixel_decoder\.projections", _PIXEL + "input_projections"),
    (r"pixel_decoder\.lateral", _PIXEL + "adapter_1"),
    (r"pixel_decoder\.smooth", _PIXEL + "layer_1"),
    (r"pixel_decoder\.mask_projection", _PIXEL + "mask_projection"),
    (r"pixel_decoder\.layers\.(\d+)\.attention\.offsets", _ENCODER_LAYER + "self_attn.sampling_offsets"),
    (r"pixel_decoder\.layers\.(\d+)\.attention\.weights", _ENCODER_LAYER + "self_attn.attention_weights"),
    (r"pixel_decoder\.layers\.(\d+)\.attention\.(value|output)", _ENCODER_LAYER + r"self_attn.\2_proj"),
    (r"pixel_decoder\.layers\.(\d+)\.attention\.norm", _ENCODER_LAYER + "self_attn_layer_norm"),
    *(
        (rf"{ours}layers\.(\d+)\.feed_forward\.{part}", theirs + name)
        for ours, theirs in ((r"pixel_decoder\.", _ENCODER_LAYER), ("", _DECODER_LAYER))
        for part, name in (("expand", "fc1"), ("reduce", "fc2"), ("norm", "final_layer_norm"))
    ),
    (r"layers\.(\d+)\.cross_attention\.(?:query|key|value)\.", _DECODER_LAYER + "cross_attn.in_proj_"),
    (r"layers\.(\d+)\.self_attention\.([qkv])[a-z]+", _DECODER_LAYER + r"self_attn.\2_proj"),
    (r"layers\.(\d+)\.(self|cross)_attention\.output", _DECODER_LAYER + r"\2_attn.out_proj"),
    (r"layers\.(\d+)\.(self|cross)_attention\.norm", _DECODER_LAYER + r"\2_attn_layer_norm"),
    (r"query_content", _DECODER + "queries_features"),
    (r"query_positions", _DECODER + "queries_embedder"),
    (r"level_vectors", _DECODER + "level_embed"),
    (r"norm", _DECODER + "decoder.layernorm"),
    (r"mask_head\.(\d)", lambda m: f"{_DECODER}decoder.mask_predictor.mask_embedder.{int(m[1]) // 2}.0"),
    (r"class_head", "class_predictor"),
]
_NETWORK = r"backbone\.network\."
_BACKBONES: dict[str, list[Rule]] = {
    "timm_backbone": [(_NETWORK, _BACKBONE + "_backbone.")],
    "resnet": [
        (_NETWORK + "conv1", _BACKBONE + "embedder.embedder.convolution"),
        (_NETWORK + "bn1", _BACKBONE + "embedder.embedder.normalization"),
        (_NETWORK + r"layer(\d)\.(\d+)\.conv(\d)", _resnet_stage("layer.{}.convolution")),
        (_NETWORK + r"layer(\d)\.(\d+)\.bn(\d)", _resnet_stage("layer.{}.normalization")),
        (_NETWORK + r"layer(\d)\.(\d+)\.downsample\.(0)", _resnet_stage("shortcut.convolution")),
        (_NETWORK + r"layer(\d)\.(\d+)\.downsample\.(1)", _resnet_stage("shortcut.normalization")),
    ],
    "swin": [
        (_NETWORK + r"patch_embed\.proj", _BACKBONE + "embeddings.patch_embeddings.projection"),
        (_NETWORK + r"patch_embed\.norm", _BACKBONE + "embeddings.norm"),
        (_NETWORK + r"layers_(\d)\.downsample", lambda m: f"{_BACKBONE}encoder.layers.{int(m[1]) - 1}.downsample"),
        (r"backbone\.norms\.(\d)", lambda m: f"{_BACKBONE}hidden_states_norms.stage{int(m[1]) + 1}"),
        *(
            (_NETWORK + rf"layers_(\d)\.blocks\.(\d+)\.{ours}", _SWIN_BLOCK + theirs)
            for ours, theirs in (
                ("norm1", "layernorm_before"),
                ("norm2", "layernorm_after"),
                (r"attn\.proj", "attention.output.dense"),
                (r"attn\.qkv", "attention.self.{}"),
                (r"attn\.relative", "attention.self.relative"),
                (r"mlp\.fc1", "intermediate.dense"),
                (r"mlp\.fc2", "output.dense"),
            )
        ),
    ],
}


def their_parts(state: dict[str, Tensor], family: str) -> dict[str, list[Tensor]]:
    """For each of their tensors, the views of ours that make it up, in order along the first axis."""
    parts: dict[str, list[Tensor]] = {}
    for key, tensor in state.items():
        pattern, replacement = next(rule for rule in _HEAD + _BACKBONES[family] if re.match(rule[0], key))
        name = re.sub("^" + pattern, replacement, key)
        if "{}" in name:
            parts |= {name.format(role): [third] for role, third in zip(("query", "key", "value"), tensor.chunk(3))}
        else:
            parts.setdefault(name, []).append(tensor)
    return parts
