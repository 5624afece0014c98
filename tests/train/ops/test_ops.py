import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ltss_train.losses.masks import choose_points, draws_for, sample_truth
from ltss_train.ops.deformable import deformable_attention, plain_deformable_attention


@pytest.mark.parametrize("depth", [16, 32])
@given(st.integers(0, 1000), st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=1, max_size=3))
def test_fused_deformable_attention_equals_the_plain_one(depth, seed, shapes):
    torch.manual_seed(seed)
    values = torch.randn(2, sum(height * width for height, width in shapes), 3, depth)
    inputs = [
        own.requires_grad_()
        for own in (values, 1.6 * torch.rand(2, 5, 3, len(shapes), 4, 2) - 0.3, torch.rand(2, 5, 3, len(shapes), 4))
    ]
    upstream, results = torch.randn(2, 5, 3 * depth), []
    for attention in (deformable_attention, plain_deformable_attention):
        output = attention(inputs[0], tuple(shapes), *inputs[1:])
        results.append((output, *torch.autograd.grad(output, inputs, upstream)))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_wild_locations_read_nothing():
    locations = (
        torch.tensor([torch.nan, torch.inf, -torch.inf, 1e30]).view(1, 1, 1, 1, 4, 1).expand(-1, -1, -1, -1, -1, 2)
    )
    assert not deformable_attention(torch.ones(1, 4, 1, 16), ((2, 2),), locations, torch.ones(1, 1, 1, 1, 4)).any()


@given(st.integers(0, 1000), st.booleans())
def test_fused_point_sampling_equals_the_plain_one(seed, leave_out):
    torch.manual_seed(seed)
    masks, labels = torch.randn(3, 7, 9), torch.randint(-1, 3, (2, 28, 36), dtype=torch.int16)
    draws, images = torch.rand(3, draws_for(40), 2), torch.tensor([0, 1, 1])
    fused, plain = (
        choose_points(masks, draws, 40, labels if leave_out else None, images, own) for own in (True, False)
    )
    torch.testing.assert_close(fused.sort(1).values, plain.sort(1).values)
    torch.testing.assert_close(*(sample_truth(labels, images, torch.arange(3), plain, own) for own in (True, False)))
    assert choose_points(masks * torch.nan, draws, 40, None, images).isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_operator_keeps_the_contract_that_a_compiler_relies_on(dtype):
    values, locations, weights = (
        torch.randn(2, 3, 10, 16).to(dtype),
        torch.rand(2, 5, 3, 2, 4, 2),
        torch.rand(2, 5, 3, 2, 4),
    )
    values, locations, weights = (own.requires_grad_() for own in (values.transpose(1, 2), locations, weights))
    results = torch.library.opcheck(torch.ops.ltss.deformable_attention, (values, [2, 2, 2, 3], locations, weights))
    assert set(results.values()) == {"SUCCESS"}
