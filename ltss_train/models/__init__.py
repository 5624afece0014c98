"""The models. Each file has a network, which knows nothing of losses, and the spec that says how to train it."""

from ltss_data.support.errors import unknown
from ltss_data.support.plugins import is_plugin_name, loaded_plugin
from ltss_train.models.deeplab import DeepLabSpec
from ltss_train.models.eomt import EomtSpec
from ltss_train.models.group_detr import GroupDetrSpec
from ltss_train.models.mask2former import Mask2FormerSpec
from ltss_train.models.mask_dino import MaskDinoSpec
from ltss_train.models.maskformer import MaskFormerSpec
from ltss_train.models.mp_former import MpFormerSpec
from ltss_train.models.probe import ProbeSpec
from ltss_train.models.pspnet import PspNetSpec
from ltss_train.models.rankseg import RankSegSpec
from ltss_train.models.segmenter import SegmenterSpec
from ltss_train.models.semantic_fpn import SemanticFpnSpec
from ltss_train.models.spec import ModelSpec

MODELS: dict[str, type[ModelSpec]] = {
    "mask2former": Mask2FormerSpec,
    "maskformer": MaskFormerSpec,
    "mask-dino": MaskDinoSpec,
    "mp-former": MpFormerSpec,
    "group-detr": GroupDetrSpec,
    "eomt": EomtSpec,
    "deeplabv3plus": DeepLabSpec,
    "semantic-fpn": SemanticFpnSpec,
    "pspnet": PspNetSpec,
    "segmenter": SegmenterSpec,
    "rankseg": RankSegSpec,
    "probe": ProbeSpec,
}


def parse_model_name(text: object) -> str:
    """As the papers spell it too: "Mask DINO", "DeepLab-V3+"."""
    if is_plugin_name(text):
        return str(text)
    letters = "".join(filter(str.isalnum, str(text).lower().replace("+", "plus")))
    for name in MODELS:
        if name.replace("-", "") == letters:
            return name
    raise unknown("model", str(text), MODELS)


def spec_named(name: str) -> type[ModelSpec]:
    return loaded_plugin(name, ModelSpec) if is_plugin_name(name) else MODELS[parse_model_name(name)]
