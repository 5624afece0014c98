"""What the class names add to a network's logits. B images, S tokens of the image tower, K regions, C classes."""

from pathlib import Path

import msgspec
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltss_data.runs.run import NAMES_FILE, Run
from ltss_data.support.errors import InputError
from ltss_data.support.files import require_version
from ltss_train.losses.outputs import PixelOutput, QueryOutput
from ltss_train.models.feature_cache import Frozen
from ltss_train.models.networks import padded
from ltss_train.names.siglip import ImageTower, Shape
from ltss_train.ops.maps import resize, tokens_of
from ltss_train.tensor_files import read_tensors, write_tensors

FORMAT_VERSION = 1
NAME_MODEL = "google/siglip2-base-patch16-384"
LIKENESS_SCALE = 0.08  # of the cosine between two tokens, at which one weighs 1/e in the other's region
LEADS = -4.0, 3.0  # the range within which a name's lead over the runner-up counts
HANDICAP = 1.4  # the lead at which a name adds nothing
LEAST_RIVAL = 2.0  # the runner-up's score where there are few names
UNSEEN_HANDICAP = 2.0
RULED_OUT = -50.0


class NamePrior(nn.Module):
    texts: Tensor  # (C, D) the names' embeddings
    usual: Tensor  # (C,) each name's mean score on regions of other classes
    trust: Tensor  # (C,) in 0…1
    photos: Tensor  # (C,) training images

    def __init__(self, tower: ImageTower, classes: int) -> None:
        super().__init__()
        self.tower = tower
        self.register_buffer("texts", torch.zeros(classes, tower.shape.hidden_size))
        for name in ("usual", "trust", "photos"):
            self.register_buffer(name, torch.zeros(classes))

    def scores(self, images: Tensor, regions: Tensor) -> Tensor:
        """regions (B, K, S) → (B, K, C): 100 × the cosine to each name, less what is usual for that name"""
        tokens = Frozen(lambda some: self.tower(some).bfloat16(), self.tower, "SigLIP tokens")(images)
        embeddings = self.tower.head(tokens.float(), regions.float())
        with torch.autocast(images.device.type, enabled=False):  # the cosines differ in their third digit
            return 100 * embeddings @ self.texts.T - self.usual

    def evidence(self, images: Tensor, regions: Tensor) -> Tensor:
        """(B, K, C), to be added to log probabilities. The fewer photos a class has, the more its name counts."""
        scores = self.scores(images, regions)
        rivals = F.pad(scores.masked_fill(self.trust < 0.5, -torch.inf), (0, 2), value=LEAST_RIVAL)
        leads = scores - rivals.topk(2).values[..., 1:]
        return self.trust * (0.4 + 6 / (5 + self.photos)) * (leads.clamp(*LEADS) - HANDICAP)

    def revised(self, logits: Tensor, evidence: Tensor) -> Tensor:
        """(..., C). A network rules out what it never saw, so such a class starts under the likeliest named one."""
        logits = F.pad(logits, (0, len(self.trust) - logits.shape[-1]), value=RULED_OUT)  # classes that it lacks
        is_named, is_unseen = self.trust >= 0.5, self.photos == 0
        is_peer = is_named & ~is_unseen
        likeliest = logits.masked_fill(~is_peer & is_peer.any(), -torch.inf).amax(-1, keepdim=True)
        return torch.where(is_named & is_unseen, logits.maximum(likeliest - UNSEEN_HANDICAP), logits) + evidence

    def on_tokens(self, maps: Tensor, images: Tensor) -> Tensor:
        """(B, h, w, K) that cover the padded images → (B, S, K) on the tower's grid, which covers the images alone"""
        rows, columns = _unpadded(maps, images)
        return tokens_of(F.adaptive_avg_pool2d(maps[:, :rows, :columns].movedim(3, 1).float(), self.tower.side))


def write_prior(path: Path, prior: NamePrior | None) -> None:
    """Where no name is trusted, the file holds no tensors."""
    if prior is None or not prior.trust.any():
        return write_tensors(path, {}, {"format_version": FORMAT_VERSION})
    notes = {"format_version": FORMAT_VERSION, "shape": msgspec.to_builtins(prior.tower.shape)}
    return write_tensors(path, prior.state_dict(), notes)


def read_prior(path: Path, classes: int) -> NamePrior | None:
    tensors, notes = read_tensors(path)
    require_version(path, notes.get("format_version", 0), FORMAT_VERSION)
    if not tensors:
        return None
    try:
        with torch.device("meta"):
            prior = NamePrior(ImageTower(msgspec.convert(notes.get("shape"), Shape)), classes)
        prior.load_state_dict(tensors, assign=True)
    except (RuntimeError, msgspec.ValidationError) as error:
        raise InputError(f"{path} does not fit the run's classes. Restore it from a copy.") from error
    return prior.requires_grad_(False)


class WithNames(nn.Module):
    """A trained network with a prior, for inference."""

    def __init__(self, network: nn.Module, prior: NamePrior) -> None:
        super().__init__()
        self.network, self.prior = network, prior

    def forward(self, images: Tensor) -> PixelOutput | QueryOutput:
        output = self.network(images)
        return self._pixels(images, output) if isinstance(output, PixelOutput) else self._queries(images, output)

    def _queries(self, images: Tensor, output: QueryOutput) -> QueryOutput:
        """A query's region is its mask. The names say which class it has, and not whether it has one."""
        masks, logits = output.last()
        classes, no_object = logits.float().split(logits.shape[2] - 1, dim=2)
        regions = self.prior.on_tokens(masks.float().sigmoid(), images).mT
        revised = self.prior.revised(classes, self.prior.evidence(images, regions))
        logits = torch.cat([revised.log_softmax(2) + classes.logsumexp(2, keepdim=True), no_object], dim=2)
        return QueryOutput(logits[None], output.mask_embeddings[-1:], output.mask_features)

    def _pixels(self, images: Tensor, output: PixelOutput) -> PixelOutput:
        """A token's region is the tokens that look like it to the network."""
        logits = output.logits.float()
        looks = self.prior.on_tokens(logits if output.looks is None else output.looks, images)
        looks = F.normalize(looks - looks.mean(1, keepdim=True) / 2, dim=2)
        regions = (((looks @ looks.mT).float() - 1) / LIKENESS_SCALE).exp()
        evidence = self.prior.evidence(images, regions).mT.unflatten(2, (self.prior.tower.side, -1))
        rows, columns = _unpadded(logits, images)
        padding = 0, logits.shape[2] - columns, 0, logits.shape[1] - rows
        evidence = F.pad(resize(evidence, (rows, columns)), padding, mode="replicate")
        return PixelOutput(self.prior.revised(logits, evidence.movedim(1, 3)))


def with_names(network: nn.Module, run: Run) -> nn.Module:
    """The network itself, if the run has no prior or trusts no name."""
    if not run.record.settings.get("name_model"):
        return network
    prior = read_prior(run.folder / NAMES_FILE, len(run.record.classes))
    return WithNames(network, prior.to(next(network.parameters()).device)) if prior else network


def _unpadded(maps: Tensor, images: Tensor) -> tuple[int, int]:
    """How many rows and columns of (B, h, w, K) lie on the images."""
    sides = zip(maps.shape[1:3], images.shape[2:])
    rows, columns = (max(1, round(cells * side / padded(side))) for cells, side in sides)
    return rows, columns
