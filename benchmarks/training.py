"""Loading, the training step and inference, beside plain Pillow and the models of `transformers`."""

import copy
import gc
import shutil
import statistics
import tempfile
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch.utils.flop_counter import FlopCounterMode
from transformers import Mask2FormerForUniversalSegmentation

from common import real, report, timed
from ltss_data import Workspace, open_dataset
from ltss_data.labels.classes import ClassTable
from ltss_data.masks.pictures import resized
from ltss_data.support.parallel import keep_freed_memory
from ltss_train import Inference, Predictor, plan, train
from ltss_train.data.loader import Batches
from ltss_train.engine.step import Learner
from ltss_train.interop.checkpoint import write_transformers
from ltss_train.losses.classes import ClassLoss
from ltss_train.losses.matcher import Matcher
from ltss_train.models import MODELS
from ltss_train.precision import autocast, narrow_type, tuned_for_training
from ltss_train.processes import Processes
from model_peers import their_eomt, their_maskformer
from patchwork import write_patchwork

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WARM_UP, ROUNDS, BATCH = (5, 20, 16) if DEVICE == "cuda" else (2, 5, 2)
SETTING = f"{DEVICE}, {narrow_type(torch.device(DEVICE), 'auto') or torch.float32}".replace("torch.", "")
FROZEN = "frozen_norm", "frozen_blocks"  # as with pretrained weights


def ccp(scratch):
    return open_dataset(real("ccp"), workspace=Workspace(scratch / "work"))


@cache
def photos(scratch):
    """A machine with a GPU may not have the real data. Both sets have 59 classes."""
    if DEVICE == "cpu":
        return ccp(scratch)
    return open_dataset(write_patchwork(scratch / "patchwork"), workspace=Workspace(scratch / "work"))


def in_turn(*functions, rounds=ROUNDS):
    """Median seconds of each. They take turns, so that all meet the same state of the machine."""

    def once(function):
        function()
        if DEVICE == "cuda":
            torch.cuda.synchronize()

    times = [[timed(partial(once, function))[0] for function in functions] for _ in range(WARM_UP + rounds)]
    return [statistics.median(seconds) for seconds in zip(*times[WARM_UP:])]


def plain_sample(image_path, mask_path, rng):
    """The recipe, step by step."""
    image, labels = Image.open(image_path).convert("RGB"), Image.open(mask_path)
    scale = rng.integers(5, 21) * 512 // 10 / min(image.size)
    size = [int(side * scale + 0.5) for side in image.size]
    left, top = (rng.integers(max(0, side - 512) + 1) for side in size)
    window = np.s_[top : top + 512, left : left + 512]
    image = np.array(image.resize(size, Image.BILINEAR))[window]
    labels = np.array(labels.resize(size, Image.NEAREST))[window]
    if rng.random() < 0.5:
        image = (image + np.float32(rng.uniform(-32, 32))).clip(0, 255).astype(np.uint8)
    if rng.random() < 0.5:
        image = (image * np.float32(rng.uniform(0.5, 1.5))).clip(0, 255).astype(np.uint8)
    for change in ("saturation", "hue"):
        if rng.random() < 0.5:
            hsv = np.array(Image.fromarray(image).convert("HSV"))
            if change == "saturation":
                hsv[..., 1] = (hsv[..., 1] * np.float32(rng.uniform(0.5, 1.5))).clip(0, 255)
            else:
                hsv[..., 0] += np.uint8(rng.integers(-25, 26) % 256)
            image = np.array(Image.frombuffer("HSV", hsv.shape[1::-1], hsv.tobytes()).convert("RGB"))
    if rng.random() < 0.5:
        image, labels = image[:, ::-1], labels[:, ::-1]
    padding = (0, 512 - labels.shape[0]), (0, 512 - labels.shape[1])
    labels = np.pad(labels, padding, constant_values=255)
    return np.pad(image, (*padding, (0, 0)), constant_values=128), labels, np.flatnonzero(np.bincount(labels.ravel()))


def loading(scratch, count):
    stages = plan(ccp(scratch), preset="paper", batch_size=100)
    rng = np.random.default_rng(0)
    split = stages.split
    batches = Batches(split, stages.settings, []).load(stages.sampler, 0, Processes.join("cpu"), 0)
    paths = [(split.pictures[key].path, split.listing.masks[key].path) for key in split.ids[:100]]
    peer, ours = in_turn(lambda: [plain_sample(*pair, rng) for pair in paths], lambda: next(batches))
    report("Load and augment one sample", 10 * peer, 10 * ours, unit="ms")


def their_model(model, settings, classes, folder):
    if settings.model == "maskformer":
        theirs = their_maskformer(model, settings, classes, auxiliary=True)
    elif settings.model == "eomt":
        theirs = their_eomt(model, settings, classes)
    else:
        write_transformers(model, settings, list(map(str, range(classes))), folder)
        theirs = Mask2FormerForUniversalSegmentation.from_pretrained(folder)
    return theirs.to(DEVICE, memory_format=torch.channels_last)


class Contest:
    """Training steps of one model, theirs and ours, from the same weights on the same batches, loading included."""

    def __init__(self, scratch, classes, **settings):
        keep_freed_memory()  # for the peer too
        self.stages = plan(photos(scratch), method="fm", backbone_weights="none", frozen_norm=True, **settings)
        self.scratch, self.classes, self.processes = scratch, classes, Processes.join(DEVICE)
        self.model = self.stages.settings.build(ClassTable.numbered(map(str, range(classes))))

    def batches(self):
        settings, workers = replace(self.stages.settings, steps=10**6), 3 if DEVICE == "cuda" else 0
        return Batches(self.stages.split, settings, []).load(self.stages.sampler, 0, self.processes, workers)

    def theirs(self, compiled=False):
        folder = Path(tempfile.mkdtemp(dir=self.scratch)) / "model"
        network = their_model(self.model, self.stages.settings, self.classes, folder).train()
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.eval().requires_grad_(False)
        if compiled:
            network.model.compile()
        trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
        optimiser = torch.optim.AdamW(trained, 1e-5, fused=True)
        normalise, batches = copy.deepcopy(self.model.backbone.normalise).to(DEVICE), self.batches()

        def take_step():
            batch = next(batches)
            labels = [torch.from_numpy(present).to(DEVICE) for present in batch.targets.classes]
            label_maps = batch.targets.label_maps.to(DEVICE)
            masks = [(label_map == present[:, None, None]).float() for label_map, present in zip(label_maps, labels)]
            optimiser.zero_grad()
            with autocast(self.processes.device, "auto"):
                loss = network(normalise(batch.images.to(DEVICE)), mask_labels=masks, class_labels=labels).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(trained, 0.01)
            optimiser.step()

        return tuned_for_training()(take_step) if DEVICE == "cuda" else take_step

    def ours(self, compiled=False, fm=False):
        copies = np.ones(self.classes, int)
        if fm:
            copies[:59] = self.stages.matcher.queries_per_class
        settings = replace(self.stages.settings, compile=compiled)
        stages = replace(self.stages, settings=settings, class_loss=ClassLoss(self.classes), matcher=Matcher(copies))
        learner, batches = Learner(copy.deepcopy(self.model), stages, self.processes), self.batches()

        def take_step():
            batch = next(batches)
            learner.step(0, batch, learner.totals(batch))
            assert bool(learner.network.compiled) == compiled

        return take_step


def products_alone(step):
    """The step's matrix and convolution work, at the speed of a large bf16 product."""
    with FlopCounterMode(display=False) as counter:
        step()
    square = torch.randn(2048, 2048, device=DEVICE, dtype=torch.bfloat16)
    return counter.get_total_flops() / (2 * 2048**3) * in_turn(lambda: square @ square)[0]


def working_memory(step):
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    step()
    return (torch.cuda.max_memory_allocated() - before) / 2**30


def step(scratch, count):
    """The peer's time is the better of plain and compiled."""
    contest = Contest(scratch, 150, preset="paper", batch_size=BATCH)
    steps = {"ours": contest.ours(), "fm": contest.ours(fm=True), "ours compiled": contest.ours(compiled=True)}
    steps |= {"theirs": contest.theirs(), "theirs compiled": contest.theirs(compiled=True)}
    first = {name: timed(function)[0] for name, function in steps.items()}
    seconds = dict(zip(steps, in_turn(*steps.values())))
    peer = min("theirs", "theirs compiled", key=seconds.get)
    with_fm, products = seconds["fm"] / seconds["ours"], products_alone(steps["ours"])
    notes = {
        "theirs": "",
        "theirs compiled": f"first step {first['theirs compiled']:.0f} s",
        "ours": f"with FM {with_fm:.2f}x the time; products alone {products:.2g} s",
        "ours compiled": f"first step {first['ours compiled']:.0f} s",
    }
    for name, note in notes.items():
        memory = f"; working memory {working_memory(steps[name]):.1f} GiB" if DEVICE == "cuda" else ""
        report(f"Step, {SETTING}, {BATCH}×512×512: {name}", seconds[peer], seconds[name], note + memory)


def variants(scratch, count):
    for model, backbone in (("maskformer", "resnet50"), ("eomt", "vit_small_patch14_reg4_dinov2")):
        contest = Contest(scratch, 59, preset="paper", model=model, backbone=backbone, batch_size=BATCH)
        report(f"Step, {SETTING}, {BATCH}×512×512, {model}, {backbone}", *in_turn(contest.theirs(), contest.ours()))


def small_step(scratch, count):
    contest = Contest(scratch, 59, preset="small")
    peer, ours, with_fm = in_turn(contest.theirs(), contest.ours(), contest.ours(fm=True), rounds=20)
    report(f"Step, {SETTING}, preset small", peer, ours, f"with FM {with_fm / ours:.2f}x the time")


def recipes(scratch, count):
    """Each model's published recipe, as a whole uncompiled run with its loader. It needs a GPU, and has no peer."""
    for model in MODELS:
        torch.cuda.reset_peak_memory_stats()
        settings = {"preset": "paper", "backbone_weights": "none", "steps": 24, "log_every": 12, "eval_every": 0}
        kept = {key: getattr(plan(photos(scratch), model=model, preset="paper").settings, key) for key in FROZEN}
        run = train(photos(scratch), model=model, out=scratch / model, **settings, **kept)
        speed, memory = run.metrics()[-1]["images_per_second"], torch.cuda.max_memory_allocated() / 2**30
        assert not run.progress()["skipped"]
        print(f"| Recipe {model} | | {speed:.0f} images/s | | {memory:.1f} GiB |", flush=True)
        shutil.rmtree(run.folder)
        gc.collect()


@torch.inference_mode()
def inference(scratch, count):
    """From decoded pictures of 683×512 to label maps on the host."""
    keep_freed_memory()
    classes, split = ClassTable.numbered(map(str, range(847))), photos(scratch).split()
    settings = replace(plan(photos(scratch), preset="paper").settings, backbone_weights="none")
    model = settings.build(classes).eval()
    theirs = their_model(model, settings, 847, scratch / "model")
    model.to(DEVICE, memory_format=torch.channels_last)
    pictures = [resized(split.sample(image_id)[0], (512, 683)) for image_id in split.ids[:8]]

    def their_labels(pictures, precision):
        padded = model.backbone.normalise(torch.from_numpy(np.stack(pictures)).to(DEVICE).permute(0, 3, 1, 2))
        with autocast(padded.device, precision):
            output, labels = theirs(padded), []
            for mask_logits, class_logits in zip(output.masks_queries_logits, output.class_queries_logits):
                masks = F.interpolate(mask_logits[None], padded.shape[2:], mode="bilinear")[0].sigmoid()
                scores = torch.einsum("qc,qhw->chw", class_logits.softmax(1)[:, :-1], masks)
                labels.append(scores[:, :512, :683].max(0).indices.short())
        return torch.stack(labels).cpu().numpy()

    for size, precision in [(1, "fp32"), (8, "fp32"), (1, "bf16"), (8, "bf16")] if DEVICE == "cuda" else [(1, "fp32")]:
        predictor = Predictor(model, settings, classes, Inference(precision=precision))
        calls = partial(their_labels, pictures[:size], precision), partial(predictor, pictures[:size])
        peer, ours = (1000 * seconds / size for seconds in in_turn(*calls))
        note = f"same labels: {(calls[0]() == np.stack(calls[1]())).mean():.3%}"
        report(f"Picture to labels, {DEVICE}, 847 classes, {precision}, {size} at a time", peer, ours, note, "ms")
