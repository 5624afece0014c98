"""From pictures to label maps or probabilities."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from typing import NamedTuple, overload

import numpy as np
import torch
from torch import Tensor, nn

from ltss_data.datasets.dataset import Split
from ltss_data.labels.classes import ClassTable
from ltss_data.labels.sides import find_sides
from ltss_data.masks.pictures import Scaling, require_channels, resized
from ltss_data.prediction.label_files import predict_files as predict_files
from ltss_data.prediction.labeller import Labeller, PictureLike, Prediction
from ltss_data.runs.run import Run
from ltss_data.scoring.confusion import Confusion
from ltss_data.support.errors import InputError
from ltss_data.support.parallel import read_ahead
from ltss_data.support.progress import log, track
from ltss_train.data.augment import input_shape
from ltss_train.data.tiles import spans
from ltss_train.interop.hub import fetched
from ltss_train.models.networks import padded
from ltss_train.models.scores import ClassScores
from ltss_train.models.spec import ModelSpec
from ltss_train.models.weights import load_model, settings_of
from ltss_train.names.prior import with_names
from ltss_train.precision import autocast
from ltss_train.prediction.second_look import SecondLook
from ltss_train.prediction.views import Canvas, Size, Span, Tile, View, confidence_map, label_map, probability_map
from ltss_train.processes import Processes, pick_device, upload

Reading = Callable[[list[Canvas], Size], np.ndarray]  # what to make of a picture's forward passes

BATCHED_PIXELS = 2**24
PRESENCE_GRID, PRESENCE_CELLS = 48, 12  # a class is as present as its mean over so many of the cells
FAR_LARGER = 4  # times the largest training image's side


@dataclass(frozen=True)
class Inference:
    """The default is the model's recipe: the image at the training size."""

    sliding: bool = False  # windows of the training crop, a third of each shared with the next
    flip: bool = False
    scales: tuple[float, ...] = (1.0,)
    precision: str = "auto"  # bf16 or fp16 where the hardware computes it fast
    tile_side: int | None = None  # in place of the run's; 0 is whole pictures
    second_look: bool = False  # at small things, zoomed in

    def __post_init__(self) -> None:
        if not self.scales or not all(0.1 <= scale <= 8 for scale in self.scales):
            raise InputError("--scales takes factors from 0.1 to 8, as in 0.75,1,1.25.")
        if self.tile_side and self.tile_side < 32:
            raise InputError("--tile-side takes 32 pixels or more, or 0 for whole pictures.")


@dataclass
class Predictor(Labeller):
    """predictor = Predictor.load("ltss-work/runs/ccp-fm"); labels = predictor("photo.jpg")"""

    model: nn.Module
    settings: ModelSpec
    classes: ClassTable
    inference: Inference = Inference()
    shift: np.ndarray | None = None  # (C,) added to the class logits
    step: int = 0
    scaling: Scaling = "own"  # of pictures that are deeper than 8 bits
    run: Run | None = None
    batch_size: int = 8  # of pictures or tiles in a forward pass

    def __post_init__(self) -> None:
        if self.inference.flip and not self.settings.flip and (unpaired := find_sides(self.classes).unpaired):
            raise InputError(
                f"--flip would take '{self.classes.names[unpaired[0]]}' for its mirror image, which no class is named "
                "for. Leave the flag out."
            )

    @classmethod
    def load(
        cls,
        run: Run | str | Path,
        weights: str = "last",
        device: str = "auto",
        inference: Inference | None = None,
        calibrated: bool = False,
    ) -> "Predictor":
        run = fetched(run)
        model, step = load_model(run, weights)
        model.to(pick_device(device), memory_format=torch.channels_last)  # type: ignore[call-overload]
        shift = np.array(run.calibration(step).shift) if calibrated else None
        if inference and inference.second_look:
            if not settings_of(run).per_pixel:
                raise InputError("--second-look is for models that classify pixels. With queries, try --scales 1,1.5.")
            model = SecondLook(model)
        model, record = with_names(model, run), run.record
        return cls(model, settings_of(run), record.classes, inference or Inference(), shift, step, record.scaling, run)

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    @overload
    def __call__(self, pictures: PictureLike) -> np.ndarray: ...
    @overload
    def __call__(self, pictures: list[PictureLike]) -> list[np.ndarray]: ...
    def __call__(self, pictures: PictureLike | list[PictureLike]) -> np.ndarray | list[np.ndarray]:
        """(H, W) train ids for a file, a Pillow image or an (H, W) or (H, W, 3) RGB array.

        A list of them gives a list, and a (B, H, W, 3) array gives (B, H, W).
        """
        return self._each(pictures, partial(self._labels, shift=self.shift))

    @overload
    def probabilities(self, pictures: PictureLike) -> np.ndarray: ...
    @overload
    def probabilities(self, pictures: list[PictureLike]) -> list[np.ndarray]: ...
    def probabilities(self, pictures: PictureLike | list[PictureLike]) -> np.ndarray | list[np.ndarray]:
        """(H, W, C) float32 that add up to 1 at each pixel, for what a call takes."""
        shift = self._vector(self.shift)
        return self._each(pictures, lambda canvases, size: probability_map(canvases, size, shift).cpu().numpy())

    @property
    def channels(self) -> int:
        return self.settings.input_channels

    @property
    def pictures_at_once(self) -> int:
        """A CPU gains nothing from a batch, and a scene's tiles make their own."""
        return (
            1 if self.device.type == "cpu" or self.inference.tile_side or self.settings.tile_side else self.batch_size
        )

    def predictions(self, pictures: list[np.ndarray], confidence: bool = False) -> list[Prediction]:
        readings: list[Reading] = [partial(self._labels, shift=self.shift), self._confidence]
        return [Prediction(*maps) for maps in self._predict(pictures, readings[: 1 + confidence])]

    def presence(self, pictures: list[np.ndarray]) -> list[np.ndarray]:
        """(C,) for each: how sure it is that each class is somewhere in the picture, or in its best tile or slice."""
        if any(picture.ndim == 4 for picture in pictures):
            volumes = (list(picture.reshape(-1, *picture.shape[-3:])) for picture in pictures)
            return [np.max([self.presence([each])[0] for each in slices], axis=0) for slices in volumes]
        shift, side = self._vector(self.shift), self.inference.tile_side or self.settings.tile_side

        def reading(canvases: list[Canvas], size: Size) -> np.ndarray:
            cells = probability_map(canvases, (PRESENCE_GRID, PRESENCE_GRID), shift).flatten(0, 1)
            return cells.topk(PRESENCE_CELLS, dim=0).values.mean(0).cpu().numpy()

        def of_tiles(picture: np.ndarray) -> np.ndarray:
            found = (self._predict_whole(tiles, [reading]) for _, tiles in self._tiles(picture, side))
            return np.max([presence for batch in found for (presence,) in batch], axis=0)

        return list(map(of_tiles, pictures)) if side else [own for (own,) in self._predict_whole(pictures, [reading])]

    def module(self) -> ClassScores:
        """The network with its calibration as one plain module, for images that are at the training size."""
        return ClassScores(self.model, self._vector(self.shift)).eval()

    def label_maps(self, picture: np.ndarray, shifts: Sequence[np.ndarray | None]) -> list[np.ndarray]:
        """One for each shift of the class logits, from the same forward passes."""
        (maps,) = self._predict([picture], [partial(self._labels, shift=shift) for shift in shifts])
        return maps

    def confusions(self, split: Split, processes: Processes, shifts: Sequence[np.ndarray | None]) -> list[Confusion]:
        """Of the whole split at the masks' own size, in every process. No image is scored twice."""
        partial_counts, ids = [Confusion(len(self.classes)) for _ in shifts], processes.share(split.ids)
        readings: list[Reading] = [partial(self._labels, shift=shift) for shift in shifts]
        batches = [[image_id] for image_id in ids] if self.device.type == "cpu" else self._alike(split, ids)
        with track("Scoring", len(ids)) as advance:
            for batch, samples in zip(batches, read_ahead(lambda batch: list(map(split.sample, batch)), batches)):
                pictures, truths = zip(*samples)
                for image_id, truth, maps in zip(batch, truths, self._predict(list(pictures), readings)):
                    for confusion, labels in zip(partial_counts, maps):
                        flat = -1, truth.shape[-1]  # a volume is one image
                        confusion.update(labels.reshape(flat), truth.reshape(flat), image_id)
                advance(len(batch))
        merged, *others = processes.gather(partial_counts)
        for confusions in others:
            for total, part in zip(merged, confusions):
                total.merge(part)
        return merged

    def _alike(self, split: Split, ids: list[str]) -> list[Sequence[str]]:
        """Batches of pictures of like shape, as only equal ones share a forward pass. Huge ones go one by one."""
        sizes = split.counts.sizes
        if sizes is None or sizes.prod(1).max() > BATCHED_PIXELS or split.has_volumes:
            return [[image_id] for image_id in ids]
        aspects = dict(zip(split.counts.ids, sizes[:, 0] / sizes[:, 1]))
        return list(self._batches(sorted(ids, key=aspects.__getitem__)))

    def _each(self, pictures: PictureLike | list[PictureLike], reading: Reading) -> np.ndarray | list[np.ndarray]:
        if isinstance(pictures, np.ndarray) and pictures.ndim == 4:
            return np.stack(self._each(list(pictures), reading))  # type: ignore[arg-type]
        if not isinstance(pictures, list | tuple):
            return self._each([pictures], reading)[0]
        batches = (list(map(self.picture_of, batch)) for batch in self._batches(pictures))
        return [result for batch in batches for (result,) in self._predict(batch, [reading])]

    def _labels(self, canvases: list[Canvas], size: Size, shift: np.ndarray | None) -> np.ndarray:
        return label_map(canvases, size, self._vector(shift)).cpu().numpy().astype(self.classes.dtype)

    def _confidence(self, canvases: list[Canvas], size: Size) -> np.ndarray:
        return confidence_map(canvases, size, self._vector(self.shift)).cpu().numpy()

    def _vector(self, shift: np.ndarray | None) -> Tensor:
        return upload(np.array(np.zeros(len(self.classes)) if shift is None else shift, np.float32), self.device)

    def _batches(self, items: Sequence) -> Iterator[Sequence]:
        return (items[start : start + self.batch_size] for start in range(0, len(items), self.batch_size))

    def _predict(self, pictures: list[np.ndarray], readings: list[Reading]) -> list[list[np.ndarray]]:
        """For each picture, the result of each reading."""
        if any(picture.ndim == 4 for picture in pictures):
            return [self._predict_volume(picture, readings) for picture in pictures]
        side = self.inference.tile_side
        if side is None:
            side = self.settings.tile_side
            if not side:
                self._warn_of_scenes(pictures)
        if side:
            return [self._predict_in_tiles(picture, side, readings) for picture in pictures]
        return self._predict_whole(pictures, readings)

    def _predict_volume(self, picture: np.ndarray, readings: list[Reading]) -> list[np.ndarray]:
        if picture.ndim == 3:
            return self._predict([picture], readings)[0]
        slices = [results for batch in self._batches(list(picture)) for results in self._predict(list(batch), readings)]
        return list(map(np.stack, zip(*slices)))

    def _warn_of_scenes(self, pictures: list[np.ndarray]) -> None:
        """Only the user knows whether such a picture shows more ground, or the same in finer detail."""
        sizes = self.run.counts.sizes if self.run else None
        largest = 0 if sizes is None else int(sizes.max())
        if largest and any(min(picture.shape[:2]) >= FAR_LARGER * largest for picture in pictures):
            log.warning(
                f"A picture is over {FAR_LARGER} times as large as any training image, and is shrunk like them. "
                f"If those were cut from such scenes, pass --tile-side {largest}."
            )

    def _predict_in_tiles(self, picture: np.ndarray, side: int, readings: list[Reading]) -> list[np.ndarray]:
        height, width = picture.shape[:2]
        wholes: list[np.ndarray] = []
        for batch, tiles in self._tiles(picture, side):
            for (down, across), parts in zip(batch, self._predict_whole(tiles, readings)):
                wholes = wholes or [np.empty((height, width, *part.shape[2:]), part.dtype) for part in parts]
                for whole, part in zip(wholes, parts):
                    whole[down.kept, across.kept] = part[down.kept_within, across.kept_within]
        return wholes

    def _tiles(self, picture: np.ndarray, side: int) -> Iterator[tuple[Sequence, list[np.ndarray]]]:
        """In batches: their spans, and their pixels."""
        for batch in self._batches(list(product(*(_tile_spans(length, side) for length in picture.shape[:2])))):
            yield batch, [picture[down.start : down.stop, across.start : across.stop] for down, across in batch]

    @torch.inference_mode()
    def _predict_whole(self, pictures: list[np.ndarray], readings: list[Reading]) -> list[list[np.ndarray]]:
        canvases: list[list[Canvas]] = [[] for _ in pictures]
        with evaluating(self.model):
            for scale, mirrored in product(self.inference.scales, [False, True] if self.inference.flip else [False]):
                images = [self._resized(picture, scale) for picture in pictures]
                for shape in dict.fromkeys(image.shape for image in images):
                    rows = [row for row, image in enumerate(images) if image.shape == shape]
                    for row, canvas in zip(rows, self._canvases(np.stack([images[row] for row in rows]), mirrored)):
                        canvases[row].append(canvas)
        sizes = [(picture.shape[0], picture.shape[1]) for picture in pictures]
        return [[read(passes, size) for read in readings] for passes, size in zip(canvases, sizes)]

    def _resized(self, picture: np.ndarray, scale: float) -> np.ndarray:
        short_side, long_side = round(scale * self.settings.size), round(max(1, scale) * self.settings.max_size)
        shape = input_shape(picture.shape[:2], self.settings, short_side, long_side)
        return resized(require_channels(picture, self.settings.input_channels), shape)

    def _canvases(self, pixels: np.ndarray, mirrored: bool) -> list[Canvas]:
        """Of (B, H, W, 3) images."""
        images, size = upload(pixels, self.device), (pixels.shape[1], pixels.shape[2])
        images = (images.flip(2) if mirrored else images).permute(0, 3, 1, 2)
        rows, columns = map(self._windows, size, self.settings.crop)
        by_window = [self._views(images, window) for window in product(rows, columns)]
        partners = upload(self.classes.flipped_ids()[:-1], self.device).long() if mirrored else None
        return [Canvas(size, list(views), partners) for views in zip(*by_window)]

    def _windows(self, length: int, window: int) -> list[Span]:
        if length <= window or not (self.inference.sliding or self.settings.tiled):
            return [(0, length)]
        if not self.inference.sliding:
            return spans(length, window)
        return [(start, start + window) for start in (*range(0, length - window, 2 * window // 3), length - window)]

    def _views(self, images: Tensor, window: Tile) -> list[View]:
        images = images[:, :, slice(*window[0]), slice(*window[1])]
        with autocast(self.device, self.inference.precision):
            logits, class_logits = self.model(images).last()
        height, width = map(padded, images.shape[2:])
        by_image = [None] * len(logits) if class_logits is None else class_logits.float()
        return [View(maps, classes, (height, width), window) for maps, classes in zip(logits.float(), by_image)]


class TileSpan(NamedTuple):
    start: int
    stop: int
    kept: slice  # the pixels that lie nearer to its middle than to a neighbour's

    @property
    def kept_within(self) -> slice:
        return slice(self.kept.start - self.start, self.kept.stop - self.start)


def _tile_spans(length: int, side: int) -> list[TileSpan]:
    """They overlap, as a model is least sure of what a tile's edge cuts."""
    windows = spans(length, side, side // 4)
    cuts = [0, *((before[1] + after[0]) // 2 for before, after in pairwise(windows)), length]
    return [TileSpan(*window, slice(*kept)) for window, kept in zip(windows, pairwise(cuts))]


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Gives each module its own mode back, as some may be frozen."""
    training = [module for module in model.modules() if module.training]
    model.eval()
    try:
        yield
    finally:
        for module in training:
            module.training = True
