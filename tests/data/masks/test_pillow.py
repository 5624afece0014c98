"""The size check that ltss wraps is private to Pillow, and these tests pin it."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from helpers import photo, stripes
from ltss_data.masks.mask import UnreadableError
from ltss_data.masks.pictures import PictureFile
from ltss_data.masks.pillow import open_image

pytestmark = pytest.mark.filterwarnings("error::PIL.Image.DecompressionBombWarning")


@pytest.mark.parametrize("limit", [100, 900, None])  # Pillow refuses 960 pixels, warns of them, or takes them
@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "gif", "tif", "webp", "ppm"])
def test_pictures_over_the_hosts_limit_open_and_leave_it_alone(monkeypatch, suffix, limit):
    path = photo(f"a.{suffix}", stripes(0, 0))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    assert PictureFile(str(path)).read().shape == (40, 24, 3)
    with open_image(path.read_bytes()) as image:
        assert image.crop((0, 0, 24, 40)).resize((48, 80)).size == (48, 80)
        assert limit == Image.MAX_IMAGE_PIXELS


def test_the_host_keeps_its_limit_meanwhile_and_afterwards(monkeypatch):
    path = photo("a.png", stripes(0, 0))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with open_image(path.read_bytes()), ThreadPoolExecutor() as pool:
        assert isinstance(pool.submit(Image.open, path).exception(), Image.DecompressionBombError)
    with pytest.raises(Image.DecompressionBombError):
        Image.open(path)


def test_our_limit_holds_where_the_host_has_none(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    with pytest.raises(UnreadableError, match="over the limit"), open_image(b"P5 30000 30000 255 "):
        pass
