"""The frozen networks that can see for DECap: where their weights come from, and how each turns pixels into tokens."""

import hashlib
import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

from decap.cli import InputError, warn

CLIP = "ViT-B-16-quickgelu"  # the paper's. Plain ViT-B-16 has the wrong activation for OpenAI's weights.
DINO = "facebook/dinov2-small"
SIGLIP = "google/siglip-base-patch16-224"
OPENAI_MEAN = [0.48145466, 0.4578275, 0.40821073]

_Tokens = Callable[[Tensor], tuple[Tensor, Tensor]]  # pixels -> the whole photo (B, C), a grid (B, C, rows, columns)
_Network = tuple[nn.Module, _Tokens, int, Sequence[float], Sequence[float]]  # ..., the input's size, mean and std


class Pinned(NamedTuple):
    """All that we need to know of a backbone before it has a photo to look at."""

    revision: str
    megabytes: int
    sha256: str  # as `digest` gives it
    width: int
    patches: int  # along one side
    mean: list[float]
    std: list[float]
    size: int = 224


PINNED = {
    SIGLIP: Pinned(
        revision="7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
        megabytes=813,
        sha256="0affd08fe12786e4d0a5154c7a81200e4f30e120a15f3959d4a260232062bf23",
        width=768,
        patches=14,
        mean=[0.5, 0.5, 0.5],
        std=[0.5, 0.5, 0.5],
    ),
    DINO: Pinned(
        revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
        megabytes=88,
        sha256="ccd419ac811ea299eaedadf84b6a16cea1b17f326a19e5b2771218bbb38f47a4",
        width=384,
        patches=16,
        mean=[0.485, 0.456, 0.406],
        std=[0.229, 0.224, 0.225],
    ),
}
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


def hub_file(name: str, file: str = "model.safetensors") -> str:
    """A file of a pinned backbone. A commit never changes, so the hub's client takes a cached one without asking."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    pinned = PINNED[name]
    stored = try_to_load_from_cache(name, file, revision=pinned.revision)
    if isinstance(stored, str):
        return stored
    if file == "model.safetensors":
        warn(f"downloading {name} ({pinned.megabytes} MB), once")
    return hf_hub_download(name, file, revision=pinned.revision)


def digest(tensors: Iterable[tuple[str, Tensor]]) -> str:
    """Tells one set of weights from another, whatever kind of file they came in."""
    sha256 = hashlib.sha256()
    for key, value in tensors:
        if key != "pos_embed":  # resized on loading, so its last bits differ between machines
            sha256.update(value.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return sha256.hexdigest()


def file_digest(file: str) -> str:
    with safe_open(file, "pt") as stored:
        return digest((key, stored.get_tensor(key)) for key in sorted(stored.keys()))


def is_dinov2(file: str | Path) -> bool:
    """Whether a file holds DINOv2's weights, by the names in its header."""
    try:
        with safe_open(file, "pt") as stored:
            return {"embeddings.mask_token", "encoder.layer.0.layer_scale1.lambda1"} <= set(stored.keys())
    except (OSError, SafetensorError):
        return False


def dinov2(weights: str | None) -> Any:
    """Meta's DINOv2-small in timm's ViT, which differs only in how the weights are named."""
    import timm

    state = load_file(weights or hub_file(DINO))
    for theirs, ours in _DINO_NAMES.items():
        state = {key.replace(theirs, ours): value for key, value in state.items()}
    for key in [key for key in state if "query" in key]:  # queries, keys and values become one matrix
        parts = [state.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        state[key.replace("query", "qkv")] = torch.cat(parts)
    del state["mask_token"]
    with torch.device("meta"):  # no time spent on random weights
        net: Any = timm.create_model("vit_small_patch14_dinov2", img_size=PINNED[DINO].size)
    state = timm.models.vision_transformer.checkpoint_filter_fn(state, net, antialias=False)
    net.load_state_dict(state, assign=True)
    return net


def network(name: str, weights: str | None) -> _Network:
    """A backbone, its function from pixels to (class token, grid of patch tokens), and its input size, mean and std."""
    net: Any
    if name == "pixels":
        return nn.Identity(), _pixel_tokens, 32, [1.0] * 3, [1.0] * 3
    if name == DINO:
        net, pinned = dinov2(weights), PINNED[DINO]
        return net, partial(_timm_tokens, net), pinned.size, pinned.mean, pinned.std
    import timm  # takes seconds, so only when needed

    if ":" not in name and timm.is_model(name.removeprefix("timm/")):
        local = dict(file=weights) if weights else None
        net = timm.create_model(name.removeprefix("timm/"), True, pretrained_cfg_overlay=local)
        config = net.pretrained_cfg
        return net, partial(_timm_tokens, net), config["input_size"][-1], config["mean"], config["std"]
    return _open_clip(name, weights)


def _pixel_tokens(x: Tensor) -> tuple[Tensor, Tensor]:
    """The whole picture at half size, then its four quarters."""
    whole = F.avg_pool2d(x, 2).flatten(1)
    quarters = F.unfold(x, 16, stride=16).unflatten(2, (2, 2))
    return whole, quarters


def _timm_tokens(net: Any, x: Tensor) -> tuple[Tensor, Tensor]:
    """The last layer. Where it has no class token (a ResNet, CaiT), its mean stands for the whole photo."""
    last_layer = partial(net.forward_intermediates, x, indices=1, norm=True, intermediates_only=True)
    offers_prefix = "return_prefix_tokens" in inspect.signature(net.forward_intermediates).parameters
    prefix_tokens = getattr(net, "num_prefix_tokens", 0)
    if offers_prefix and prefix_tokens > 0:
        grid, prefix = last_layer(return_prefix_tokens=True)[0]
        return prefix[:, 0], grid
    grid = last_layer()[0]
    return grid.mean((2, 3)), grid


def _clip_tokens(net: Any, x: Tensor) -> tuple[Tensor, Tensor]:
    if hasattr(net, "trunk"):  # one of timm's, wrapped
        return _timm_tokens(net.trunk, x)
    out = net.forward_intermediates(
        x, indices=1, normalize_intermediates=True, intermediates_only=True, output_extra_tokens=True
    )
    grid = out["image_intermediates"][0]
    if "image_intermediates_prefix" in out:
        return out["image_intermediates_prefix"][0][:, 0], grid
    return grid.mean((2, 3)), grid


def _open_clip(name: str, weights: str | None) -> _Network:
    """open_clip's NAME:TAG. The tag says how the weights want their pixels, which a file of weights doesn't."""
    import open_clip

    if name.startswith(("hf-hub:", "local-dir:")):
        if weights:  # open_clip would pass over the file
            raise InputError(f"--backbone {name}: it brings its own weights, so leave out --backbone-weights")
        model, tag, source, config = name, "", None, {}
    else:
        model, _, tag = name.replace("/", "-").partition(":")
        source = weights or tag or "openai"
        config = _tag_config(model, tag, weights)
    net = open_clip.create_model_from_pretrained(
        model,
        source,
        force_quick_gelu=bool(tag) and config.get("quick_gelu", False),
        image_mean=config.get("mean"),
        image_std=config.get("std"),
        return_transform=False,
    ).visual
    size = net.image_size if isinstance(net.image_size, int) else net.image_size[0]
    return net, partial(_clip_tokens, net), size, net.preprocess_cfg["mean"], net.preprocess_cfg["std"]


def _tag_config(model: str, tag: str, weights: str | None) -> dict[str, Any]:
    import open_clip

    if open_clip.get_model_config(model) is None:
        raise InputError(f"--backbone {model}: no such backbone. Use {SIGLIP}, one of timm's, or open_clip's NAME:TAG")
    tags = open_clip.list_pretrained_tags_by_model(model)
    config = open_clip.get_pretrained_cfg(model, tag or "openai")
    if config:
        return config
    if tag or not weights:
        choices = f"use {model}:TAG, with one of {', '.join(tags)}" if tags else "pass a file with --backbone-weights"
        raise InputError(f"--backbone {model}: it has no weights tagged {tag or 'openai'}; {choices}")
    if not tags:
        return {}
    configs = [open_clip.get_pretrained_cfg(model, each) for each in tags]
    if any(other["mean"] != configs[0]["mean"] for other in configs):
        warn(f"{weights} is taken to want its pixels as {model}:{tags[0]} does. If it doesn't, name its tag")
    return configs[0]
