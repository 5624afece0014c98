"""Pillow's bilinear resize, level for level. ONNX's own Resize rounds in other ways, and few runtimes antialias."""

from onnxscript import DOUBLE, INT32, INT64, UINT8, script
from onnxscript import opset20 as op
from onnxscript.values import Opset

OWN = Opset("ltss", 1)  # of functions, which are all inlined in the end
FIXED_ONE, FIXED_HALF = 2**22, 2**21


@script(OWN)
def _turned_and_resized(image: UINT8, target: INT64) -> UINT8:
    """(h, w, channels) → (target, h, channels)"""
    lines = op.Transpose(image, perm=[1, 0, 2])
    source = op.Gather(op.Shape(lines), 0)
    scale = op.Cast(source, to=DOUBLE.dtype) / op.Cast(target, to=DOUBLE.dtype)
    reach = op.Max(scale, 1.0)
    centres = (op.Cast(op.Range(0, target, 1), to=DOUBLE.dtype) + 0.5) * scale
    taps = op.Floor(op.Max(centres - reach + 0.5, 0.0)) + op.Unsqueeze(op.Range(0.0, 2 * reach, 1.0), [1])
    places = op.Cast(taps, to=INT64.dtype)
    heights = op.Max(1 - op.Abs(taps - centres + 0.5) * (1 / reach), 0.0) * op.CastLike(places < source, taps)
    weights = op.Cast(heights / op.ReduceSum(heights, [0]) * FIXED_ONE + 0.5, to=INT32.dtype)
    total = op.Cast(FIXED_HALF, to=INT32.dtype)
    for tap in range(op.Gather(op.Shape(taps), 0)):
        levels = op.Cast(op.Gather(lines, op.Min(places[tap], source - 1)), to=INT32.dtype)
        total = total + levels * op.Unsqueeze(weights[tap], [1, 2])
    return op.Cast(total / FIXED_ONE, to=UINT8.dtype)


@script(OWN)
def resized(image: UINT8, size: INT64) -> UINT8:
    """Each axis is rounded on its own, so the order counts: the width first, unless the height loses far more."""
    lost = op.Shape(image, end=2) - size
    if lost[0] > op.Max(2 * lost[1], 0):
        turned = _turned_and_resized(_turned_and_resized(op.Transpose(image, perm=[1, 0, 2]), size[0]), size[1])
        result = op.Transpose(turned, perm=[1, 0, 2])
    else:
        result = _turned_and_resized(_turned_and_resized(image, size[1]), size[0])
    return result
