import pytest
import torch

from helpers import write
from ltss_data import InputError
from ltss_train.names.siglip import Checkpoint
from tiny_siglip import write_siglip


@pytest.fixture
def theirs(tmp_path):
    return write_siglip(tmp_path / "siglip")


@torch.no_grad()
def test_both_towers_equal_those_of_transformers(theirs):
    checkpoint, images = Checkpoint("siglip"), torch.randint(256, (2, 3, 48, 48))
    ids = torch.tensor([[2, 3, 4, 2, 6, 5, 0, 0], [1] * 8])  # 'a photo of a sky.', and unknown words cut short
    expected = theirs(input_ids=ids, pixel_values=(images / 255 - 0.5) / 0.5)
    tower = checkpoint.image_tower()
    torch.testing.assert_close(tower.head(tower(images), torch.ones(2, 1, 36))[:, 0], expected.image_embeds)
    texts = checkpoint.embed(["A photo of a SKY.", "word " * 20], torch.device("cpu"))
    torch.testing.assert_close(texts, expected.text_embeds)


@torch.no_grad()
def test_a_region_is_pooled_as_if_there_were_no_other_tokens(theirs):
    tokens, regions = torch.randn(1, 36, 32), torch.zeros(1, 2, 36)
    regions[0, 0, 3:9] = 1e-6
    region, empty = Checkpoint("siglip").image_tower().head(tokens, regions)[0]
    expected = theirs.vision_model.head(tokens[:, 3:9])[0]
    torch.testing.assert_close(region, expected / expected.norm())
    assert empty.isfinite().all()


def test_another_model_or_a_missing_one_is_named():
    write("clip/config.json", '{"model_type": "clip"}')
    with pytest.raises(InputError, match="clip is none"):
        Checkpoint("clip")
    with pytest.raises(InputError, match="name_model=FOLDER"):
        Checkpoint("no-such/model")
