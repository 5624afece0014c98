"""What models return. L predictions (one per supervised layer), B images, Q queries, C classes, D channels."""

from typing import NamedTuple

from torch import Tensor


class QueryOutput(NamedTuple):
    """Mask logits are embeddings · features. They stay factored, as the losses need only a few of the L·Q masks."""

    class_logits: Tensor  # (L, B, Q, C + 1), no-object last
    mask_embeddings: Tensor  # (L, B, Q, D)
    mask_features: Tensor  # (B, D, h, w)
    earlier_features: tuple[Tensor, ...] = ()  # of the first L − 1 predictions, if each has its own
    boxes: Tensor | None = None  # (L, B, Q, 4) as centre x, centre y, width and height, in shares of the image
    groups: int = 1  # independent sets of queries, laid along L
    guided: "QueryOutput | None" = None  # queries that were each told one target, in the order of `Hints.slots`

    @property
    def predictions(self) -> int:
        return len(self.class_logits)

    def features_by_layer(self) -> list[tuple[range, Tensor]]:
        """The predictions that share mask features, with those features."""
        earlier = [(range(layer, layer + 1), features) for layer, features in enumerate(self.earlier_features)]
        return [*earlier, (range(len(earlier), self.predictions), self.mask_features)]

    def mask_logits(self, layer: int = -1) -> Tensor:
        """(B, Q, h, w)"""
        layer %= self.predictions
        features = self.earlier_features[layer] if layer < len(self.earlier_features) else self.mask_features
        return (self.mask_embeddings[layer] @ features.flatten(2)).unflatten(2, features.shape[2:])

    def last(self) -> tuple[Tensor, Tensor]:
        """For inference: the final mask logits (B, h, w, Q), and their class logits."""
        features = self.mask_features.permute(0, 2, 3, 1)
        logits = features.flatten(1, 2) @ self.mask_embeddings[-1].transpose(1, 2)
        return logits.unflatten(1, features.shape[1:3]), self.class_logits[-1]

    def with_guided(self, count: int, first_layer: int = 0) -> "QueryOutput":
        """Sets the first `count` queries apart as guided ones, which are supervised from `first_layer` on."""

        def part(layers: slice, queries: slice, guided: QueryOutput | None) -> QueryOutput:
            logits, embeddings = self.class_logits[layers, :, queries], self.mask_embeddings[layers, :, queries]
            boxes = None if self.boxes is None else self.boxes[layers, :, queries]
            return QueryOutput(
                logits, embeddings, self.mask_features, self.earlier_features, boxes, self.groups, guided
            )

        return part(slice(None), slice(count, None), part(slice(first_layer, None), slice(count), None))


class PixelOutput(NamedTuple):
    logits: Tensor  # (B, h, w, C)
    auxiliary_logits: Tensor | None = None  # the same from an earlier stage, in training
    presence_logits: Tensor | None = None  # (B, C) whether each class is in the image
    kept: Tensor | None = None  # (B, C) the classes that its pixels choose among
    looks: Tensor | None = None  # (B, h′, w′, D) features that are alike within one thing, for the class names' regions

    @property
    def predictions(self) -> int:
        return 1

    def last(self) -> tuple[Tensor, None]:
        return self.logits, None
