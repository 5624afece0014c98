"""Class heads. Whatever its form, a head's softmax gives the probabilities, so matching and inference need no cases."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

COSINE_SCALE = 30.0


class ObjectnessHead(nn.Linear):
    """Seesaw's C + 2 outputs, as the log of softmax(classes) × P(object), and of P(no object)."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__(width, outputs + 1)

    def forward(self, features: Tensor) -> Tensor:
        logits = super().forward(features).float()
        classes, objectness = logits[..., :-2].log_softmax(-1), logits[..., -2:].log_softmax(-1)
        return torch.cat([classes + objectness[..., :1], objectness[..., 1:]], dim=-1)


class CosineHead(nn.Linear):
    def __init__(self, width: int, outputs: int) -> None:
        super().__init__(width, outputs, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(F.normalize(features, dim=-1), COSINE_SCALE * F.normalize(self.weight, dim=-1))


class ScaledHead(nn.Linear):
    """A linear head with one more factor on each output's weight vector."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__(width, outputs)
        self.scale = nn.Parameter(torch.ones(outputs))

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(features, self.scale[:, None] * self.weight, self.bias)


HEADS: dict[str, type[nn.Linear]] = {
    "linear": nn.Linear,
    "objectness": ObjectnessHead,
    "cosine": CosineHead,
    "scaled": ScaledHead,
}


def pixel_head(kind: str, width: int, classes: int, deviation: float) -> nn.Linear:
    """A 1×1 classifier, for features that lie channels last."""
    head = HEADS[kind](width, classes)
    nn.init.normal_(head.weight, std=deviation)
    if head.bias is not None:
        nn.init.zeros_(head.bias)
    return head
