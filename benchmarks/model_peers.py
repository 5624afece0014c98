"""The `transformers` MaskFormer and EoMT, holding the weights of ours."""

import re

from transformers import (
    DetrConfig,
    EomtConfig,
    EomtForUniversalSegmentation,
    MaskFormerConfig,
    MaskFormerForInstanceSegmentation,
)

from ltss_train.interop.configs import their_backbone
from ltss_train.interop.names import their_parts

PIXEL, DECODER = "model.pixel_level_module.decoder.", "model.transformer_module."
LAYER = DECODER + r"decoder.layers.\1."
MASKFORMER = {
    r"pixel_decoder\.stem": PIXEL + "fpn.stem",
    r"pixel_decoder\.laterals\.(\d)": PIXEL + r"fpn.layers.\1.proj",
    r"pixel_decoder\.smooths\.(\d)": PIXEL + r"fpn.layers.\1.block",
    r"pixel_decoder\.": PIXEL,
    r"projection": DECODER + "input_projection",
    r"query_positions": DECODER + "queries_embedder",
    r"layers\.(\d)\.self_attention\.norm": LAYER + "self_attn_layer_norm",
    r"layers\.(\d)\.self_attention\.([qkvo])[a-z]+": LAYER + r"self_attn.\2_proj",
    r"layers\.(\d)\.cross_attention\.norm": LAYER + "encoder_attn_layer_norm",
    r"layers\.(\d)\.cross_attention\.([qkvo])[a-z]+": LAYER + r"encoder_attn.\2_proj",
    r"layers\.(\d)\.feed_forward\.expand": LAYER + "mlp.fc1",
    r"layers\.(\d)\.feed_forward\.reduce": LAYER + "mlp.fc2",
    r"layers\.(\d)\.feed_forward\.norm": LAYER + "final_layer_norm",
    r"norm": DECODER + "decoder.layernorm",
    r"class_head": "class_predictor",
    r"mask_head\.(\d)": lambda found: f"mask_embedder.{int(found[1]) // 2}.0",
}
VIT = r"backbone\.network\."
EOMT = {
    VIT + "cls_token": "embeddings.cls_token",
    VIT + "reg_token": "embeddings.register_tokens",
    VIT + "pos_embed": "embeddings.position_embeddings.weight",
    VIT + r"patch_embed\.proj": "embeddings.patch_embeddings.projection",
    VIT + r"blocks\.(\d+)\.attn\.qkv": r"layers.\1.attention.{}_proj",
    VIT + r"blocks\.(\d+)\.attn\.proj": r"layers.\1.attention.out_proj",
    VIT + r"blocks\.(\d+)\.ls(\d)\.gamma": r"layers.\1.layer_scale\2.lambda1",
    VIT + "blocks": "layers",
    VIT + "norm": "layernorm",
    r"query_content": "query",
    r"enlarge\.(\d)\.0": r"upscale_block.block.\1.conv1",
    r"enlarge\.(\d)\.2": r"upscale_block.block.\1.conv2",
    r"enlarge\.(\d)\.3": r"upscale_block.block.\1.layernorm2d",
    r"class_head": "class_predictor",
    r"mask_head\.(\d)": lambda found: f"mask_head.fc{int(found[1]) // 2 + 1}",
}


def renamed(state, rules):
    result = {}
    for key, tensor in state.items():
        name = next(re.sub("^" + old, new, key) for old, new in rules.items() if re.match(old, key))
        thirds = zip("qkv", tensor.chunk(3)) if "{}" in name else [("", tensor)]
        result |= {name.format(role): part for role, part in thirds}
    return result


def loaded(model, state):
    missing, unexpected = model.load_state_dict(state, strict=False)
    assert not unexpected and set(missing) <= {"criterion.empty_weight", "attn_mask_probs"}, (missing, unexpected)
    return model


def their_maskformer(ours, settings, classes, auxiliary=False):
    decoder = DetrConfig(
        d_model=settings.width,
        decoder_layers=settings.decoder_layers,
        decoder_ffn_dim=settings.decoder_ffn,
        decoder_attention_heads=settings.heads,
        num_queries=settings.queries,
        attention_dropout=settings.dropout,
        activation_dropout=settings.dropout,
        dropout=settings.dropout,
    )
    config = MaskFormerConfig(
        backbone_config=their_backbone(settings, [1, 2, 3, 4]),
        decoder_config=decoder,
        fpn_feature_size=settings.width,
        mask_feature_size=settings.width,
        num_labels=classes,
        use_auxiliary_loss=auxiliary,
        output_hidden_states=auxiliary,  # its auxiliary losses fail without them
    )
    state = ours.state_dict()
    backbone = {key: state.pop(key) for key in list(state) if key.startswith("backbone")}
    state = renamed(state, MASKFORMER) | {name: parts[0] for name, parts in their_parts(backbone, "resnet").items()}
    theirs = loaded(MaskFormerForInstanceSegmentation(config), state)
    if auxiliary:  # it would also supervise the decoder's input, one prediction more than ours

        def drop_input(module, inputs, output):
            output.hidden_states = output.hidden_states[-settings.decoder_layers :]

        theirs.model.transformer_module.register_forward_hook(drop_input)
    return theirs


def their_eomt(ours, settings, classes):
    vit = ours.backbone.network
    config = EomtConfig(
        hidden_size=vit.embed_dim,
        num_hidden_layers=len(vit.blocks),
        num_attention_heads=vit.blocks[0].attn.num_heads,
        image_size=settings.crop[0],
        patch_size=16,
        num_blocks=settings.decoder_layers,
        num_queries=settings.queries,
        num_labels=classes,
        train_num_points=settings.points,
    )
    state = renamed(ours.state_dict(), EOMT)
    state["embeddings.position_embeddings.weight"] = state["embeddings.position_embeddings.weight"][0]
    return loaded(EomtForUniversalSegmentation(config), state)
