"""SigLIP's text tower (Zhai et al., 2023), and its weights from Google's file, which is in transformers' layout."""

import string
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sentencepiece
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

from data import PINNED, SIGLIP, InputError, digest, root_cause

REVISION = "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"  # of Google's repository, which has the word pieces
CONTEXT = 64  # the text tower reads its last position, so it needs exactly this many tokens, padding included
END = 1  # the token that ends a text, and pads it


class TextTower(nn.Module):
    def __init__(self, net: Any, weights: str | None) -> None:
        super().__init__()
        self.net = net
        file = Path(weights or "").parent / "spiece.model"
        if not (weights and file.is_file()):
            try:
                file = Path(hf_hub_download(SIGLIP, file.name, revision=REVISION))
            except Exception as error:
                raise InputError(f"{SIGLIP}: its {file.name} was not downloaded ({root_cause(error)})") from error
        self.pieces = sentencepiece.SentencePieceProcessor(model_file=str(file))

    def tokenize(self, text: str) -> list[int]:
        plain = text.lower().translate(str.maketrans("", "", string.punctuation))
        ids = self.pieces.encode(" ".join(plain.split()))[: CONTEXT - 1]
        return ids + [END] * (CONTEXT - len(ids))

    @torch.no_grad()
    def forward(self, texts: Sequence[str]) -> Tensor:
        """Unit vectors (texts, C), on the CPU."""
        ids = torch.tensor([self.tokenize(text) for text in texts], device=self.net.positional_embedding.device)
        return F.normalize(self.net(ids).float(), dim=-1).cpu()


# Google's file. No library reads it into open_clip's network

PHOTO_NAMES = {  # transformers' name: open_clip's, replaced in this order
    "vision_model.": "visual.trunk.",
    "embeddings.patch_embedding": "patch_embed.proj",
    "embeddings.position_embedding.weight": "pos_embed",
    "encoder.layers": "blocks",
    "layer_norm": "norm",
    "self_attn.out_proj": "attn.proj",
    "self_attn.in_proj_": "attn.qkv.",
    "post_layernorm": "norm",
    "head.probe": "attn_pool.latent",
    "head.attention.in_proj_": "attn_pool.qkv.",
    "head.attention.out_proj": "attn_pool.proj",
    "head.layernorm": "attn_pool.norm",
    "head.mlp": "attn_pool.mlp",
}
TEXT_NAMES = {
    "text_model.": "text.",
    "embeddings.position_embedding.weight": "positional_embedding",
    "embeddings.": "",
    "encoder.layers": "transformer.resblocks",
    "final_layer_norm": "ln_final",
    "layer_norm": "ln_",
    "self_attn": "attn",
    "fc1": "c_fc",
    "fc2": "c_proj",
    "head": "text_projection",
}


def googles_file(weights: str | None) -> str | None:
    """The user's file, if it has that layout. Without one, Google's own where the hub's cache has it and no other."""
    if not weights:
        repository, commit = PINNED[SIGLIP]
        ours = try_to_load_from_cache(repository, "open_clip_model.safetensors", revision=commit)
        theirs = try_to_load_from_cache(SIGLIP, "model.safetensors", revision=REVISION)
        return theirs if isinstance(theirs, str) and not isinstance(ours, str) else None
    try:
        with safe_open(weights, "pt") as stored:
            return weights if "vision_model.head.probe" in stored.keys() else None
    except (OSError, SafetensorError):
        return None


def file_digest(file: str) -> str:
    return digest(sorted(load_file(file).items()))


def renamed(file: str) -> dict[str, Tensor]:
    theirs = load_file(file)
    for key in [key for key in theirs if "q_proj" in key]:  # queries, keys and values become one matrix
        parts = [theirs.pop(key.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        theirs[key.replace("q_proj.", "in_proj_")] = torch.cat(parts)
    state = {}
    for key, weight in theirs.items():
        for old, new in (TEXT_NAMES if key.startswith("text_model.") else PHOTO_NAMES).items():
            key = key.replace(old, new)
        state[key] = weight.squeeze() if key.startswith("logit_") else weight
    state["visual.trunk.pos_embed"] = state["visual.trunk.pos_embed"][None]
    head = "visual.trunk.attn_pool"
    for kind in "weight", "bias":
        state[f"{head}.q.{kind}"], state[f"{head}.kv.{kind}"] = state.pop(f"{head}.qkv.{kind}").split([768, 2 * 768])
    return state
