"""A SigLIP with random weights, saved by `transformers` as the real ones are."""

import torch
from tokenizers import Tokenizer, models, pre_tokenizers

from ltss_data.datasets.synthetic import NAMES


def write_siglip(folder):
    from transformers import SiglipConfig, SiglipModel

    words = dict.fromkeys(["<pad>", "<unk>", "a", "photo", "of", ".", *" ".join(NAMES).split()])
    tower = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    text = tower | {"vocab_size": len(words), "max_position_embeddings": 8, "bos_token_id": 0, "eos_token_id": 0}
    torch.manual_seed(0)
    model = SiglipModel(SiglipConfig(text_config=text, vision_config=tower | {"image_size": 48, "patch_size": 8}))
    for parameter in model.parameters():  # so that no weight is hidden behind a zero or a one
        parameter.data += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return model.eval()
