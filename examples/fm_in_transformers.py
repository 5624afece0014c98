"""The frequency-based matcher inside the `transformers` Mask2Former, in anybody's training loop.

use_fm(model, open_dataset("path/to/data").split("train").counts)
"""

import torch
import torch.nn.functional as F

from ltss_train.methods.fm import FrequencyBasedMatcher
from ltss_train.ops.points import sample_maps


class TransformersMatcher(torch.nn.Module):
    """Computes Mask2Former's costs from the arguments that `transformers` passes, and lets ltss assign the queries."""

    def __init__(self, matcher, config):
        super().__init__()
        self.matcher, self.config = matcher, config

    @torch.no_grad()
    def forward(self, mask_logits, class_logits, target_masks, target_classes):
        config, pairs = self.config, []
        for masks, logits, truth, classes in zip(mask_logits, class_logits, target_masks, target_classes):
            points = torch.rand(1, config.train_num_points, 2, device=masks.device)
            with torch.autocast(masks.device.type, enabled=False):
                x, y = (sample_maps(maps[None].float(), points)[0] for maps in (masks, truth))  # (Q, P) and (T, P)
                cross_entropy = F.softplus(x).mean(1, keepdim=True) - x @ y.T / x.shape[1]
                dice = 1 - (2 * x.sigmoid() @ y.T + 1) / (x.sigmoid().sum(1, keepdim=True) + y.sum(1) + 1)
            costs = config.mask_weight * cross_entropy + config.dice_weight * dice
            costs -= config.class_weight * logits.float().softmax(1)[:, classes]
            queries, targets = self.matcher.assign(costs.cpu().numpy(), classes.cpu().numpy())
            pairs.append((torch.from_numpy(queries), torch.from_numpy(targets)))
        return pairs


def use_fm(model, counts, **settings):
    model.criterion.matcher = TransformersMatcher(FrequencyBasedMatcher(**settings).matcher(counts), model.config)
