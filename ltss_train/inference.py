"""From a picture to a label map."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from ltss_data.classes import ClassTable
from ltss_data.dataset import Split
from ltss_data.errors import InputError
from ltss_data.masks.mask import UnreadableError
from ltss_data.parallel import keep_freed_memory
from ltss_data.pictures import PictureFile, Scaling, as_picture
from ltss_data.progress import track
from ltss_data.run import Run
from ltss_data.scoring.confusion import Confusion
from ltss_data.sides import find_sides
from ltss_train.checkpoints import load_model, settings_of
from ltss_train.data.augment import resized_shape
from ltss_train.data.tiles import spans
from ltss_train.models.networks import PADDING_MULTIPLE
from ltss_train.processes import Processes, autocast, pick_device
from ltss_train.settings import Settings
from ltss_train.views import Canvas, Span, View, label_map


@dataclass(frozen=True)
class Inference:
    """The default is the model's recipe: the image at the training size, in fp32."""

    sliding: bool = False  # windows of the training crop, a third of each shared with the next
    flip: bool = False
    scales: tuple[float, ...] = (1.0,)
    precision: str = "fp32"

    def __post_init__(self) -> None:
        if not self.scales or not all(0.1 <= scale <= 8 for scale in self.scales):
            raise InputError("--scales takes factors from 0.1 to 8, as in 0.75,1,1.25.")


@dataclass
class Predictor:
    """predictor = Predictor.load("ltss-work/runs/ccp-fm"); labels = predictor("photo.jpg")"""

    model: nn.Module
    settings: Settings
    classes: ClassTable
    inference: Inference = Inference()
    shift: np.ndarray | None = None  # (C,) added to the class logits
    step: int = 0
    scaling: Scaling = "own"  # of pictures that are deeper than 8 bits

    def __post_init__(self) -> None:
        if self.inference.flip and not self.settings.flip and (unpaired := find_sides(self.classes).unpaired):
            raise InputError(
                f"--flip would take '{self.classes.names[unpaired[0]]}' for its mirror image, which no class is named "
                "for. Leave the flag out."
            )
        if self.device.type == "cpu":
            keep_freed_memory()

    @classmethod
    def load(
        cls,
        run: Run | str | Path,
        weights: str = "last",
        device: str = "auto",
        inference: Inference | None = None,
        calibrated: bool = False,
    ) -> "Predictor":
        run = Run.of(run)
        model, step = load_model(run, weights)
        model.to(pick_device(device), memory_format=torch.channels_last)  # type: ignore[call-overload]
        shift = np.array(run.calibration(step).shift) if calibrated else None
        return cls(
            model, settings_of(run), run.record.classes, inference or Inference(), shift, step, run.record.scaling
        )

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    def __call__(self, picture: Image.Image | np.ndarray | str | Path) -> np.ndarray:
        """(H, W) train ids for a file, a Pillow image or an (H, W) or (H, W, 3) RGB array."""
        if isinstance(picture, str | Path):
            try:
                picture = PictureFile(str(picture)).read(scaling=self.scaling)
            except UnreadableError as error:
                raise InputError(f"{picture}: {error}.") from error
        return self.label_maps(as_picture(picture, self.scaling), [self.shift])[0]

    def label_maps(self, picture: Image.Image, shifts: Sequence[np.ndarray | None]) -> list[np.ndarray]:
        """One for each shift of the class logits, from the same forward passes."""
        side = self.settings.tile_side
        if not side:
            return self._label_whole(picture, shifts)
        maps = [np.empty((picture.height, picture.width), self.classes.dtype) for _ in shifts]
        for down, across in product(_tiles(picture.height, side), _tiles(picture.width, side)):
            tile = picture.crop((across.start, down.start, across.stop, down.stop))
            for labels, part in zip(maps, self._label_whole(tile, shifts)):
                labels[down.kept, across.kept] = part[down.kept_within, across.kept_within]
        return maps

    @torch.inference_mode()
    def _label_whole(self, picture: Image.Image, shifts: Sequence[np.ndarray | None]) -> list[np.ndarray]:
        with _evaluating(self.model):
            canvases = [
                self._canvas(picture, *choice)
                for choice in product(self.inference.scales, (False, True)[: 1 + self.inference.flip])
            ]
        vectors = (
            torch.as_tensor(np.zeros(len(self.classes)) if shift is None else shift).float().to(self.device)
            for shift in shifts
        )
        return [
            label_map(canvases, (picture.height, picture.width), vector).cpu().numpy().astype(self.classes.dtype)
            for vector in vectors
        ]

    def _canvas(self, picture: Image.Image, scale: float, mirrored: bool) -> Canvas:
        size = resized_shape(
            (picture.height, picture.width),
            round(scale * self.settings.size),
            round(max(1, scale) * self.settings.max_size),
        )
        image = torch.from_numpy(np.array(picture.resize(size[::-1], Image.Resampling.BILINEAR))).to(self.device)
        image = (image.flip(1) if mirrored else image).permute(2, 0, 1)
        rows, columns = (self._windows(*sides) for sides in zip(size, self.settings.crop))
        views = [
            self._view(image[:, slice(*down), slice(*across)], (down, across))
            for down, across in product(rows, columns)
        ]
        return Canvas(
            size, views, torch.from_numpy(self.classes.flipped_ids()[:-1]).long().to(self.device) if mirrored else None
        )

    def _windows(self, length: int, window: int) -> list[Span]:
        if length <= window or not (self.inference.sliding or self.settings.tiled):
            return [(0, length)]
        if not self.inference.sliding:
            return spans(length, window)
        return [(start, start + window) for start in (*range(0, length - window, 2 * window // 3), length - window)]

    def _view(self, image: Tensor, window: tuple[Span, Span]) -> View:
        with autocast(self.device, self.inference.precision):
            logits, class_logits = self.model(image[None]).last()
        height, width = (side + -side % PADDING_MULTIPLE for side in image.shape[1:])
        return View(
            logits[0].float(), None if class_logits is None else class_logits[0].float(), (height, width), window
        )

    def confusions(self, split: Split, processes: Processes, shifts: Sequence[np.ndarray | None]) -> list[Confusion]:
        """Of the whole split at the masks' own size, in every process. No image is scored twice."""
        own, ids = [Confusion(len(self.classes)) for _ in shifts], processes.share(split.ids)
        with track("Scoring", len(ids)) as advance:
            for image_id in ids:
                picture, truth = split.sample(image_id)
                for confusion, labels in zip(own, self.label_maps(picture, shifts)):
                    confusion.update(labels, truth, image_id)
                advance()
        merged, *others = processes.gather(own)
        for confusions in others:
            for total, part in zip(merged, confusions):
                total.merge(part)
        return merged


class TileSpan(NamedTuple):
    start: int
    stop: int
    kept: slice  # the pixels that lie nearer to its middle than to a neighbour's

    @property
    def kept_within(self) -> slice:
        return slice(self.kept.start - self.start, self.kept.stop - self.start)


def _tiles(length: int, side: int) -> list[TileSpan]:
    """They overlap, as a model is least sure of what a tile's edge cuts."""
    windows = spans(length, side, side // 4)
    cuts = [0, *((before[1] + after[0]) // 2 for before, after in pairwise(windows)), length]
    return [TileSpan(*window, slice(*kept)) for window, kept in zip(windows, pairwise(cuts))]


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    """Gives each module its own mode back, as some may be frozen."""
    training = [module for module in model.modules() if module.training]
    model.eval()
    try:
        yield
    finally:
        for module in training:
            module.training = True
