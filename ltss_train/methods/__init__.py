"""The long-tail methods."""

import re
from itertools import combinations

from ltss_data.support.errors import InputError, unknown
from ltss_data.support.plugins import is_plugin_name, loaded_plugin
from ltss_train.methods.balanced_softmax import BalancedSoftmax
from ltss_train.methods.base import Method
from ltss_train.methods.cas import ClassAwareSampling
from ltss_train.methods.class_balanced import ClassBalanced
from ltss_train.methods.copy_paste import CopyPaste
from ltss_train.methods.decoupled import ClassifierRetraining, LearnableScaling, TauNormalisation
from ltss_train.methods.eql import Equalisation
from ltss_train.methods.fm import FrequencyBasedMatcher
from ltss_train.methods.focal import Focal
from ltss_train.methods.ldam import Ldam
from ltss_train.methods.names import Names
from ltss_train.methods.rfs import RepeatFactorSampling
from ltss_train.methods.seesaw import Seesaw
from ltss_train.methods.tail import Tail
from ltss_train.methods.x_paste import XPaste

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
    "names": Names,
    "crt": ClassifierRetraining,
    "lws": LearnableScaling,
    "tau-norm": TauNormalisation,
}
NO_METHOD = "baseline"


def method_named(name: str) -> type[Method]:
    if is_plugin_name(name):
        return loaded_plugin(name, Method)
    if name not in METHODS:
        raise unknown("method", name, [NO_METHOD, *METHODS])
    return METHODS[name]


def short_name(name: str) -> str:
    """Under which a method's settings are given, and runs are named: `my-idea` for `package.module:MyIdea`."""
    class_name = re.split(r"[:.]", name)[-1]
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|_", "-", class_name).lower()


def listed_methods(given: object) -> list[object]:
    """From "fm,rfs", a list, or one class."""
    if isinstance(given, str):
        return [part.strip() for part in re.split(r"[,+]", given) if part.strip()]
    return list(given) if isinstance(given, list | tuple) else [given]


def parse_method_names(given: object) -> list[str]:
    """In one order however they were given, so that the same methods make the same run."""
    texts = map(str, listed_methods(given))
    names = {text if is_plugin_name(text) else text.strip().lower().replace("_", "-") for text in texts}
    names -= {"", NO_METHOD}
    ordered = [name for name in METHODS if name in names] + sorted(names - METHODS.keys())
    methods = {name: method_named(name) for name in ordered}
    for first, second in combinations(ordered, 2):
        idle = [name for name in (first, second) if not methods[name].trains]
        if idle:
            raise InputError(
                f"{idle[0]} trains nothing, so no other method could act. Use it alone, on a run that had the others."
            )
        shared = [stage for stage in methods[first].changes if stage in methods[second].changes]
        if shared:
            raise conflict(first, second, shared[0])
    return ordered


def conflict(first: str, second: str, stage: str) -> InputError:
    return InputError(f"{first} and {second} cannot be combined: each replaces the {stage}. Choose one.")
