"""What a run must know of its pictures before it starts: that they can be read, how, and which may be scored."""

from dataclasses import replace
from pathlib import Path

from ltss_data.datasets.dataset import Dataset, Split
from ltss_data.datasets.identity import Identity, identify, require_readable
from ltss_data.datasets.mask_dataset import MaskDataset
from ltss_data.masks.pictures import Scaling
from ltss_data.masks.ranges import band_ranges, value_range, with_other_bands
from ltss_data.masks.scaling import Bands
from ltss_data.runs.leaks import changed_images, describe_seen, seen_images
from ltss_data.runs.run import Run
from ltss_data.support.errors import InputError, bullets, plural
from ltss_data.support.progress import log
from ltss_train.data.tiles import TileSplit
from ltss_train.methods import method_named
from ltss_train.methods.base import Stages
from ltss_train.methods.combining import build_stages
from ltss_train.setup.warm_start import is_run
from ltss_train.teaching.pseudo_labels import read_pseudo_labels


def training_pictures(dataset: Dataset, images: Split) -> list[Identity]:
    images.require_pictures()
    identities = identify(dataset, images)
    require_readable(identities, images)
    return identities


def require_bands(split: Split, channels: int) -> None:
    if causes := with_other_bands([split.pictures[image_id] for image_id in split.ids], split.scaling, channels):
        listed = bullets((f"{path}: {cause}" for path, cause in causes.items()), 5)
        raise InputError(
            f"{split.origin}: the bands of {plural(len(causes), 'picture')} differ from those of the first training "
            f"picture:{listed}Give all pictures the same bands."
        )


def require_unchanged(run: Run, images: Split, identities: list[Identity], seen: list[Identity]) -> None:
    cause = f"{images.origin} has changed since {run.folder} began"
    fix = f"Put the old files back, or start a new run from this one with --init {run.folder}."
    if images.counts.fingerprint() != run.counts.fingerprint():
        raise InputError(f"{cause}, so it cannot be resumed. {fix}")
    if changed := changed_images(identities, seen):
        raise InputError(
            f"{cause}, so it cannot be resumed. These have another picture or mask:{bullets(changed, 5)}{fix}"
        )


def scaling_for(stages: Stages) -> Scaling:
    """From the training pictures, unless the first weights have learnt one that suits them, or stay frozen."""
    images, init = stages.images, stages.settings.init
    inherited = Run.open(init).record.scaling if init and is_run(init) else "own"
    if any(method_named(name).second_stage for name in stages.settings.methods):
        return inherited
    pictures = [images.pictures[image_id] for image_id in images.ids]
    if images.has_volumes:
        return band_ranges(pictures, stages.settings.bands)
    if stages.settings.bands or stages.settings.input_channels != 3:
        suits = isinstance(inherited, Bands) and not inherited.volume_rules
        return inherited if suits else band_ranges(pictures, stages.settings.bands)
    found = value_range(pictures)
    if found is None:
        return "own"
    if isinstance(inherited, tuple) and _overlap(found, inherited) > 0.5:
        return inherited
    log.info(f"The pictures are deeper than 8 bits: their values from {found[0]:g} to {found[1]:g} become 0 to 255.")
    return found


def _overlap(first: tuple[float, float], second: tuple[float, float]) -> float:
    """As a share of what the two ranges cover together."""
    lows, highs = zip(first, second)
    return (min(highs) - max(lows)) / max(1e-30, max(highs) - min(lows))


def stages_on(stages: Stages, dataset: Dataset, images: Split, identities: list[Identity]) -> Stages:
    """The same stages on `images`, which say how their pictures are read."""
    if not isinstance(stages.split, TileSplit):
        return build_stages(images, stages.settings)
    return build_stages(stages.split.stored_in(_tile_cache(dataset), images, identities), stages.settings)


def with_extras(stages: Stages, run: Run, dataset: Dataset) -> Stages:
    """With all that the run draws samples from."""
    if stages.settings.unlabelled:
        return stages.joined(read_pseudo_labels(run, stages, _tile_cache(dataset)))
    return stages


def _tile_cache(dataset: Dataset) -> Path:
    assert isinstance(dataset.base, MaskDataset)
    return dataset.base.workspace.cache / "tiles"


def validation_split(dataset: Dataset, split: str, stages: Stages, seen: list[Identity]) -> Split | None:
    """Without the images that are trained on. It says now what would stop `ltss eval` later."""
    if "val" not in dataset.split_names or split == "val":
        log.warning("There is no val split to score this run on. Run `ltss split` first, and train on that split.")
        return None
    try:
        val = replace(dataset.split("val"), classes=stages.images.classes, scaling=stages.images.scaling)
        val.require_pictures()
        require_bands(val, stages.settings.input_channels)
    except InputError:
        if stages.settings.eval_every:
            raise
        return None
    if copies := seen_images(identify(dataset, val), seen):
        log.warning(
            describe_seen(copies, val, "this run is")
            + "Validation leaves them out, and `ltss eval` will ask what to do with them."
        )
        val = val.select([image_id for image_id in val.ids if image_id not in copies])
    return val if stages.settings.eval_every and val.ids else None
