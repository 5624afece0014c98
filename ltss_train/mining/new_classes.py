"""Looking for a class that a run has only the name of."""

from dataclasses import replace

import msgspec

from ltss_data.datasets.dataset import Dataset
from ltss_data.labels.classes import name_key
from ltss_data.support.errors import some
from ltss_data.support.progress import log
from ltss_train.names.prior import NAME_MODEL, WithNames
from ltss_train.names.trust import fit_prior
from ltss_train.prediction.predictor import Predictor


def with_new_classes(predictor: Predictor, names: list[str], data: Dataset) -> Predictor:
    """It trusts these names, as the user chose them. Those that it lacks follow its own classes."""
    assert predictor.run
    run, keys = predictor.run, list(map(name_key, predictor.classes.names))
    new = [name for name in names if name_key(name) not in keys]
    if new:
        log.info(f"The run has no class {some(new)}, so it goes by the name alone.")
    classes = msgspec.structs.replace(predictor.classes, names=predictor.classes.names + new)
    split = run.reading(data.split(run.record.data.split))
    split = replace(split, classes=classes, counts=replace(split.counts, names=classes.names))
    settings = replace(predictor.settings, name_model=predictor.settings.name_model or NAME_MODEL)
    prior = fit_prior(split, settings, predictor.device)
    asked = set(map(name_key, names))
    prior.trust[[name_key(name) in asked for name in classes.names]] = 1
    network = predictor.model.network if isinstance(predictor.model, WithNames) else predictor.model
    return replace(predictor, model=WithNames(network, prior), classes=classes)
