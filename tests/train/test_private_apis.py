"""What ltss assumes of the parts of torch and timm that they do not promise. After an upgrade, these fail first."""

import copy
import platform

import pytest
import timm
import torch
import torch.nn.functional as F
from timm.layers import Attention
from timm.models.swin_transformer import SwinTransformerBlock
from torch import nn


def test_pos_embed_takes_a_grid_of_any_size_and_puts_the_prefix_tokens_first():
    """`Vit.first_blocks` repeats timm's own steps up to a block."""
    vit = timm.create_model("test_vit", dynamic_img_size=True, reg_tokens=2, pre_norm=True).eval()
    images = torch.randn(2, 3, 32, 48)
    patches = vit.patch_embed(images)
    tokens = vit._pos_embed(patches)
    assert patches.shape == (2, 2, 3, vit.embed_dim) and tokens.shape == (2, vit.num_prefix_tokens + 6, vit.embed_dim)
    moved = vit._pos_embed(patches + 1) - tokens
    assert moved.mean((0, 2)).tolist() == pytest.approx([0] * vit.num_prefix_tokens + [1] * 6)
    torch.testing.assert_close(vit.norm(vit.blocks(vit.norm_pre(tokens))), vit.forward_features(images))


def test_a_swin_block_attends_through_attn_on_a_channels_last_map():
    """`PaddedSwinBlock` pads around that call."""

    class Skipping(SwinTransformerBlock):
        def _attn(self, x):
            assert x.shape == (1, 6, 9, 8)
            return torch.zeros_like(x)

    block, maps = SwinTransformerBlock(8, (8, 8), 2, window_size=4), torch.randn(1, 6, 9, 8)
    assert block._attn(maps).shape == maps.shape and block.window_size == (4, 4)
    block.__class__ = Skipping
    torch.testing.assert_close(block(maps), maps + block.mlp(block.norm2(maps)))


def test_attention_reads_fused_attn_at_each_call_and_both_ways_agree(monkeypatch):
    """`AdaptiveAttention` makes it a property, and EoMT passes a mask to be added."""
    calls, fused = [], F.scaled_dot_product_attention
    monkeypatch.setattr(F, "scaled_dot_product_attention", lambda *a, **named: calls.append(1) or fused(*a, **named))
    attention, tokens, mask, results = Attention(8, 2), torch.randn(1, 5, 8), torch.randn(1, 1, 5, 5), []
    for is_fused in (False, True):
        attention.__class__ = type("Switched", (Attention,), {"fused_attn": property(lambda _, on=is_fused: on)})
        results.append(attention(tokens, attn_mask=mask))
        assert len(calls) == int(is_fused)
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("padding_mode", ["zeros", "reflect"])
def test_conv_forward_is_the_convolution_with_other_weights(padding_mode):
    """`FoldingConv` passes scaled weights, and a bias to a layer that has none."""
    shape = {"stride": 2, "padding": 2, "dilation": 2, "groups": 2, "padding_mode": padding_mode}
    ours, other, maps = nn.Conv2d(4, 6, 3, bias=False, **shape), nn.Conv2d(4, 6, 3, **shape), torch.randn(1, 4, 9, 9)
    assert ours._conv_forward(maps, other.weight, other.bias).equal(other(maps))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other processors have other features")
def test_torch_names_the_cpus_features_as_narrow_type_does():
    assert {"amx_bf16", "avx512_bf16", "sse4a"} <= torch.cpu.get_capabilities().keys()


@pytest.mark.parametrize(
    ("kind", "options"), [(torch.optim.AdamW, {"eps": 1}), (torch.optim.SGD, {"momentum": 0.9})], ids=["adamw", "sgd"]
)
def test_a_fused_optimiser_divides_by_grad_scale_and_rests_on_found_inf(kind, options):
    """`Learner.step` clips and skips in this way. Adam's large ε keeps the gradient's scale from cancelling."""

    def step(optimiser, gradient, **attributes):
        (parameter,) = optimiser.param_groups[0]["params"]
        parameter.grad = torch.full((3,), gradient)
        vars(optimiser).update({name: torch.tensor(value) for name, value in attributes.items()})
        optimiser.step()
        return copy.deepcopy((parameter.detach(), optimiser.state[parameter]))

    scaled, plain = (kind([nn.Parameter(torch.ones(3))], lr=0.1, fused=True, **options) for _ in range(2))
    state = step(scaled, 8.0, grad_scale=4.0, found_inf=0.0)
    torch.testing.assert_close(state, step(plain, 2.0))
    torch.testing.assert_close(step(scaled, torch.nan, found_inf=1.0), state, atol=0, rtol=0)
