import pytest
import torch
import torch.nn.functional as F
from torch import nn

from helpers import ltss, quick_run, refusal
from ltss_train.losses.outputs import PixelOutput
from ltss_train.prediction.second_look import SecondLook


class Blurry(nn.Module):
    """Sure of a red or green thing only where it fills most of 12×12 pixels."""

    def forward(self, images):
        colours = F.pad(images[:, :2] / 255, (0, -images.shape[3] % 32, 0, -images.shape[2] % 32))
        logits = 16 * (F.avg_pool2d(colours, 12, 4, 4) - 0.5)
        return PixelOutput(F.pad(logits, (0, 0, 0, 0, 1, 0)).movedim(1, 3))


@pytest.mark.parametrize("corner", [(20, 200), (120, 36)])
def test_it_finds_a_small_thing_in_its_place_and_keeps_the_large_one(corner):
    images, (top, left) = torch.zeros(2, 3, 190, 250), corner
    images[:, 1, 100:180, 120:220] = 255
    images[1, 0, top : top + 8, left : left + 8] = 255
    first, second = (network(images).logits.argmax(3) for network in (Blurry(), SecondLook(Blurry())))
    assert not (first == 1).any() and ((first == 2) != (second == 2)).sum() < 20
    assert (second == 1).nonzero().tolist() == [
        [1, top // 4 + down, left // 4 + on] for down in (0, 1) for on in (0, 1)
    ]


def test_its_scores_have_their_own_folder_and_it_needs_a_per_pixel_model(scenes, trained):
    assert ltss("eval", quick_run(scenes).folder, "--second-look")["folder"].endswith("val-second-look")
    assert "classify pixels" in refusal("eval", trained.folder, "--second-look")
