import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnxscript import INT64, UINT8, opset20, script
from PIL import Image

from helpers import TINY
from ltss_data import open_dataset
from ltss_train import Inference, Predictor, plan
from ltss_train.engine.training import first_model
from ltss_train.models import MODELS
from ltss_train.names.prior import NamePrior, WithNames
from ltss_train.names.siglip import Checkpoint
from ltss_train.onnx.graph import OPSET, inlined, model_around
from ltss_train.onnx.network import network_graph
from ltss_train.onnx.resizing import resized

SIZES = (131, 203), (96, 96), (260, 47), (1, 3)
LAYERS = {"decoder_layers", "encoder_layers"}  # tracing takes a second for each
SETTINGS = {
    "mask2former": {"frozen_norm": True},
    "eomt": {"tiled": True},
    "segmenter": {"tiled": True},
    "deeplabv3plus": {"tile_side": 64},
    "pspnet": {"stretch": True},
}
WITH_NAMES = "probe", "maskformer"


def session_of(model):
    return onnxruntime.InferenceSession(ir.to_proto(model).SerializeToString())


@script(default_opset=opset20)
def resize_alone(image: UINT8[None, None, None], size: INT64[2]) -> UINT8[None, None, None]:
    return resized(image, size)


@pytest.fixture(scope="module")
def resizer():
    return session_of(inlined(resize_alone))


@given(st.tuples(*[st.integers(1, 200)] * 4))
def test_the_resize_is_pillows_level_for_level(resizer, sides):
    image = np.random.default_rng(sides).integers(256, size=(*sides[:2], 3), dtype=np.uint8)
    (ours,) = resizer.run(None, {"image": image, "size": np.array(sides[2:])})
    assert np.array_equal(ours, Image.fromarray(image).resize(sides[:1:-1], Image.Resampling.BILINEAR))


def lively(scenes, name, siglip, picture):
    """An untrained predictor whose shift lets many classes win somewhere."""
    settings = dict.fromkeys(LAYERS.intersection(MODELS[name].keys()), 1) | SETTINGS.get(name, {})
    stages = plan(scenes, model=name, **TINY | settings)
    model, classes = first_model(stages), stages.split.classes
    for parameter in model.parameters():  # so that no weight is hidden behind a zero
        parameter.data += 0.05 * torch.randn_like(parameter)
    if name in WITH_NAMES:
        prior = NamePrior(Checkpoint(str(siglip)).image_tower(), len(classes))
        prior.texts, prior.trust = 0.01 * torch.randn_like(prior.texts), torch.rand(len(classes))
        prior.photos = torch.arange(len(classes)) % 4.0
        model = WithNames(model, prior)
    predictor = Predictor(model, stages.settings, classes, Inference(precision="fp32"), np.zeros(len(classes)))
    for _ in range(2):
        predictor.shift -= np.log(predictor.probabilities(picture).mean((0, 1)) + 1e-9)
    return predictor


@pytest.mark.parametrize("name", MODELS)
def test_onnxruntime_gives_torchs_labels_at_any_size(scenes, siglip, capfd, name):
    photo = Image.fromarray(open_dataset(scenes).split("val").sample("val_0000")[0])
    predictor = lively(scenes, name, siglip, photo)
    model = model_around(network_graph(predictor, OPSET), predictor.settings)
    assert {node.domain for node in model.graph.all_nodes()} == {""} and not model.functions
    onnx.checker.check_model(ir.to_proto(model))
    session, found = session_of(model), set()
    for size in SIZES:
        picture = np.asarray(photo.resize(size[::-1]))
        labels, confidence = session.run(["labels", "confidence"], {"image": picture})
        expected, probability = predictor.with_confidence(picture)
        assert labels.shape == size and (labels == expected).mean() >= 0.999
        assert np.abs(confidence - probability).max() < 0.03
        found |= set(labels.ravel().tolist())
    assert len(found) > 2 and "onnxruntime" not in capfd.readouterr().err
