"""What the specs of several models share."""

from typing import ClassVar

from ltss_train.models.spec import PixelSpec, Presets, QuerySpec
from ltss_train.settings import Count, Width, architecture

SGD = {"optimiser": "sgd", "backbone_lr_factor": 1, "clip_norm": 0, "points": 0}


class DecoderSpec(QuerySpec):
    """A transformer decoder on a pyramid."""

    has_many_small_layers = True
    presets: ClassVar[Presets] = {
        "small": {"width": 128, "heads": 4, "decoder_ffn": 512},
        "tiny": {"width": 64, "decoder_ffn": 128},
    }

    width: Width = architecture(256)  # the channels of the head or decoder
    heads: Count = architecture(8)  # the number of attention heads
    decoder_ffn: Count = architecture(2048)  # the hidden width of a decoder layer

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads:
            raise ValueError(f"`width` ({self.width}) must be a multiple of `heads` ({self.heads})")


class DeformableSpec(DecoderSpec):
    """With the deformable encoder of `pixel_decoder.py` before it."""

    presets: ClassVar[Presets] = {
        "small": {"encoder_layers": 2, "encoder_ffn": 256},
        "tiny": {"encoder_layers": 1, "encoder_ffn": 128},
    }

    encoder_layers: Count = architecture(6)  # the number of deformable encoder layers
    encoder_ffn: Count = architecture(1024)  # the hidden width of an encoder layer


class ConvolutionalSpec(PixelSpec):
    """A convolutional head on a pyramid, trained as DeepLab is."""

    presets: ClassVar[Presets] = {
        "standard": SGD | {"frozen_norm": False, "sync_norm": True, "lr": 0.01, "weight_decay": 1e-4},
        "small": {"width": 128, "points": 8192, "lr": 1e-3},
        "tiny": {"width": 64},
    }

    width: Width = architecture(256)  # the channels of the head or decoder
