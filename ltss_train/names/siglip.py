"""SigLIP's two towers (Zhai et al., 2023; Tschannen et al., 2025). The layers have the names of its checkpoints."""

from pathlib import Path
from typing import Any

import msgspec
import safetensors
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from torch import Tensor, nn

from ltss_data.support.errors import InputError
from ltss_data.support.files import read_json
from ltss_train.models.layers import WideLinear
from ltss_train.models.networks import brief

EPS = 1e-6
PAD = 0  # for a tokenizer that does not pad by itself
TEXTS_AT_ONCE = 64


class Shape(msgspec.Struct, frozen=True):
    """Of a tower. A config leaves out what has these values."""

    hidden_size: int = 768
    intermediate_size: int = 3072
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    image_size: int = 224
    patch_size: int = 16


class Config(msgspec.Struct):
    model_type: str = ""
    text_config: Shape = Shape()
    vision_config: Shape = Shape()


class Mlp(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.fc1 = WideLinear(shape.hidden_size, shape.intermediate_size)
        self.fc2 = WideLinear(shape.intermediate_size, shape.hidden_size)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.fc2(F.gelu(self.fc1(tokens), approximate="tanh"))


class Layer(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width, self.heads = shape.hidden_size, shape.num_attention_heads
        self.layer_norm1, self.layer_norm2 = nn.LayerNorm(width, EPS), nn.LayerNorm(width, EPS)
        self.self_attn = nn.ModuleDict({f"{role}_proj": WideLinear(width, width) for role in ("q", "k", "v", "out")})
        self.mlp = Mlp(shape)

    def forward(self, tokens: Tensor) -> Tensor:
        normed = self.layer_norm1(tokens)
        parts = (
            self.self_attn[f"{role}_proj"](normed).unflatten(2, (self.heads, -1)).transpose(1, 2) for role in "qkv"
        )
        tokens = tokens + self.self_attn["out_proj"](F.scaled_dot_product_attention(*parts).transpose(1, 2).flatten(2))
        return tokens + self.mlp(self.layer_norm2(tokens))


def _encoder(shape: Shape) -> nn.ModuleDict:
    return nn.ModuleDict({"layers": nn.Sequential(*(Layer(shape) for _ in range(shape.num_hidden_layers)))})


class Pooling(nn.Module):
    """The attention pooling that makes an image's embedding, here for any number of regions."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.probe = nn.Parameter(torch.empty(1, 1, shape.hidden_size))
        self.attention = nn.MultiheadAttention(shape.hidden_size, shape.num_attention_heads)
        self.layernorm, self.mlp = nn.LayerNorm(shape.hidden_size, EPS), Mlp(shape)

    def forward(self, tokens: Tensor, regions: Tensor) -> Tensor:
        """tokens (B, S, D), and regions (B, K, S) that multiply the attention → (B, K, D) of length 1"""
        weights, biases = self.attention.in_proj_weight.chunk(3), self.attention.in_proj_bias.chunk(3)
        projected = map(F.linear, (self.probe, tokens, tokens), weights, biases)
        query, keys, values = (part.unflatten(2, (self.attention.num_heads, -1)) for part in projected)
        attention = ((query * keys).float().sum(3) * query.shape[3] ** -0.5).softmax(1)  # (B, S, heads)
        with torch.autocast(tokens.device.type, enabled=False):  # these weights can be far below fp16's range
            sums = (regions @ (attention[..., None] * values).flatten(2)).unflatten(2, values.shape[2:])
            means = sums / (regions @ attention).clamp(min=1e-30)[..., None]
        pooled = self.attention.out_proj(means.flatten(2))
        return F.normalize((pooled + self.mlp(self.layernorm(pooled))).float(), dim=2)


class ImageTower(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape, self.side = shape, shape.image_size // shape.patch_size
        patches = nn.Conv2d(3, shape.hidden_size, shape.patch_size, shape.patch_size)
        positions = nn.Embedding(self.side**2, shape.hidden_size)
        self.embeddings = nn.ModuleDict({"patch_embedding": patches, "position_embedding": positions})
        self.encoder = _encoder(shape)
        self.post_layernorm = nn.LayerNorm(shape.hidden_size, EPS)
        self.head = Pooling(shape)

    def forward(self, images: Tensor) -> Tensor:
        """(B, 3, H, W) RGB in 0…255, of any shape → tokens (B, side², D)"""
        square = F.interpolate(images.float(), self.shape.image_size, mode="bilinear", antialias=True)
        patches = self.embeddings["patch_embedding"](square / 127.5 - 1).flatten(2).mT
        return self.post_layernorm(self.encoder["layers"](patches + self.embeddings["position_embedding"].weight))


class Checkpoint:
    """A folder, or a hub's model, as `transformers` saves SigLIP or SigLIP 2 at a fixed resolution."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.config = read_json(self._file("config.json"), Config)
        if self.config.model_type != "siglip":
            raise InputError(f"`name_model` must be a SigLIP 2 of fixed resolution, and {name} is none.")

    def image_tower(self) -> ImageTower:
        with torch.device("meta"):
            tower = ImageTower(self.config.vision_config)
        tower.load_state_dict(self._tensors("vision_model."), assign=True)
        return tower.requires_grad_(False)

    @torch.no_grad()
    def embed(self, texts: list[str], device: torch.device) -> Tensor:
        """(N, D) of length 1"""
        weights = self._tensors("text_model.")
        words = weights.pop("embeddings.token_embedding.weight")
        positions = weights.pop("embeddings.position_embedding.weight")
        shape = self.config.text_config
        with torch.device("meta"):
            norm, head = nn.LayerNorm(shape.hidden_size, EPS), nn.Linear(*weights["head.weight"].shape[::-1])
            tower = nn.ModuleDict({"encoder": _encoder(shape), "final_layer_norm": norm, "head": head})
        tower.load_state_dict(weights, assign=True)
        tower.to(device)
        ids = self.token_ids(texts, len(positions))
        layers = tower.get_submodule("encoder.layers")
        last = [layers((words[part] + positions).to(device))[:, -1] for part in ids.split(TEXTS_AT_ONCE)]
        return F.normalize(head(norm(torch.cat(last))).float(), dim=1)

    def token_ids(self, texts: list[str], length: int) -> Tensor:
        """(N, length). The tower was trained on lower case, padded to its full length, and reads the last position."""
        tokenizer: Any = Tokenizer.from_file(str(self._file("tokenizer.json")))
        if hasattr(tokenizer, "compile"):  # from 1.0 on; `transformers` holds its users at 0.23
            tokenizer = tokenizer.compile()
        rows = [encoding.ids for encoding in tokenizer.encode_batch([text.lower() for text in texts])]
        return torch.tensor([ids[:-1][: length - 1] + ids[-1:] + [PAD] * (length - len(ids)) for ids in rows])

    def _tensors(self, prefix: str) -> dict[str, Tensor]:
        path = self._file("model.safetensors")
        try:
            with safetensors.safe_open(path, "pt") as file:
                keys = [key for key in file.keys() if key.startswith(prefix)]  # noqa: SIM118
                return {key.removeprefix(prefix): file.get_tensor(key).float() for key in keys}
        except safetensors.SafetensorError as error:
            raise InputError(f"{path}: cannot be read as safetensors ({error}). Fetch it again.") from error

    def _file(self, name: str) -> Path:
        if (path := Path(self.name, name)).is_file():
            return path
        try:
            return Path(hf_hub_download(self.name, name))
        except Exception as error:  # the hub and the network each have their own types
            raise InputError(
                f"{name} of {self.name} could not be fetched ({brief(error)}).\nPass --set name_model=FOLDER with "
                "the config.json, model.safetensors and tokenizer.json of a SigLIP 2, or a --method without names."
            ) from error
