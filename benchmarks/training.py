"""Loading, the training step and inference, beside plain Pillow and the models of `transformers`."""

import copy
import statistics
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch.utils.flop_counter import FlopCounterMode
from transformers import Mask2FormerForUniversalSegmentation

from common import real, report, timed
from ltss_data import Workspace, open_dataset
from ltss_data.labels.classes import ClassTable
from ltss_data.support.parallel import available_cores, keep_freed_memory
from ltss_train import Inference, Predictor, plan
from ltss_train.data.loader import Batches
from ltss_train.engine.step import Learner
from ltss_train.interop.checkpoint import write_transformers
from ltss_train.losses.classes import ClassLoss
from ltss_train.losses.matcher import Matcher
from ltss_train.processes import Processes, autocast
from model_peers import their_eomt, their_maskformer

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WARM_UP, ROUNDS = (10, 30) if DEVICE == "cuda" else (4, 5)


def ccp(scratch):
    return open_dataset(real("ccp"), workspace=Workspace(scratch / "work"))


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


def steps_of(scratch, classes, compiled=False, **settings):
    """One training step of theirs, ours, and ours with FM, on the same CCP batches, loading included."""
    stages = plan(ccp(scratch), method="fm", precision="bf16", backbone_weights="none", **settings)
    settings = stages.settings
    processes = Processes.join(DEVICE)
    workers = available_cores() // 3 if DEVICE == "cuda" else 0

    def batches():
        return Batches(stages.split, settings, []).load(stages.sampler, 0, processes, workers)

    model = settings.build(ClassTable.numbered(map(str, range(classes))))
    theirs = their_model(model, settings, classes, scratch / f"model-{settings.preset}-{classes}").train()
    for module in theirs.modules():
        if settings.frozen_norm and isinstance(module, torch.nn.BatchNorm2d):
            module.eval().requires_grad_(False)
    if compiled:
        theirs.model.compile()
    trained = [parameter for parameter in theirs.parameters() if parameter.requires_grad]
    optimiser = torch.optim.AdamW(trained, 1e-5, fused=True)
    normalise = copy.deepcopy(model.backbone.normalise).to(DEVICE)
    their_batches = batches()

    def their_step():
        batch = next(their_batches)
        labels = [torch.from_numpy(present).to(DEVICE) for present in batch.targets.classes]
        label_maps = batch.targets.label_maps.to(DEVICE)
        masks = [(label_map == present[:, None, None]).float() for label_map, present in zip(label_maps, labels)]
        optimiser.zero_grad()
        with autocast(processes.device, "bf16"):
            loss = theirs(normalise(batch.images.to(DEVICE)), mask_labels=masks, class_labels=labels).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.01)
        optimiser.step()

    def our_step(copies):
        stages.class_loss = ClassLoss(classes)
        stages.matcher = Matcher(np.pad(copies, (0, classes - len(copies)), constant_values=1))
        learner = Learner(copy.deepcopy(model), stages, processes)
        our_batches = batches()

        def take_step():
            batch = next(our_batches)
            learner.step(0, batch, learner.totals(batch))

        return take_step

    copies = stages.matcher.queries_per_class
    return their_step, our_step(np.ones_like(copies)), our_step(copies)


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
    keep_freed_memory()  # for the peer too
    torch.backends.cudnn.benchmark = True
    batch = 16 if DEVICE == "cuda" else 2
    for classes in (59, 847):
        steps = steps_of(scratch, classes, preset="paper", frozen_norm=True, batch_size=batch)
        peer, ours, with_fm = in_turn(*steps)
        note = f"products alone: {products_alone(steps[1]):.2g} s; with FM {with_fm / ours:.2f}x the time"
        if DEVICE == "cuda":
            note += "; working memory {:.1f} and {:.1f} GiB".format(*map(working_memory, steps[:2]))
            del steps
            compiled = steps_of(scratch, classes, compiled=True, preset="paper", frozen_norm=True, batch_size=batch)
            peer = min(peer, *in_turn(compiled[0]))
        report(f"Training step, {DEVICE}, {batch}×512×512, {classes} classes", peer, ours, note)


def variants(scratch, count):
    keep_freed_memory()
    batch = 16 if DEVICE == "cuda" else 2
    for model, backbone in (("maskformer", "resnet50"), ("eomt", "vit_small_patch14_reg4_dinov2")):
        steps = steps_of(
            scratch, 59, preset="paper", model=model, backbone=backbone, frozen_norm=True, batch_size=batch
        )
        report(f"Training step, {DEVICE}, {batch}×512×512, {model}, {backbone}", *in_turn(*steps[:2]))


def small_step(scratch, count):
    keep_freed_memory()
    peer, ours, with_fm = in_turn(*steps_of(scratch, 59, preset="small"), rounds=20)
    report(f"Training step, {DEVICE}, preset small", peer, ours, f"with FM {with_fm / ours:.2f}x the time")


@torch.inference_mode()
def inference(scratch, count):
    keep_freed_memory()
    settings = replace(plan(ccp(scratch), preset="paper").settings, backbone_weights="none")
    model = settings.build(ClassTable.numbered(map(str, range(847)))).eval()
    theirs = their_model(model, settings, 847, scratch / "model")
    model.to(DEVICE, memory_format=torch.channels_last)
    picture = Image.open(real("ADEChallengeData2016/images/validation/ADE_val_00000001.jpg"))
    results = {}
    assert min(picture.size) == 512

    def their_labels():
        image = torch.from_numpy(np.array(picture)).permute(2, 0, 1)[None].to(DEVICE)
        padded = model.backbone.normalise(image)
        output = theirs(padded)
        masks = F.interpolate(output.masks_queries_logits, padded.shape[2:], mode="bilinear")[0].sigmoid()
        scores = torch.einsum("qc,qhw->chw", output.class_queries_logits[0].softmax(1)[:, :-1], masks)
        results["theirs"] = scores[:, : picture.height, : picture.width].max(0).indices.cpu().numpy()

    predictor = Predictor(model, settings, ClassTable.numbered(map(str, range(847))), Inference())
    peer, ours = in_turn(their_labels, lambda: results.update(ours=predictor(picture)), rounds=3)
    report(
        f"Image to label map, {DEVICE}, 847 classes, fp32",
        peer,
        ours,
        f"same labels: {(results['theirs'] == results['ours']).mean():.4%}",
    )
