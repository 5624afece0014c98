"""What `ltss mine` needs besides its network, on synthetic photos of 32×32: large_pool.py RUN COUNT

Random numbers stand in for what the network sees.
"""

import resource
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from common import timed
from ltss_train import Predictor, mine

if __name__ == "__main__":
    run, count, rng = sys.argv[1], int(sys.argv[2]), np.random.default_rng(0)
    Predictor.presence = lambda self, pictures: list(rng.random((len(pictures), len(self.classes))) ** 8)
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(count):
            folder = Path(scratch, "pool", str(number // 1000))
            folder.mkdir(parents=True, exist_ok=True)
            colours = Image.fromarray(rng.integers(256, size=(4, 4, 3), dtype=np.uint8))
            colours.resize((32, 32)).save(folder / f"{number}.jpg")
        seconds, _ = timed(lambda: mine(run, Path(scratch, "pool"), out=Path(scratch, "mined")))
    print(f"{count:,} photos: {seconds:.0f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024:,} MiB")
