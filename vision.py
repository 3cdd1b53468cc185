"""A photo becomes visual tokens: opening it, the frozen backbone, and the feature cache on disk."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from filelock import FileLock
from PIL import Image
from torch import Tensor, nn
from tqdm import tqdm

from cli import InputError, chunks, warn
from photos import open_photo

CLIP = "ViT-B-16-quickgelu"  # the paper's. Plain ViT-B-16 has the wrong activation for OpenAI's weights.
DINO = "facebook/dinov2-small"


def dinov2(weights: str | None) -> Any:
    """Meta's DINOv2-small in timm's ViT, which differs only in how the weights are named."""
    import timm
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    state = load_file(weights or hf_hub_download(DINO, "model.safetensors"))
    for theirs, ours in {
        "patch_embeddings.projection": "patch_embed.proj", "position_embeddings": "pos_embed", "embeddings.": "",
        "encoder.layer": "blocks", "attention.output.dense": "attn.proj", "attention.attention": "attn",
        "layer_scale": "ls", "lambda1": "gamma", "layernorm": "norm",
    }.items():  # fmt: skip
        state = {key.replace(theirs, ours): value for key, value in state.items()}
    for key in [key for key in state if "query" in key]:
        parts = [state.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        state[key.replace("query", "qkv")] = torch.cat(parts)
    del state["mask_token"]
    with torch.device("meta"):  # no time spent on random weights
        net: Any = timm.create_model("vit_small_patch14_dinov2", img_size=224)
    net.load_state_dict(timm.models.vision_transformer.checkpoint_filter_fn(state, net, antialias=False), assign=True)
    return net


def network(name: str, weights: str | None) -> tuple[nn.Module, Callable, int, Sequence[float], Sequence[float]]:
    """A backbone, its function from pixels to (class token, grid of patch tokens), and its input size, mean and std."""
    if name == "pixels":  # the whole picture at half size, then its four quarters

        def patches(x: Tensor) -> tuple[Tensor, Tensor]:
            return F.avg_pool2d(x, 2).flatten(1), F.unfold(x, 16, stride=16).unflatten(2, (2, 2))

        return nn.Identity(), patches, 32, [1.0] * 3, [1.0] * 3
    import timm  # takes seconds, so only when needed

    net: Any
    if name == DINO or timm.is_model(name := name.removeprefix("timm/")):
        local = weights and dict(file=weights)
        net = dinov2(weights) if name == DINO else timm.create_model(name, True, pretrained_cfg_overlay=local or None)
        config = net.pretrained_cfg

        def tokens(x: Tensor) -> tuple[Tensor, Tensor]:
            grid = net.forward_intermediates(x, indices=1, norm=True, intermediates_only=True, **extra)[0]
            return (grid[1][:, 0], grid[0]) if isinstance(grid, tuple) else (grid.mean((2, 3)), grid)

        extra = dict(return_prefix_tokens=True) if getattr(net, "num_prefix_tokens", 0) else {}
        return net, tokens, 224 if name == DINO else config["input_size"][-1], config["mean"], config["std"]
    import open_clip

    net = open_clip.create_model_from_pretrained(name, weights or "openai", return_transform=False).visual

    def clip_tokens(x: Tensor) -> tuple[Tensor, Tensor]:
        out = net.forward_intermediates(x, indices=1, normalize_intermediates=True, output_extra_tokens=True)
        return out["image_intermediates_prefix"][0][:, 0], out["image_intermediates"][0]

    return net, clip_tokens, net.image_size[0], net.preprocess_cfg["mean"], net.preprocess_cfg["std"]


class Backbone:
    """Frozen. Gives a photo's class token and its patch tokens, pooled to `grid` by `grid` unless that is 0."""

    def __init__(self, name: str, grid: int, weights: str | None = None, device: str = "cpu") -> None:
        try:
            net, self.tokens, self.size, mean, std = network(name, weights)
        except Exception as error:  # each library has its own errors
            cause = f"{weights or name}: {str(error).strip().partition(chr(10))[0][:150]}"
            raise InputError(f"no weights for {name} ({cause}). Pass a local file with --backbone-weights") from error
        digest = hashlib.sha256()
        for key, value in net.eval().state_dict().items():
            if key != "pos_embed":  # resized on loading, so its last bits differ between machines
                digest.update(value.contiguous().numpy().data)
        net.to(device)
        self.grid, self.device = grid, device
        self.mean, self.std = (torch.tensor(v, device=device)[:, None, None] for v in (mean, std))
        shape = list(self([np.zeros((self.size, self.size, 3), np.uint8)]).shape[1:])
        # All that the features depend on. It names their cache.
        self.spec: dict[str, Any] = dict(name=name, sha256=digest.hexdigest(), grid=grid, shape=shape)
        self.spec |= dict(resize="squash", size=self.size, mean=list(mean), std=list(std))
        self.stored = self.spec | dict(file=weights and os.path.abspath(weights))  # in a checkpoint

    @classmethod
    def of(cls, spec: dict[str, Any], weights: str | None, device: str) -> "Backbone":
        """The very backbone that a model was trained with."""
        backbone = cls(spec["name"], spec["grid"], weights or spec["file"], device)
        if differing := [key for key, value in backbone.spec.items() if spec[key] != value]:
            raise InputError(f"{weights or spec['name']}: not this model's backbone (its {differing[0]} differs)")
        return backbone

    def pixels(self, path: Path) -> np.ndarray:
        """Squashed, not cropped, so that the model sees all that a caption may mention."""
        return np.asarray(open_photo(path).resize((self.size, self.size), Image.Resampling.BICUBIC))

    @torch.no_grad()
    def __call__(self, pixels: Sequence[np.ndarray]) -> Tensor:
        x = torch.from_numpy(np.stack(pixels)).to(self.device).permute(0, 3, 1, 2) / 255
        whole, grid = self.tokens((x - self.mean) / self.std)  # (B, C), (B, C, rows, columns)
        if 0 < self.grid < grid.shape[-1]:
            grid = F.adaptive_avg_pool2d(grid.cpu(), self.grid)
        return torch.cat([whole[:, None].cpu(), grid.flatten(2).mT.cpu()], 1).half()  # as the cache holds them

    def features(self, paths: list[Path]) -> Iterator[tuple[Path, Tensor]]:
        """The tokens (V, C) of each photo that opens. The others are named in a warning."""

        def pixels(path: Path) -> np.ndarray | None:
            try:
                return self.pixels(path)
            except InputError as error:
                warn(error)
                return None

        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            for chunk in chunks(paths, 8 if self.device == "cpu" else 64):
                opened = {path: x for path, x in zip(chunk, pool.map(pixels, chunk), strict=True) if x is not None}
                if opened:
                    yield from zip(opened, self(list(opened.values())), strict=True)


def photo_stamp(path: Path) -> bytes:
    stat = path.stat()  # ctime moves with any write, even one that puts mtime back
    facts = os.path.abspath(path), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    return hashlib.sha256(ascii(facts).encode()).hexdigest().encode()


def cached(backbone: Backbone, paths: Sequence[Path], cache_dir: Path) -> dict[Path, np.ndarray]:
    """Each readable photo's tokens, memory-mapped. Only photos that are new or changed go through the backbone.

    The cache is one file of rows (the photo's stamp, its tokens) that only grows, so a kill costs at most a row.
    """
    cache_dir.mkdir(parents=True, exist_ok=True)
    file = cache_dir / f"{hashlib.sha256(json.dumps(backbone.spec).encode()).hexdigest()[:16]}.features"
    row = np.dtype([("tokens", np.float16, tuple(backbone.spec["shape"])), ("stamp", "S64")])
    stamps = {path: photo_stamp(path) for path in paths}
    try:
        lock = FileLock(f"{file}.lock").acquire(blocking=False)
    except TimeoutError:
        warn(f"waiting for another process that is using {cache_dir}")
        lock = FileLock(f"{file}.lock").acquire()
    with lock, file.open("ab+", buffering=0) as out:
        index, count = {}, file.stat().st_size // row.itemsize
        out.truncate(count * row.itemsize)
        for i in range(count):
            out.seek((i + 1) * row.itemsize - 64)
            index[out.read(64)] = i
        new = [path for path, stamp in stamps.items() if stamp not in index]
        if (need := len(new) * row.itemsize) > shutil.disk_usage(cache_dir).free:
            raise InputError(f"{cache_dir}: no room for {need / 1e9:.1f} GB of features. See --cache-dir and --grid")
        for path, tokens in tqdm(backbone.features(new), "features", len(new), disable=not new, mininterval=1):
            if out.write(tokens.numpy().tobytes() + stamps[path]) < row.itemsize:
                raise InputError(f"{cache_dir}: the disk is full")
            index[stamps[path]], count = count, count + 1
    rows = np.asarray(np.memmap(file, row, "r", shape=count) if count else np.empty(0, row))["tokens"]
    return {path: rows[index[stamp]] for path, stamp in stamps.items() if stamp in index}
