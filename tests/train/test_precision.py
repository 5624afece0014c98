import pytest
import torch

from ltss_train import precision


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
