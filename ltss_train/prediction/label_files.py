"""Label images and overlays for a file or a folder."""

from pathlib import Path

from ltss_data.datasets.identity import picture_identity
from ltss_data.figures.overlays import overlay_with_legend, save_labels
from ltss_data.formats.core.layout import PICTURE_EXTENSIONS, Files, stem_of
from ltss_data.masks.mask import UnreadableError
from ltss_data.masks.pictures import PictureFile, as_image, require_rgb
from ltss_data.runs.leaks import SEEN_FILE, seen_images, trained_on
from ltss_data.support.errors import InputError, bullets, plural
from ltss_data.support.files import atomic, write_text
from ltss_data.support.outputs import dataset_around, require_new, require_outside
from ltss_data.support.progress import track
from ltss_data.support.tree import walk
from ltss_train.prediction.predictor import Predictor


def predict_files(predictor: Predictor, images: str | Path, out: str | Path, overlays: bool = True) -> int:
    """Writes OUT/NAME.png with train ids, and OUT/overlays/NAME.jpg. Returns how many."""
    images, out = Path(images), Path(out)
    if not images.exists():
        raise InputError(f"{images}: no such file or folder. Check the path.")
    run_folders = predictor.run.data_folders() if predictor.run else []
    require_outside(out, [dataset_around(images) or images, *run_folders])
    require_new(out)
    files, failed, identities = _pictures_in(images), [], []
    with track("Predicting", len(files)) as advance:
        for name, file in files.items():
            try:
                picture = require_rgb(file.read(scaling=predictor.scaling))
            except UnreadableError as error:
                failed.append(f"{file.path}: {error}")
                continue
            labels = predictor(picture)
            save_labels(out / f"{name}.png", labels, len(predictor.classes))
            if overlays:
                with atomic(out / "overlays" / f"{name}.jpg") as temporary:
                    overlay_with_legend(as_image(picture), labels, predictor.classes.names).save(temporary, quality=90)
            identities.append(picture_identity(name, file, picture if predictor.scaling == "own" else file.read()))
            advance()
    if predictor.run and (seen := seen_images(identities, trained_on(predictor.run.folder))):
        write_text(out / SEEN_FILE, "".join(f"{name}.png\n" for name in seen))
    if failed:
        raise InputError(f"{plural(len(failed), 'image')} cannot be read:{bullets(failed)}The others are in {out}.")
    return len(files)


def _pictures_in(images: Path) -> dict[str, PictureFile]:
    root, tree = (images, walk(images)) if images.is_dir() else (images.parent, {"": [images.name]})
    files = Files()
    for folder, names in tree.items():
        names = [name for name in names if name.lower().endswith(PICTURE_EXTENSIONS) or images.is_file()]
        files.add(f"{root}/{folder}", folder, names, list(map(stem_of, names)))
    if not files.paths:
        raise InputError(f"{images}: no images found.")
    return files.as_pictures({}, PictureFile)
