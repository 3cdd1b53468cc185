"""DINOv2-small (Oquab et al., 2023). Meta's file is in transformers' layout, and timm has the same network."""

from typing import Any

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

DINO = "facebook/dinov2-small"
REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
DIGEST = "ccd419ac811ea299eaedadf84b6a16cea1b17f326a19e5b2771218bbb38f47a4"
FACTS = dict(size=224, mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])

_DINO_NAMES = {  # transformers' name: timm's, replaced in this order
    "patch_embeddings.projection": "patch_embed.proj",
    "position_embeddings": "pos_embed",
    "embeddings.": "",
    "encoder.layer": "blocks",
    "attention.output.dense": "attn.proj",
    "attention.attention": "attn",
    "layer_scale": "ls",
    "lambda1": "gamma",
    "layernorm": "norm",
}


def dinov2(weights: str | None) -> Any:
    """Meta's DINOv2-small in timm's ViT, which differs only in how the weights are named."""
    import timm

    state = load_file(weights or hf_hub_download(DINO, "model.safetensors", revision=REVISION))
    for theirs, ours in _DINO_NAMES.items():
        state = {key.replace(theirs, ours): value for key, value in state.items()}
    for key in [key for key in state if "query" in key]:  # queries, keys and values become one matrix
        parts = [state.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        state[key.replace("query", "qkv")] = torch.cat(parts)
    del state["mask_token"]
    with torch.device("meta"):  # no time spent on random weights
        net: Any = timm.create_model("vit_small_patch14_dinov2", img_size=FACTS["size"])
    state = timm.models.vision_transformer.checkpoint_filter_fn(state, net, antialias=False)
    net.load_state_dict(state, assign=True)
    return net
