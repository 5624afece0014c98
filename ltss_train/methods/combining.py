"""From the methods of a run to its stages, whatever their order."""

from dataclasses import replace

import msgspec

from ltss_data.datasets.dataset import Split
from ltss_data.support.config_files import convert
from ltss_data.support.errors import InputError
from ltss_train.methods import conflict, method_named
from ltss_train.methods.base import Method, Stages
from ltss_train.models import MODELS, spec_named
from ltss_train.models.spec import ModelSpec

_PARTS = {"sampler": "sampler", "matcher": "matcher", "class loss": "class_loss"}


def methods_of(settings: ModelSpec) -> dict[str, Method]:
    return {name: convert(values, method_named(name), f"Method {name}") for name, values in settings.methods.items()}


def require_fit(model: str, methods: list[str]) -> None:
    spec = spec_named(model)
    for name in methods:
        if spec.per_pixel and method_named(name).changes == ("matcher",):
            with_queries = ", ".join(other for other, known in MODELS.items() if not known.per_pixel)
            raise InputError(
                f"{name} changes how queries are matched to targets, and {model} classifies pixels: it has no queries "
                f"to match. Choose a sampler, a paste or a class loss, or a model among {with_queries}."
            )
        if method_named(name).second_stage and not spec.has_linear_classifier:
            raise InputError(f"{name} rebalances a linear classifier, and {model} has none. Use `ltss calibrate`.")


def build_stages(split: Split, settings: ModelSpec) -> Stages:
    """Its settings hold every method's resolved values."""
    methods = {name: method.resolved(split.counts) for name, method in methods_of(settings).items()}
    settings = _settled(settings, methods)
    combined = Stages.baseline(split, settings)
    changed: dict[str, tuple[str, Stages]] = {}  # by stage: the method that has it, and that method's result
    offered: dict[str, tuple[str, Stages]] = {}
    for name, method in methods.items():
        result, touched = _applied(method, Stages.baseline(split, settings))
        for stage in touched:
            claims = offered if stage in method.offers else changed
            if stage in claims:
                raise conflict(claims[stage][0], name, stage)
            claims[stage] = name, result
        combined.pastes += result.pastes
        combined.model_changes += result.model_changes
    results = {stage: result for stage, (_, result) in (offered | changed).items()}
    for stage, part in _PARTS.items():
        setattr(combined, part, getattr(results.get(stage, combined), part))
    if "class weights" in results:
        combined.class_loss.weights[:-1] = results["class weights"].class_loss.weights[:-1].clone()
    return combined


def _settled(settings: ModelSpec, methods: dict[str, Method]) -> ModelSpec:
    head = next((method.head for method in methods.values() if method.head), settings.head)
    if settings.per_pixel and head == "objectness":  # every pixel has an object
        head = "linear"
    steps = settings.steps if all(method.trains for method in methods.values()) else 0
    values = {name: msgspec.to_builtins(method) for name, method in methods.items()}
    return replace(settings, methods=values, head=head, steps=steps)  # type: ignore[arg-type]


def _applied(method: Method, stages: Stages) -> tuple[Stages, list[str]]:
    """The stages after the method, and those that it declared or was seen to change."""
    before = {stage: getattr(stages, part) for stage, part in _PARTS.items()}
    method.apply(stages)
    seen = [stage for stage, part in _PARTS.items() if getattr(stages, part) is not before[stage]]
    if (stages.class_loss.weights[:-1] != 1).any():
        seen.append("class weights")
    return stages, list(dict.fromkeys([*method.changes, *seen]))
