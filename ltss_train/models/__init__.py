"""Networks. Each maps images to logits and knows nothing of losses."""

from collections.abc import Callable

from torch import nn

from ltss_data.errors import unknown
from ltss_train.models.deeplab import DeepLabV3Plus
from ltss_train.models.eomt import Eomt
from ltss_train.models.group_detr import GroupDetr
from ltss_train.models.mask2former import Mask2Former
from ltss_train.models.mask_dino import MaskDino
from ltss_train.models.maskformer import MaskFormer
from ltss_train.models.mp_former import MpFormer
from ltss_train.models.probe import Probe
from ltss_train.models.pspnet import PspNet
from ltss_train.models.rankseg import RankSeg
from ltss_train.models.segmenter import Segmenter
from ltss_train.models.semantic_fpn import SemanticFpn
from ltss_train.settings import Settings

QUERY_MODELS: dict[str, Callable[[Settings, int], nn.Module]] = {
    "mask2former": Mask2Former,
    "maskformer": MaskFormer,
    "mask-dino": MaskDino,
    "mp-former": MpFormer,
    "group-detr": GroupDetr,
    "eomt": Eomt,
}
PIXEL_MODELS: dict[str, Callable[[Settings, int], nn.Module]] = {
    "deeplabv3plus": DeepLabV3Plus,
    "semantic-fpn": SemanticFpn,
    "pspnet": PspNet,
    "segmenter": Segmenter,
    "rankseg": RankSeg,
    "probe": Probe,
}
MODELS = QUERY_MODELS | PIXEL_MODELS
VIT_MODELS = ("eomt", "segmenter", "rankseg", "probe")


def parse_model_name(text: object) -> str:
    """As the papers spell it too: "Mask DINO", "DeepLab-V3+"."""
    letters = "".join(filter(str.isalnum, str(text).lower().replace("+", "plus")))
    for name in MODELS:
        if name.replace("-", "") == letters:
            return name
    raise unknown("model", str(text), MODELS)


def build_model(settings: Settings, classes: int) -> nn.Module:
    return MODELS[parse_model_name(settings.model)](settings, classes)
