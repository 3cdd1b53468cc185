"""SigLIP (Zhai et al., 2023): a photo tower and a text tower that share one space.

Google's file is in transformers' layout. open_clip has the same network under other names, so we rename the weights.
"""

import string
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sentencepiece
import torch
import torch.nn.functional as F
from safetensors import safe_open
from torch import Tensor

from decap.images import regions

CONTEXT = 64  # the text tower reads its last position, so it needs exactly this many tokens, padding included
SIDE = 14  # patches along each side of a photo
END = 1  # the token that ends a text, and pads it

PHOTO_NAMES = {  # transformers' name: open_clip's, replaced in this order
    "vision_model.": "trunk.",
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
    "text_model.": "",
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


def _weights(file: str | Path, prefix: str, names: dict[str, str]) -> dict[str, Tensor]:
    """One tower's weights, under open_clip's names."""
    with safe_open(file, "pt") as stored:
        state = {key: stored.get_tensor(key) for key in stored.keys() if key.startswith(prefix)}
    for key in [key for key in state if "q_proj" in key]:  # queries, keys and values become one matrix
        parts = [state.pop(key.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        state[key.replace("q_proj.", "in_proj_")] = torch.cat(parts)
    for theirs, ours in names.items():
        state = {key.replace(theirs, ours): value for key, value in state.items()}
    return state


def _empty_towers() -> Any:
    import open_clip  # takes seconds, so only when needed

    config = open_clip.get_model_config("ViT-B-16-SigLIP")
    with torch.device("meta"):  # no time spent on random weights
        return open_clip.CustomTextCLIP(config["embed_dim"], config["vision_cfg"], config["text_cfg"]).eval()


def photo_tower(file: str | Path) -> Any:
    state = _weights(file, "vision_model.", PHOTO_NAMES)
    state["trunk.pos_embed"] = state["trunk.pos_embed"][None]
    for kind in "weight", "bias":
        query, key, value = state.pop(f"trunk.attn_pool.qkv.{kind}").chunk(3)
        state[f"trunk.attn_pool.q.{kind}"] = query
        state[f"trunk.attn_pool.kv.{kind}"] = torch.cat([key, value])
    tower = _empty_towers().visual
    tower.load_state_dict(state, assign=True)
    return tower.trunk


def photo_tokens(tower: Any, pixels: Tensor, grid: int) -> tuple[Tensor, Tensor]:
    """The photo's embedding (B, C), and those of its `grid` by `grid` regions (B, C, grid, grid).

    The tower's own head pools each region, so regions can be compared with words too. Grid 0 keeps the raw patches.
    """
    patches = tower.forward_features(pixels)  # (B, 196, C)
    if not 0 < grid < SIDE:
        return tower.attn_pool(patches), patches.mT.unflatten(-1, (SIDE, SIDE))
    head = tower.attn_pool
    keys, values = head.kv(patches).chunk(2, -1)
    x = head.proj(regions.attend(head.q(head.latent), keys, values, head.num_heads, regions.masks(SIDE, grid)))
    return regions.whole_and_grid(x + head.mlp(head.norm(x)), grid)


class TextTower:
    def __init__(self, file: str | Path, pieces: str | Path, device: str, dtype: torch.dtype) -> None:
        self.net = _empty_towers().text
        self.net.load_state_dict(_weights(file, "text_model.", TEXT_NAMES), assign=True)
        self.net.to(device, dtype)
        self.pieces = sentencepiece.SentencePieceProcessor(model_file=str(pieces))
        self.device = device

    def tokenize(self, text: str) -> list[int]:
        plain = text.lower().translate(str.maketrans("", "", string.punctuation))
        ids = self.pieces.encode(" ".join(plain.split()))[: CONTEXT - 1]
        return ids + [END] * (CONTEXT - len(ids))

    @torch.no_grad()
    def __call__(self, texts: Sequence[str]) -> Tensor:
        """Unit vectors (texts, C), on the CPU."""
        ids = torch.tensor([self.tokenize(text) for text in texts], device=self.device)
        return F.normalize(self.net(ids).float(), dim=-1).cpu()
