"""PGM and PPM files, whose values Pillow stretches to the full range of 8 or 16 bits."""

import re

import numpy as np

from ltss_data.masks.mask import require_size
from ltss_data.masks.pillow import decoding
from ltss_data.masks.raster import Raster

_NUMBER = rb"(?:\s|#[^\r\n]*+)++([0-9]{1,10})"
HEADER = re.compile(rb"P([2356])" + 3 * _NUMBER + rb"\s")  # the form, width, height and largest value


def decode_netpbm(data: bytes) -> Raster:
    header = HEADER.match(data)
    assert header
    form, width, height, largest = map(int, header.groups())
    require_size(height, width)
    bands = 3 if form in (3, 6) else 1
    dtype = np.dtype(np.uint8 if largest < 256 else np.uint16)
    with decoding():
        if form in (2, 3):
            samples = np.array(re.sub(rb"#[^\r\n]*", b"", data[header.end() :]).split(), dtype)
        else:
            samples = np.frombuffer(data, dtype.newbyteorder(">"), height * width * bands, header.end())
        return Raster(samples.astype(dtype).reshape(height, width, bands))
