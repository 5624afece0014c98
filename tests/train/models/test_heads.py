import torch

from ltss_train.models.heads import CosineHead, ObjectnessHead


def test_heads():
    features, objectness, cosine = torch.randn(5, 8), ObjectnessHead(8, 4), CosineHead(8, 4)
    raw = features @ objectness.weight.T + objectness.bias
    torch.testing.assert_close(
        objectness(features).softmax(1)[:, :3], raw[:, :3].softmax(1) * raw[:, 3:].softmax(1)[:, :1]
    )
    torch.testing.assert_close(cosine(features), 30 * torch.cosine_similarity(features[:, None], cosine.weight, dim=2))
