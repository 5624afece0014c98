import pytest
import torch

from ltss_train import precision
from ltss_train.models.layers import WideLinear


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        pytest.param({"avx512_bf16": True, "sse4a": True}, torch.bfloat16, id="zen 4"),
        pytest.param({"avx512_bf16": False, "sse4a": True}, None, id="zen 3"),
        pytest.param({"avx512_bf16": True, "amx_bf16": True}, torch.bfloat16, id="sapphire rapids"),
        pytest.param({"avx512_bf16": True, "sse4a": False}, None, id="cooper lake"),
        pytest.param({"neon": True}, None, id="arm"),
    ],
)
def test_a_cpu_takes_bf16_only_where_it_is_faster(monkeypatch, features, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    assert precision.narrow_type(torch.device("cpu"), "auto") == expected


def test_on_a_zen_4_fp32_products_go_to_onednn_and_stay_the_same(monkeypatch):
    layer, tokens = WideLinear(24, 40), torch.randn(2, 7, 24, requires_grad=True)

    def results():
        output = layer(tokens)
        return output, *torch.autograd.grad(output.square().sum(), [tokens, *layer.parameters()])

    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    expected = results()
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"sse4a": True, "avx512_f": True})
    monkeypatch.delattr(torch.nn.functional, "linear")
    torch.testing.assert_close(results(), expected, atol=1e-4, rtol=1e-4)
