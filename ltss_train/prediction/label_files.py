"""Predictions for a file or a folder, in any of the formats that tools open."""

from collections import defaultdict
from pathlib import Path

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
from ltss_data.masks.read import read_bytes
from ltss_data.runs.leaks import SEEN_FILE, seen_images, trained_on
from ltss_data.support import sources
from ltss_data.support.errors import InputError, bullets, plural, some
from ltss_data.support.files import atomic, write_text
from ltss_data.support.outputs import dataset_around, require_new, require_outside
from ltss_data.support.progress import log, track
from ltss_data.support.tree import walk
from ltss_train.prediction.predictor import Predictor


class LabelFolder:
    def __init__(
        self, predictor: Predictor, folder: Path, format: str, confidence: bool, has_pictures: bool = False
    ) -> None:
        writer = writer_named(format)
        self.predictor, self.folder, self.confidence = predictor, folder, confidence
        self.writer = writer(folder, predictor.classes, has_pictures or writer.needs_pictures)

    def add(self, image_id: str, file: PictureFile) -> tuple[np.ndarray, np.ndarray]:
        """Gives the picture and its labels."""
        picture, name = self.predictor.read(file), image_id + file.path.removeprefix(stem_of(file.path))
        if self.confidence:
            labels, confidence = self.predictor.labels_and_confidence_of(picture)
        else:
            labels, confidence = self.predictor.labels_of(picture), None
        self.writer.add_for(file, name, labels, confidence)
        if confidence is not None:
            with atomic(self.folder / "confidence" / f"{image_id}.npz") as temporary:  # an image would pass for a mask
                np.savez_compressed(temporary, confidence=confidence.astype(np.float16))
        paths = file.paths if isinstance(file, ChannelFiles) else [file.path]
        for number, path in enumerate(paths if self.writer.has_pictures else ()):
            own = name if len(paths) == 1 else f"{image_id}_{number:04}{name.removeprefix(image_id)}"
            with atomic(self.folder / PICTURE_FOLDER / own) as temporary:
                temporary.write_bytes(read_bytes(path))
        return picture, labels

    def finish(self) -> None:
        self.writer.finish()


def predict_files(
    predictor: Predictor,
    images: str | Path,
    out: str | Path,
    overlays: bool = True,
    format: str = "masks",
    confidence: bool = False,
) -> int:
    """By default it writes OUT/NAME.png with train ids, and OUT/overlays/NAME.jpg. Returns how many."""
    images, out = Path(images), Path(out)
    files, failed, identities = pictures_in(images, files_each=predictor.settings.channel_files), [], []
    run_folders = predictor.run.data_folders() if predictor.run else []
    require_outside(out, [dataset_around(images) or images, *run_folders])
    require_new(out)
    folder = LabelFolder(predictor, out, format, confidence)
    try:
        with track("Predicting", len(files)) as advance:
            for name, file in files.items():
                try:
                    picture, labels = folder.add(name, file)
                except UnreadableError as error:
                    failed.append(f"{file.path}: {error}")
                    continue
                if overlays:
                    index = telling_slice(labels)
                    sheet = overlay_with_legend(as_image(picture[index]), labels[index], predictor.classes.names)
                    with atomic(out / "overlays" / f"{name}.jpg") as temporary:
                        sheet.save(temporary, quality=90)
                identities.append(picture_identity(name, file, picture if predictor.scaling == "own" else file.read()))
                advance()
    finally:
        if identities:  # so that what an interrupted command has written can be opened
            folder.finish()
    if predictor.run and (seen := seen_images(identities, trained_on(predictor.run.folder))):
        write_text(out / SEEN_FILE, "".join(f"{name}.png\n" for name in seen))
    if failed:
        raise InputError(f"{plural(len(failed), 'image')} cannot be read:{bullets(failed)}The others are in {out}.")
    return len(files)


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
        raise InputError(f"{images}: no images found.")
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
