"""Predictions for a file, a folder or a video, in any of the formats that tools open."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ltss_data.datasets.dataset import telling_slice
from ltss_data.datasets.identity import picture_identity
from ltss_data.figures.overlays import overlay_with_legend
from ltss_data.formats.core.layout import PICTURE_EXTENSIONS, Files, stem_of
from ltss_data.formats.core.writer import PICTURE_FOLDER
from ltss_data.formats.writers import writer_named
from ltss_data.masks import nifti
from ltss_data.masks.channels import ChannelFiles, channel_files
from ltss_data.masks.mask import UnreadableError
from ltss_data.masks.pictures import PictureFile, as_image
from ltss_data.masks.scaling import Bands
from ltss_data.prediction.labeller import Labeller
from ltss_data.prediction.video import EXTENSIONS, Frame, Video, is_video, overlay_video
from ltss_data.runs.leaks import SEEN_FILE, seen_images, trained_on
from ltss_data.support import sources
from ltss_data.support.errors import InputError, bullets, plural, some
from ltss_data.support.files import atomic, write_text
from ltss_data.support.outputs import dataset_around, require_new, require_outside
from ltss_data.support.parallel import read_ahead, write_behind
from ltss_data.support.progress import log, track
from ltss_data.support.tree import walk


class Labelled(NamedTuple):
    name: str
    file: PictureFile
    picture: np.ndarray
    labels: np.ndarray
    confidence: np.ndarray | None


class LabelFolder:
    def __init__(
        self, predictor: Labeller, folder: Path, format: str, confidence: bool, has_pictures: bool = False
    ) -> None:
        writer = writer_named(format)
        self.predictor, self.folder, self.confidence = predictor, folder, confidence
        self.writer = writer(folder, predictor.classes, has_pictures or writer.needs_pictures)
        self.failures: list[str] = []  # of files that cannot be read
        self.count = 0

    def fill(self, files: Iterable[tuple[str, PictureFile]], also: Callable[[Labelled], object]) -> None:
        """Threads decode the next pictures and write the last while the model runs. `also` sees each one."""

        def write(labelled: Labelled) -> None:
            self._write(*labelled)
            self.count += 1
            also(labelled)

        try:
            write_behind(write, self._labelled(files))
        finally:
            if self.count:  # so that what an interrupted command has written can be opened
                self.writer.finish()

    def _labelled(self, files: Iterable[tuple[str, PictureFile]]) -> Iterator[Labelled]:
        photos = ((photo, photo[-1]) for photo in read_ahead(self._read, files) if photo)
        return (Labelled(*photo, *prediction) for photo, prediction in self.predictor.stream(photos, self.confidence))

    def _read(self, named: tuple[str, PictureFile]) -> tuple[str, PictureFile, np.ndarray] | None:
        name, file = named
        try:
            return name, file, self.predictor.read(file)
        except UnreadableError as error:
            self.failures.append(f"{file.path}: {error}")
            return None

    def _write(
        self, image_id: str, file: PictureFile, picture: np.ndarray, labels: np.ndarray, confidence: np.ndarray | None
    ) -> None:
        name = image_id + file.path.removeprefix(stem_of(file.path))
        self.writer.add_for(file, name, labels, confidence)
        if confidence is not None:
            with atomic(self.folder / "confidence" / f"{image_id}.npz") as temporary:  # an image would pass for a mask
                np.savez_compressed(temporary, confidence=confidence.astype(np.float16))
        parts = list(map(PictureFile, file.paths)) if isinstance(file, ChannelFiles) else [file]
        for number, part in enumerate(parts if self.writer.has_pictures else ()):
            own = name if len(parts) == 1 else f"{image_id}_{number:04}{name.removeprefix(image_id)}"
            with atomic(self.folder / PICTURE_FOLDER / own) as temporary:
                temporary.write_bytes(part.data())

    def require_all_read(self) -> None:
        if self.failures:
            others = f"The others are in {self.folder}." if self.count else ""
            raise InputError(
                f"{plural(len(self.failures), 'image')} cannot be read:{bullets(sorted(self.failures))}{others}"
            )


def predict_files(
    predictor: Labeller,
    images: str | Path,
    out: str | Path,
    overlays: bool = True,
    format: str = "masks",
    confidence: bool = False,
) -> int:
    """By default it writes OUT/NAME.png with train ids, and OUT/overlays/NAME.jpg. Returns how many.

    A video's frames are named by their numbers, and their overlays make OUT/overlay.mp4.
    """
    images, out = Path(images), Path(out)
    run_folders = predictor.run.data_folders() if predictor.run else []
    require_outside(out, [dataset_around(images) or images, *run_folders])
    require_new(out)
    folder = LabelFolder(predictor, out, format, confidence)
    (_predict_video if is_video(images) else _predict_pictures)(folder, images, overlays)
    folder.require_all_read()
    return folder.count


def _predict_pictures(folder: LabelFolder, images: Path, overlays: bool) -> None:
    predictor, out, identities = folder.predictor, folder.folder, []
    files = pictures_in(images, files_each=predictor.channel_files)

    def note(labelled: Labelled) -> None:
        name, file, picture, labels, _ = labelled
        if overlays:
            index = telling_slice(labels)
            sheet = overlay_with_legend(as_image(picture[index]), labels[index], predictor.classes.names)
            with atomic(out / "overlays" / f"{name}.jpg") as temporary:
                sheet.save(temporary, quality=90)
        identities.append(picture_identity(name, file, picture if predictor.scaling == "own" else file.read()))
        advance()

    try:
        with track("Predicting", len(files)) as advance:
            folder.fill(files.items(), note)
    finally:
        if predictor.run and (seen := seen_images(identities, trained_on(predictor.run.folder))):
            write_text(out / SEEN_FILE, "".join(f"{name}.png\n" for name in seen))


def _predict_video(folder: LabelFolder, path: Path, overlays: bool) -> None:
    video, names, scaling = Video(path), folder.predictor.classes.names, folder.predictor.scaling
    if (bands := scaling.total if isinstance(scaling, Bands) else folder.predictor.channels) != 3:
        raise InputError(f"{path} has 3 bands, and the training pictures have {bands}.")

    def note(labelled: Labelled) -> None:
        if film:
            assert isinstance(labelled.file, Frame)
            film.add(
                overlay_with_legend(as_image(labelled.picture), labelled.labels, names, True), labelled.file.seconds
            )
        advance()

    filming = overlay_video(folder.folder / "overlay.mp4", video.rate) if overlays else nullcontext()
    with filming as film, track("Predicting", video.count) as advance:
        folder.fill(video.frames(), note)
        if not folder.count:
            raise InputError(f"{path} has no frames.")


def pictures_in(images: Path, skip_namesakes: bool = False, files_each: int = 0) -> dict[str, PictureFile]:
    """`files_each` is a run's `channel_files`."""
    if not images.exists():
        raise InputError(f"{images}: no such file or folder. Check the path.")
    is_folder = sources.is_folder(images)
    root, tree = (images, walk(images)) if is_folder else (images.parent, {"": [images.name]})
    files = Files()
    for folder, names in tree.items():
        names = [
            name for name in names if name.lower().endswith(PICTURE_EXTENSIONS + nifti.EXTENSIONS) or not is_folder
        ]
        first_of = {stem_of(name): name for name in reversed(names)}
        if skip_namesakes and (others := [name for name in names if first_of[stem_of(name)] != name]):
            log.warning(f"Left out of {root}/{folder}, as labels are named without the extension: {some(others)}.")
            names = list(first_of.values())
        files.add(f"{root}/{folder}", folder, names, list(map(stem_of, names)))
    if not files.paths:
        videos = [name for name in tree.get("", []) if name.lower().endswith(EXTENSIONS)]
        advice = f" `ltss predict` takes one video at a time, such as {root / videos[0]}." if videos else ""
        raise InputError(f"{images}: no images found.{advice}")
    pictures = files.as_pictures({}, lambda path: channel_files([path]))
    return _with_channels_joined(pictures, files_each) if files_each else pictures


def _with_channels_joined(pictures: dict[str, PictureFile], count: int) -> dict[str, PictureFile]:
    cases = defaultdict(list)
    for name in sorted(pictures):
        cases[name.rpartition("_")[0]].append(name)
    for case, names in cases.items():
        if names != [f"{case}_{number:04}" for number in range(count)]:
            if count == 1:  # whole pictures under other names
                return pictures
            raise InputError(f"{pictures[names[0]].path}: the run takes each case as CASE_0000 to CASE_{count - 1:04}.")
    return {case: channel_files([pictures[name].path for name in names]) for case, names in cases.items()}
