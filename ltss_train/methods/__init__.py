"""The long-tail methods."""

from itertools import combinations

import msgspec
from msgspec.structs import replace

from ltss_data.config_files import convert
from ltss_data.dataset import Split
from ltss_data.errors import InputError, unknown
from ltss_train.methods.balanced_softmax import BalancedSoftmax
from ltss_train.methods.base import Method, Stages
from ltss_train.methods.cas import ClassAwareSampling
from ltss_train.methods.class_balanced import ClassBalanced
from ltss_train.methods.copy_paste import CopyPaste
from ltss_train.methods.decoupled import ClassifierRetraining, LearnableScaling, TauNormalisation
from ltss_train.methods.eql import Equalisation
from ltss_train.methods.fm import FrequencyBasedMatcher
from ltss_train.methods.focal import Focal
from ltss_train.methods.ldam import Ldam
from ltss_train.methods.rfs import RepeatFactorSampling
from ltss_train.methods.seesaw import Seesaw
from ltss_train.methods.tail import Tail
from ltss_train.methods.x_paste import XPaste
from ltss_train.models import PIXEL_MODELS, QUERY_MODELS
from ltss_train.settings import Settings

# They apply in this order.
METHODS: dict[str, type[Method]] = {
    "fm": FrequencyBasedMatcher,
    "rfs": RepeatFactorSampling,
    "cas": ClassAwareSampling,
    "copy-paste": CopyPaste,
    "x-paste": XPaste,
    "seesaw": Seesaw,
    "focal": Focal,
    "eql": Equalisation,
    "balanced-softmax": BalancedSoftmax,
    "ldam": Ldam,
    "tail": Tail,
    "class-balanced": ClassBalanced,
    "crt": ClassifierRetraining,
    "lws": LearnableScaling,
    "tau-norm": TauNormalisation,
}


def parse_method_names(text: object) -> list[str]:
    """From "fm,rfs" or a list, in the table's order."""
    parts = text if isinstance(text, list | tuple) else str(text).replace("+", ",").split(",")
    names = {str(part).strip().lower().replace("_", "-") for part in parts} - {"", "baseline"}
    for name in names - METHODS.keys():
        raise unknown("method", name, ["baseline", *METHODS])
    ordered = [name for name in METHODS if name in names]
    if "tau-norm" in names and len(names) > 1:
        raise InputError(
            "tau-norm trains nothing, so no other method could act. Use it alone, on a run that had the others."
        )
    for first, second in combinations(ordered, 2):
        if shared := [stage for stage in METHODS[first].changes if stage in METHODS[second].changes]:
            raise InputError(f"{first} and {second} cannot be combined: each replaces the {shared[0]}. Choose one.")
    return ordered


def require_fit(model: str, methods: list[str]) -> None:
    for name in methods:
        if model in PIXEL_MODELS and METHODS[name].changes == ("matcher",):
            raise InputError(
                f"{name} changes how queries are matched to targets, and {model} classifies pixels: it has no queries "
                f"to match. Choose a sampler, a paste or a class loss, or a model among {', '.join(QUERY_MODELS)}."
            )
        if model in ("segmenter", "rankseg") and METHODS[name].second_stage:
            raise InputError(
                f"{name} rebalances a linear classifier, and {model} has none: its class tokens pass through the "
                "decoder. Use `ltss calibrate`."
            )


def build_stages(split: Split, settings: Settings) -> Stages:
    """Its settings hold every method's resolved values."""
    methods = {
        name: convert(options, METHODS[name], f"Method {name}").resolved(split.counts)
        for name, options in settings.methods.items()
    }
    head = next((method.head for method in methods.values() if method.head), settings.head)
    if settings.model in PIXEL_MODELS and head == "objectness":  # every pixel has an object
        head = "linear"
    resolved = {name: msgspec.to_builtins(method) for name, method in methods.items()}
    stages = Stages.baseline(split, replace(settings, methods=resolved, head=head))
    for method in methods.values():
        method.apply(stages)
    return stages
