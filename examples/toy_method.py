"""A method of your own: label smoothing.

From this folder: ltss train DATASET --method fm,toy_method:ToyMethod --set toy-method.amount=0.2
"""

import torch.nn.functional as F

from ltss_train import Method
from ltss_train.losses.classes import ClassLoss


class ToyMethod(Method):
    amount: float = 0.1

    def apply(self, stages):
        stages.class_loss = SmoothedLoss(stages.class_loss.classes, stages.settings.no_object_weight)
        stages.class_loss.amount = self.amount


class SmoothedLoss(ClassLoss):
    def per_query(self, logits, labels, noise):
        return F.cross_entropy(logits.movedim(-1, 1), labels, reduction="none", label_smoothing=self.amount)
