"""What `Predictor` does around the network, in ONNX's standard operators. C classes.

onnxscript turns these functions into graphs. In them `/` on integers rounds down, and a size is (height, width).
"""

from collections.abc import Callable

import onnx_ir as ir
from onnx_ir.passes import common as passes
from onnxscript import BOOL, DOUBLE, FLOAT, INT32, INT64, UINT8, OnnxFunction, script
from onnxscript import opset20 as op

from ltss_train.models.networks import PADDING_MULTIPLE
from ltss_train.models.spec import ModelSpec
from ltss_train.onnx.resizing import OWN, resized

OPSET = op.version
Step = Callable[..., tuple]
PATCH = 80  # the side of the parts in which labels are found, so that memory does not grow with classes × pixels
SIDES = "height", "width"
WHOLE = 2**30  # a window's side that no picture has


@script(OWN)
def _spans(length: INT64, side: INT64, overlap: INT64) -> tuple[INT64, INT64]:
    """The starts and the stops of `tiles.spans`."""
    spare = op.Max(length - side, 0)
    gaps = (spare + side - overlap - 1) / (side - overlap)
    numbers = op.Range(0, gaps + 1, 1)
    step = op.Cast(spare, to=DOUBLE.dtype) / op.Cast(op.Max(gaps, 1), to=DOUBLE.dtype)
    starts = op.Where(numbers == gaps, spare, op.Cast(op.Cast(numbers, to=DOUBLE.dtype) * step, to=INT64.dtype))
    return starts, starts + op.Min(side, length)


@script(OWN)
def _pair(first: INT64, second: INT64) -> INT64:
    return op.Concat(op.Unsqueeze(first, [0]), op.Unsqueeze(second, [0]), axis=0)


@script(OWN)
def _bilinear(places: INT64, source: INT64, target: INT64) -> FLOAT:
    """(..., source): the weights that make these places of an axis that is resized from `source` to `target`."""
    cells = op.Cast(source, to=DOUBLE.dtype)
    centres = (op.Cast(places, to=DOUBLE.dtype) + 0.5) * cells / op.CastLike(target, cells) - 0.5
    distances = op.Unsqueeze(op.Min(op.Max(centres, 0.0), cells - 1), [-1]) - op.Range(0.0, cells, 1.0)
    return op.Relu(1 - op.Abs(op.Cast(distances, to=FLOAT.dtype)))


@script(OWN)
def _axis_weights(length: INT64, shown: INT64, starts: INT64, stops: INT64, cells: INT64) -> FLOAT:
    """(length, cells): from the windows' cells, side by side, to the axis as it was shown, and on to the picture's."""
    places, side = op.Unsqueeze(op.Range(0, shown, 1), [1]), op.Gather(stops - starts, 0)
    inside = op.Cast(op.And(places >= starts, places < stops), to=FLOAT.dtype)
    padded = (side + PADDING_MULTIPLE - 1) / PADDING_MULTIPLE * PADDING_MULTIPLE
    shares = op.Unsqueeze(inside / op.ReduceSum(inside, [1]), [2])
    from_cells = shares * _bilinear(places - starts, cells / op.Size(starts), padded)
    return _bilinear(op.Range(0, length, 1), shown, length) @ op.Flatten(from_cells)


@script(OWN)
def _patch_weights(weights: FLOAT, number: INT64) -> tuple[INT64, FLOAT]:
    """The cells that one patch along an axis needs, and their weights."""
    own = op.Slice(weights, op.Unsqueeze(number * PATCH, [0]), op.Unsqueeze((number + 1) * PATCH, [0]))
    needed = op.Squeeze(op.NonZero(op.ReduceMax(own, [0], keepdims=0)), [0])
    return needed, op.Gather(own, needed, axis=1)


@script(OWN)
def _rest_of_logits(logits: FLOAT, could_win: BOOL) -> FLOAT:
    return op.ReduceLogSumExp(logits - 1e4 * op.CastLike(could_win, logits), [2])


@script(OWN)
def _confidence_of_logits(logits: FLOAT, highest: FLOAT) -> FLOAT:
    return op.Reciprocal(op.ReduceSum(op.Exp(logits - highest), [0], keepdims=0))


@script(OWN)
def _rest_of_sums(sums: FLOAT, could_win: BOOL) -> FLOAT:
    return op.ReduceSum(sums * op.CastLike(op.Not(could_win), sums), [2])


@script(OWN)
def _confidence_of_sums(sums: FLOAT, highest: FLOAT) -> FLOAT:
    return highest / op.Max(op.ReduceSum(sums, [0], keepdims=0), 1e-37)


def _decoding(per_pixel: bool) -> Step:
    rest_of = _rest_of_logits if per_pixel else _rest_of_sums
    confidence_of = _confidence_of_logits if per_pixel else _confidence_of_sums

    @script(OWN)
    def decode_patch(scores: FLOAT, down: FLOAT, across: FLOAT) -> tuple[INT32, FLOAT]:
        """Only the classes that could win are enlarged. The rest count as one, for the confidence."""
        lowest, highest = op.ReduceMin(scores, [0, 1], keepdims=0), op.ReduceMax(scores, [0, 1], keepdims=0)
        could_win = op.Not(highest < op.ReduceMax(lowest))
        classes = op.Squeeze(op.NonZero(could_win), [0])
        few = op.Concat(op.Gather(scores, classes, axis=2), rest_of(scores, could_win), axis=2)
        enlarged = down @ op.Transpose(few, perm=[2, 0, 1]) @ op.Transpose(across)
        rivals = op.Slice(enlarged, [0], [-1])
        labels = op.Gather(op.Cast(classes, to=INT32.dtype), op.ArgMax(rivals, keepdims=0))
        return labels, confidence_of(enlarged, op.ReduceMax(rivals, [0], keepdims=0))

    @script(OWN)
    def decode(scores: FLOAT, down: FLOAT, across: FLOAT) -> tuple[INT32, FLOAT]:
        """scores (rows, columns, C), and the weights (H, rows) and (W, columns) → labels and confidence (H, W)"""
        labels, confidence = op.SequenceEmpty(dtype=INT32.dtype), op.SequenceEmpty()
        for row in range((op.Gather(op.Shape(down), 0) + PATCH - 1) / PATCH):
            rows, own_down = _patch_weights(down, row)
            stripe = op.Gather(scores, rows)
            row_labels, row_confidence = op.SequenceEmpty(dtype=INT32.dtype), op.SequenceEmpty()
            for column in range((op.Gather(op.Shape(across), 0) + PATCH - 1) / PATCH):
                columns, own_across = _patch_weights(across, column)
                own_labels, own_confidence = decode_patch(op.Gather(stripe, columns, axis=1), own_down, own_across)
                row_labels = op.SequenceInsert(row_labels, own_labels)
                row_confidence = op.SequenceInsert(row_confidence, own_confidence)
            labels = op.SequenceInsert(labels, op.ConcatFromSequence(row_labels, axis=1))
            confidence = op.SequenceInsert(confidence, op.ConcatFromSequence(row_confidence, axis=1))
        return op.ConcatFromSequence(labels, axis=0), op.ConcatFromSequence(confidence, axis=0)

    return decode


@script(OWN)
def _at_once(image: UINT8, tops: INT64, bottoms: INT64, lefts: INT64, rights: INT64) -> FLOAT:
    return OWN.network(image)


@script(OWN)
def _by_windows(image: UINT8, tops: INT64, bottoms: INT64, lefts: INT64, rights: INT64) -> FLOAT:
    """The windows' scores, side by side."""
    stripes = op.SequenceEmpty()
    for row in range(op.Size(tops)):
        stripe = op.SequenceEmpty()
        for column in range(op.Size(lefts)):
            window = op.Slice(image, _pair(tops[row], lefts[column]), _pair(bottoms[row], rights[column]))
            stripe = op.SequenceInsert(stripe, OWN.network(window))
        stripes = op.SequenceInsert(stripes, op.ConcatFromSequence(stripe, axis=1))
    return op.ConcatFromSequence(stripes, axis=0)


def _sizing(settings: ModelSpec) -> Callable[..., INT64]:
    """`augment.input_shape`."""
    short_side, long_side, crop = settings.size, settings.max_size, list(settings.crop)

    @script(OWN)
    def stretched(size: INT64) -> INT64:
        return op.Identity(crop)

    @script(OWN)
    def scaled(size: INT64) -> INT64:
        sides = op.Cast(size, to=DOUBLE.dtype)
        scale = op.Min(short_side / op.ReduceMin(sides), long_side / op.ReduceMax(sides))
        return op.Max(op.Cast(sides * scale + 0.5, to=INT64.dtype), 1)

    return stretched if settings.stretch else scaled


def _whole(settings: ModelSpec) -> Step:
    size_for, decode = _sizing(settings), _decoding(settings.per_pixel)
    scores_of = _by_windows if settings.tiled else _at_once
    window_height, window_width = settings.crop if settings.tiled else (WHOLE, WHOLE)

    @script(OWN)
    def whole(image: UINT8) -> tuple[INT32, FLOAT]:
        size = op.Shape(image, end=2)
        shown = size_for(size)
        tops, bottoms = _spans(shown[0], window_height, 0)
        lefts, rights = _spans(shown[1], window_width, 0)
        scores = scores_of(resized(image, shown), tops, bottoms, lefts, rights)
        cells = op.Shape(scores)
        down = _axis_weights(size[0], shown[0], tops, bottoms, cells[0])
        across = _axis_weights(size[1], shown[1], lefts, rights, cells[1])
        labels, confidence = decode(scores, down, across)
        return labels, confidence

    return whole


@script(OWN)
def _kept(starts: INT64, stops: INT64) -> tuple[INT64, INT64]:
    """Within each tile, the pixels that lie nearer to its middle than to a neighbour's."""
    middles = (op.Slice(stops, [0], [-1]) + starts[1:]) / 2
    return op.Concat(starts[:1], middles, axis=0) - starts, op.Concat(middles, stops[-1:], axis=0) - starts


def _in_tiles(whole: Step, side: int) -> Step:
    overlap = side // 4

    @script(OWN)
    def in_tiles(image: UINT8) -> tuple[INT32, FLOAT]:
        size = op.Shape(image)
        tops, bottoms = _spans(size[0], side, overlap)
        lefts, rights = _spans(size[1], side, overlap)
        kept_tops, kept_bottoms = _kept(tops, bottoms)
        kept_lefts, kept_rights = _kept(lefts, rights)
        labels, confidence = op.SequenceEmpty(dtype=INT32.dtype), op.SequenceEmpty()
        for row in range(op.Size(tops)):
            row_labels, row_confidence = op.SequenceEmpty(dtype=INT32.dtype), op.SequenceEmpty()
            for column in range(op.Size(lefts)):
                tile = op.Slice(image, _pair(tops[row], lefts[column]), _pair(bottoms[row], rights[column]))
                own_labels, own_confidence = whole(tile)
                start, stop = _pair(kept_tops[row], kept_lefts[column]), _pair(kept_bottoms[row], kept_rights[column])
                row_labels = op.SequenceInsert(row_labels, op.Slice(own_labels, start, stop))
                row_confidence = op.SequenceInsert(row_confidence, op.Slice(own_confidence, start, stop))
            labels = op.SequenceInsert(labels, op.ConcatFromSequence(row_labels, axis=1))
            confidence = op.SequenceInsert(confidence, op.ConcatFromSequence(row_confidence, axis=1))
        return op.ConcatFromSequence(labels, axis=0), op.ConcatFromSequence(confidence, axis=0)

    return in_tiles


def inlined(step: Step) -> ir.Model:
    assert isinstance(step, OnnxFunction)
    model = passes.InlinePass()(ir.from_proto(step.to_model_proto())).model
    for value in (value for node in model.graph.all_nodes() for value in node.outputs):
        value.shape = None  # onnxscript takes a type without a shape for a scalar's
    return model


def _name_cast_types(model: ir.Model) -> None:
    """onnxscript casts each number to the type of its neighbour, and onnxruntime warns of each such cast in a loop."""
    passes.ShapeInferencePass(strict_mode=False, data_prop=False)(model)
    for node in model.graph.all_nodes():
        if node.op_type == "CastLike" and node.inputs[1] and (dtype := node.inputs[1].dtype):
            node.op_type, node.attributes["to"] = "Cast", ir.AttrInt64("to", dtype)
            node.resize_inputs(1)


def model_around(network: ir.Graph, settings: ModelSpec) -> ir.Model:
    """`network` takes an image and gives the scores of `WindowScores`."""
    model = inlined(_in_tiles(_whole(settings), settings.tile_side) if settings.tile_side else _whole(settings))
    (call,) = (node for node in model.graph.all_nodes() if node.domain == OWN.domain)
    (image,), graph = call.inputs, call.graph
    assert image and graph
    (scores,), nodes = network.outputs, list(network)
    network.outputs.clear()
    network.inputs[0].replace_all_uses_with(image)
    network.remove(nodes)
    ir.convenience.replace_nodes_and_values(graph, call, [call], nodes, call.outputs, [scores])
    for name in list(network.initializers):
        model.graph.register_initializer(network.initializers.pop(name))
    shapes = {"image": (*SIDES, settings.input_channels), "labels": SIDES, "confidence": SIDES}
    for value, (name, shape) in zip([*model.graph.inputs, *model.graph.outputs], shapes.items()):
        value.name, value.shape = name, ir.Shape(shape)
    model.opset_imports.pop(OWN.domain)
    passes.NameFixPass()(model)
    _name_cast_types(model)
    passes.ClearMetadataAndDocStringPass()(model)  # torch notes the paths of its source files
    return model
