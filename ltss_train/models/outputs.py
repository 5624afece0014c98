"""What models return. L predictions (one per supervised layer), B images, Q queries, C classes, D channels."""

from typing import NamedTuple

from torch import Tensor


class QueryOutput(NamedTuple):
    """Mask logits are embeddings · features. They stay factored, as the losses need only a few of the L·Q masks."""

    class_logits: Tensor  # (L, B, Q, C + 1), no-object last
    mask_embeddings: Tensor  # (L, B, Q, D)
    mask_features: Tensor  # (B, D, h, w)

    def mask_logits(self, layer: int = -1) -> Tensor:
        """(B, Q, h, w)"""
        return (self.mask_embeddings[layer] @ self.mask_features.flatten(2)).unflatten(2, self.mask_features.shape[2:])

    def last(self) -> tuple[Tensor, Tensor]:
        """For inference: the final mask logits (B, h, w, Q), and their class logits."""
        features = self.mask_features.permute(0, 2, 3, 1)
        logits = features.flatten(1, 2) @ self.mask_embeddings[-1].transpose(1, 2)
        return logits.unflatten(1, features.shape[1:3]), self.class_logits[-1]
