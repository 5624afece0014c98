"""The network's own graph, for images of any size."""

import logging
import warnings
from collections.abc import Callable, Sequence

import onnx_ir as ir
import torch
import torch.nn.functional as F
from onnxscript import FLOAT, INT64
from onnxscript import opset18 as op
from torch import Tensor, nn

from ltss_data.support.errors import InputError
from ltss_data.support.progress import log
from ltss_train.models.networks import PADDING_MULTIPLE, brief, padded
from ltss_train.ops.maps import resize
from ltss_train.prediction.predictor import Predictor


class WindowScores(nn.Module):
    """An image (h, w, channels) → (rows, columns, C) that cover it with its padding: logits, or the queries' sums."""

    shift: Tensor

    def __init__(self, network: nn.Module, shift: Tensor) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("shift", shift)

    def forward(self, window: Tensor) -> Tensor:
        logits, class_logits = self.network(window[None].permute(0, 3, 1, 2).float()).last()
        if class_logits is None:
            return logits[0] + self.shift
        masks = resize(logits.movedim(3, 1), tuple(map(padded, window.shape[:2])))[0].sigmoid()
        return masks.movedim(0, 2) @ (class_logits[0] + F.pad(self.shift, (0, 1))).softmax(1)[:, :-1]


def network_graph(predictor: Predictor, opset: int) -> ir.Graph:
    plain = predictor.module()
    # torch would take sides that are equal, or a multiple of something, to be so always.
    example = torch.zeros(5 * PADDING_MULTIPLE + 7, 7 * PADDING_MULTIPLE + 11, predictor.settings.input_channels)
    sides = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):  # advice to a network's author
            program = torch.onnx.export(
                WindowScores(plain.network, plain.shift).eval(),
                (example.byte(),),
                dynamic_shapes=(sides,),
                opset_version=opset,
                custom_translation_table=_TRANSLATIONS,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        log.debug("Tracing failed here:", exc_info=True)
        raise unfit(f"torch cannot trace it for pictures of any size ({brief(error.__cause__ or error)})") from error
    assert program
    return program.model.graph


def unfit(cause: str) -> InputError:
    return InputError(f"This model cannot be exported: {cause}. --format hub shares any model, for use with torch.")


def _bin_means(length: INT64, bins: int) -> FLOAT:
    """(bins, length). As in torch, a bin's edges are rounded outwards."""
    edges, places = op.Mul(op.Unsqueeze(op.Range(0, bins, 1), [1]), length), op.Range(0, length, 1)
    has_begun = op.GreaterOrEqual(places, op.Div(edges, bins))
    inside = op.Cast(op.And(has_begun, op.Less(op.Mul(places, bins), op.Add(edges, length))), to=FLOAT.dtype)
    return op.Div(inside, op.ReduceSum(inside, [1]))


def _adaptive_average(maps: FLOAT, size: Sequence[int]) -> FLOAT:
    down, across = (_bin_means(op.Gather(op.Shape(maps), axis), bins) for axis, bins in zip((2, 3), size))
    return op.MatMul(op.MatMul(down, maps), op.Transpose(across))


def _antialiased(mode: str) -> Callable[..., FLOAT]:
    def translation(maps: FLOAT, size: Sequence[INT64], align_corners: bool, factors: None = None) -> FLOAT:
        sides = op.Concat(*(op.Reshape(side, [1]) for side in size), axis=0)
        pillows = {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5}  # whose filters torch has
        return op.Resize(maps, None, None, sides, axes=[2, 3], mode=mode, **pillows)

    return translation


def _rounded(side: FLOAT, digits: None = None) -> INT64:
    return op.Cast(op.Round(side), to=INT64.dtype)


_TRANSLATIONS: dict[Callable, Callable] = {
    round: _rounded,
    torch.ops.aten.adaptive_avg_pool2d.default: _adaptive_average,
    torch.ops.aten._upsample_bilinear2d_aa.vec: _antialiased("linear"),
    torch.ops.aten._upsample_bicubic2d_aa.vec: _antialiased("cubic"),
}
