"""Pictures keep all their channels as far as the model, which takes three."""

import numpy as np
import pytest
import tifffile

from helpers import TINY, TINY_FLAGS, refusal, save, stripes
from ltss_train import plan
from ltss_train.data.loader import Batches


@pytest.mark.parametrize("channels", [2, 5])
def test_every_channel_stays_on_its_labels(tmp_path, channels):
    labels = stripes(0, 1, 2, height=96, width=32)
    save("data/masks/a.png", labels)
    (tmp_path / "data/images").mkdir()
    bands = (10 * np.arange(channels) + 70 * labels[..., None]).astype(np.uint8)
    tifffile.imwrite("data/images/a.tif", bands, photometric="minisblack", planarconfig="contig")
    stages = plan("data", method="copy-paste", colour_jitter=True, **TINY)
    batch = Batches(stages.split, stages.settings, stages.pastes)[[(position, 0) for position in range(6)]]
    expected = 10 * np.arange(channels)[:, None, None] + 70 * batch.targets.label_maps.numpy()[:, None]
    np.testing.assert_array_equal(batch.images, expected)
    assert f"a.tif: it has {channels} bands" in refusal("train", "data", *TINY_FLAGS)
