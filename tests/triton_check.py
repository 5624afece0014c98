"""A check of the Triton kernel, for its interpreter and for a GPU."""

import torch

from ltss_train.ops.deformable import plain_deformable_attention


def check_against_plain(device, queries):
    from ltss_train.ops.deformable_triton import FusedInTriton

    torch.manual_seed(0)
    for depth, shapes in ((32, ((2, 3), (5, 4), (1, 9))), (12, ((6, 7),))):
        layout = (2, queries, 2, len(shapes), 4)
        values = torch.randn(2, sum(height * width for height, width in shapes), 2, depth)
        inputs = [
            own.to(device).requires_grad_() for own in (values, 1.6 * torch.rand(*layout, 2) - 0.3, torch.rand(layout))
        ]
        upstream, results = torch.randn(2, queries, 2 * depth, device=device), []
        for attention in (FusedInTriton.apply, plain_deformable_attention):
            output = attention(inputs[0], shapes, *inputs[1:])
            results.append((output, *torch.autograd.grad(output, inputs, upstream)))
        torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)
