"""Videos: their frames as pictures, and a video of overlays with the same timing."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from ltss_data.masks.pictures import PictureFile, Scaling, as_picture
from ltss_data.support.errors import InputError
from ltss_data.support.files import atomic
from ltss_data.support.progress import log

if TYPE_CHECKING:
    from av.container import OutputContainer

EXTENSIONS = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mts", ".ts", ".flv", ".3gp")
TICKS = 90_000  # in a second of the overlay video
USUAL_RATE = 25
WHOLE_SHARE = 0.95  # of the length that a file states


def is_video(path: Path) -> bool:
    return path.suffix.lower() in EXTENSIONS and path.is_file()


@dataclass(slots=True)
class Frame(PictureFile):
    """It passes for a JPEG file, which is made only if a format keeps its pictures."""

    pixels: np.ndarray
    seconds: float

    def read(self, mask_size: tuple[int, int] | None = None, scaling: Scaling = "own") -> np.ndarray:
        return as_picture(self.pixels, scaling)

    def data(self) -> bytes:
        Image.fromarray(self.pixels).save(file := io.BytesIO(), "JPEG", quality=95)
        return file.getvalue()


class Video:
    def __init__(self, path: Path) -> None:
        import av

        self.path = path
        with self._reading(), av.open(path.absolute()) as container:
            if not container.streams.video:
                raise InputError(f"{path} holds no video, only sound or text.")
            stream = container.streams.video[0]
            rate = stream.guessed_rate or Fraction(USUAL_RATE)
            self.rate = Fraction(rate.numerator, rate.denominator)
            self.seconds = (container.duration or 0) / av.time_base
            if stream.duration and stream.time_base:  # the sound may be longer
                self.seconds = float(stream.duration * stream.time_base)
            self.count = stream.frames or round(self.seconds * self.rate)  # or nearly

    def frames(self) -> Iterator[tuple[str, Frame]]:
        """With their numbers as names, and turned as a player shows them."""
        import av

        first, seconds = None, 0.0
        with self._reading(), av.open(self.path.absolute()) as container:
            container.streams.video[0].cctx.thread_type = "AUTO"
            for number, frame in enumerate(container.decode(video=0)):
                pixels = np.ascontiguousarray(np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90)))
                seconds = float(number / self.rate) if frame.time is None else frame.time
                first = seconds if first is None else first
                yield f"{number:06}", Frame(f"{self.path}/{number:06}.jpg", pixels, seconds)
        if first is not None and (length := seconds - first + 1 / self.rate) < WHOLE_SHARE * self.seconds:
            log.warning(
                f"{self.path} may be cut short: its frames end after {length:.1f} of its {self.seconds:.1f} seconds."
            )

    @contextmanager
    def _reading(self) -> Iterator[None]:
        import av

        try:
            yield
        except av.FFmpegError as error:
            raise InputError(f"{self.path} cannot be read as a video: {error.strerror}.") from error


class OverlayVideo:
    """H.264, which every player shows. All frames get the size of the first."""

    def __init__(self, container: "OutputContainer", rate: Fraction) -> None:
        self.container = container
        self.stream = container.add_stream("h264", rate, {"preset": "veryfast"})
        self.stream.cctx.time_base = Fraction(1, TICKS)
        self.start: float | None = None
        self.tick = -1

    def add(self, image: Image.Image, seconds: float) -> None:
        import av

        if self.start is None:
            self.start = seconds
            self.stream.cctx.width, self.stream.cctx.height = (side + side % 2 for side in image.size)
        frame = av.VideoFrame.from_image(image)
        self.tick = max(self.tick + 1, round((seconds - self.start) * TICKS))
        frame.pts, frame.time_base = self.tick, Fraction(1, TICKS)
        self.container.mux(self.stream.encode(frame))


@contextmanager
def overlay_video(path: Path, rate: Fraction) -> Iterator[OverlayVideo]:
    import av

    stop = None
    with atomic(path) as temporary, av.open(temporary.absolute(), "w", "mp4") as container:
        video = OverlayVideo(container, rate)
        try:
            yield video
        except (KeyboardInterrupt, InputError) as error:  # the frames so far stay, as their labels do
            if video.start is None:
                raise
            stop = error
        container.mux(video.stream.encode())
    if stop:
        raise stop
