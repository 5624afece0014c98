"""A second, zoomed look at the places where a per-pixel model is unsure of small things. C classes."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltss_train.losses.outputs import PixelOutput
from ltss_train.models.feature_cache import uncached
from ltss_train.models.networks import PADDING_MULTIPLE, padded
from ltss_train.ops.maps import resize

ACROSS = 2  # windows in a row of the sheet, and in a column
ZOOM = 2
SMALL_AREA = 300  # pixels; the doubts about a smaller thing count no more than those about this one
RIM = 0.25  # of a window's side, over which its say fades out


class SecondLook(nn.Module):
    """Four windows are enlarged and laid side by side, so that they cost one more pass of the image's own size."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> PixelOutput:
        output = self.network(images)
        first = output.logits.float().log_softmax(3).movedim(3, 1)
        revised = torch.stack([self._revised(image, own) for image, own in zip(images, first)])
        return output._replace(logits=revised.movedim(1, 3))

    def _revised(self, image: Tensor, first: Tensor) -> Tensor:
        """(channels, H, W), and log probabilities (C, h, w) that cover it with its padding"""
        height, width = image.shape[1:]
        stride = padded(height) // first.shape[1]
        rows, columns = height // stride, width // stride
        tile = PADDING_MULTIPLE * max(1, round(math.sqrt(height * width) / ACROSS / PADDING_MULTIPLE))
        if not (side := min(tile // ZOOM // stride, rows, columns)):
            return first
        say = _fading(side).to(first.device)
        corners = _doubtful_windows(first[:, :rows, :columns].exp(), say, stride)
        crops = torch.stack(
            [image[:, top * stride :, left * stride :][:, : side * stride, : side * stride] for top, left in corners]
        )
        tiles = F.interpolate(crops.float(), tile, mode="bicubic").clamp(0, 255)
        sheet = tiles.unflatten(0, (ACROSS, ACROSS)).permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)
        with uncached():  # no other run would choose these very windows
            second = self.network(sheet[None]).logits[0].float().log_softmax(2).movedim(2, 0)
        parts = second.unflatten(2, (ACROSS, -1)).unflatten(1, (ACROSS, -1)).permute(1, 3, 0, 2, 4).flatten(0, 1)
        total, weight = first.clone(), torch.ones_like(first[0])
        for (top, left), part in zip(corners, resize(parts, (side, side))):
            total[:, top : top + side, left : left + side] += say * part
            weight[top : top + side, left : left + side] += say
        return total / weight


def _fading(side: int) -> Tensor:
    places = torch.arange(side) + 0.5
    profile = (torch.minimum(places, side - places) / (RIM * side)).clamp(max=1)
    return profile[:, None] * profile


def _doubtful_windows(probabilities: Tensor, say: Tensor, stride: int) -> list[tuple[int, int]]:
    """(C, h, w) → their tops and lefts. A doubt p·(1 − p) costs its class's IoU in proportion to 1 / its area."""
    areas, side = probabilities.sum((1, 2), keepdim=True) * stride**2, len(say)
    doubts, corners = (probabilities * (1 - probabilities) / (areas + SMALL_AREA)).sum(0), []
    for _ in range(ACROSS**2):
        totals = (doubts.unfold(0, side, 1).unfold(1, side, 1) * say).sum((2, 3))
        top, left = divmod(int(totals.argmax()), totals.shape[1])
        doubts[top : top + side, left : left + side] *= 1 - say
        corners.append((top, left))
    return corners
