"""A photo becomes visual tokens, through a frozen backbone. CLIP and SigLIP can also put text in the same space.

photos.py opens the photo, backbones.py holds the networks, and cache.py keeps what they have computed.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from decap.cli import InputError, chunks, warn
from decap.images import cache
from decap.images.backbones import has_text_tower as has_text_tower
from decap.images.backbones import kind_of
from decap.images.backbones import proper_name as proper_name
from decap.images.dino import is_dinov2 as is_dinov2
from decap.images.photos import open_photo
from decap.images.pinned import CLIP as CLIP
from decap.images.pinned import DINO as DINO
from decap.images.pinned import OPENAI_MEAN, loading, root_cause
from decap.images.pinned import PINNED as PINNED
from decap.images.pinned import SIGLIP as SIGLIP

CPU_PHOTOS = 4  # at a time. More are slower, as their activations outgrow the memory that the allocator keeps at hand


def has_bf16(device: str | torch.device) -> bool:
    """Whether the hardware itself multiplies in bf16. A CPU that emulates it can be a hundred times slower."""
    kind = torch.device(device).type
    if kind == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    if hasattr(torch.cpu, "get_capabilities"):
        return kind == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return kind == "cpu" and torch.cpu._is_avx512_bf16_supported()  # all that an older torch offers


def autocast(device: str | torch.device) -> AbstractContextManager:
    """Half precision on a GPU. Anywhere else, it changes nothing."""
    if torch.device(device).type != "cuda":
        return nullcontext()
    return torch.autocast("cuda", torch.bfloat16 if has_bf16(device) else torch.float16)


class Backbone:
    """Frozen. Gives a token for the whole photo, then its patch tokens, pooled to `grid` by `grid` unless that is 0.

    With `joint`, the tokens lie in the space that the backbone shares with text. SigLIP's always do. A region is then
    an embedding like that of the whole, so a grid of 1 is the first token alone.
    """

    def __init__(
        self, name: str, grid: int, weights: str | None = None, device: str = "cpu", joint: bool = False
    ) -> None:
        self._start(proper_name(name, weights), grid, weights and str(weights), device, joint)

    def _start(
        self, name: str, grid: int, weights: str | None, device: str, joint: bool, may_pool: bool = True
    ) -> None:
        self.name = name
        self.grid = grid
        self.device = device
        self._on_cpu = torch.device(device).type == "cpu"
        self._text_rows: dict[Path, cache.Rows] = {}
        self._loading = partial(loading, name, weights)
        with self._loading():
            self._kind = kind_of(name, weights, joint)
            self.size, mean, std = self._kind.wants()
            sha256 = self._sha256()
            self._pools = may_pool and self._kind.has_only_registers()
        self.has_text = self._kind.has_text
        self._normalise_by(mean, std)
        # All that the features depend on. It names their cache.
        self.spec: dict[str, Any] = dict(name=name, sha256=sha256, grid=grid, shape=self._shape(), resize="squash")
        self.spec |= dict(size=self.size, mean=list(mean), std=list(std)) | self._kind.spec
        if self._pools:
            self.spec["whole"] = "mean"
        self.stored = self.spec | dict(file=weights and os.path.abspath(weights))  # in a checkpoint

    @classmethod
    def of(cls, spec: dict[str, Any], weights: str | None, device: str) -> "Backbone":
        """The very backbone that a model was trained with."""
        backbone = cls.__new__(cls)  # the name is taken as it stands: a stored `ViT-B/16` was trained with GELU
        file = str(weights) if weights else spec["file"]
        may_pool = "whole" in spec  # up to version 0.3, a model was trained on the first register
        backbone._start(spec["name"], spec["grid"], file, device, spec.get("joint", False), may_pool)
        if spec["file"] and spec["mean"] == OPENAI_MEAN:  # version 0.1 gave that to any open_clip file
            backbone._normalise_by(spec["mean"], spec["std"])
            for facts in backbone.spec, backbone.stored:
                facts.update(mean=spec["mean"], std=spec["std"])
        for key, value in backbone.spec.items():
            if spec[key] != value:
                raise InputError(f"{weights or spec['name']}: not this model's backbone (its {key} differs)")
        return backbone

    def pixels(self, path: Any) -> np.ndarray:
        """Of whatever `open_photo` takes. Squashed, not cropped, so that the model sees all that a caption may name."""
        photo = open_photo(path, at_least=2 * self.size if self._kind.takes_drafts else None)
        return np.asarray(photo.resize((self.size, self.size), Image.Resampling.BICUBIC))

    @torch.no_grad()
    def __call__(self, pixels: Sequence[np.ndarray]) -> Tensor:
        """Tokens (B, V, C), on the CPU and in float16, as the cache holds them."""
        x = torch.from_numpy(np.stack(pixels)).to(self.device)
        x = x.permute(0, 3, 1, 2) / 255  # (B, 3, size, size)
        x = (x - self.mean) / self.std
        with autocast(self.device):
            whole, grid = self.tokens(x.to(self._dtype))
        if self._pools:
            whole = grid.mean((2, 3))
        whole = whole[:, None].float().cpu()  # (B, 1, C)
        if self.has_text and self.grid == 1:
            return whole.half()
        grid = grid.float().cpu()  # (B, C, rows, columns)
        if 0 < self.grid < grid.shape[-1]:
            grid = F.adaptive_avg_pool2d(grid, self.grid)
        return torch.cat([whole, grid.flatten(2).mT], 1).half()

    def features(self, paths: list[Path], problems: dict[Path, str] | None = None) -> Iterator[tuple[Path, Tensor]]:
        """The tokens (V, C) of each photo that opens. The others are named in `problems`, or else in a warning."""
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            for chunk in chunks(paths, CPU_PHOTOS if self._on_cpu else 64):
                opening = {path: pool.submit(self.pixels, path) for path in chunk}
                opened = {}
                for path, job in opening.items():
                    try:
                        opened[path] = job.result()
                    except InputError as error:
                        if problems is None:
                            warn(error)
                        else:
                            problems[path] = str(error)
                if opened:
                    yield from zip(opened, self(list(opened.values())), strict=True)

    def embed(self, texts: Sequence[str], cache_dir: Path | None = None) -> Tensor:
        """Unit vectors (texts, C) in the photos' space. They pass through float16, so cached and live ones agree."""
        if not self.has_text:
            raise InputError(f"the backbone {self.name} has no text tower, or was made without joint=True")
        width = self.spec["shape"][-1]
        keys = [cache.key_of(text) for text in texts]
        text_of = dict(zip(keys, texts, strict=True))

        def compute(missing: list[bytes]) -> Iterator[tuple[bytes, np.ndarray]]:
            missing = sorted(missing, key=lambda key: len(text_of[key]))
            with tqdm(desc="texts", total=len(missing), disable=len(missing) < 500, mininterval=1) as bar:
                for chunk in chunks(missing, 16 if self._on_cpu else 256):
                    batch = [text_of[key].encode(errors="replace").decode() for key in chunk]  # no lone surrogates
                    yield from zip(chunk, self._text_tower(batch).half().numpy(), strict=True)
                    bar.update(len(chunk))

        if cache_dir is None:
            vectors = dict(compute(list(text_of)))
        else:
            file = self.text_file(cache_dir)
            rows = self._text_rows.setdefault(file, cache.Rows(file, np.float16, [width]))
            vectors = rows.get(text_of, compute)
        table = np.array([vectors[key] for key in keys], np.float32)
        return torch.from_numpy(table.reshape(len(keys), width))

    def text_file(self, cache_dir: Path) -> Path:
        """Where `embed` keeps its rows. They don't depend on the grid."""
        return cache.file_for([self.name, self.spec["sha256"]], cache_dir, ".texts")

    # The networks, each loaded when it is first needed.

    @cached_property
    def tokens(self) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
        """From normalised pixels to the whole photo (B, C) and its grid (B, C, rows, columns)."""
        with self._loading():
            self._kind.net.eval().to(self.device, self._dtype)
        return partial(self._kind.tokens, grid=self.grid)

    @cached_property
    def _text_tower(self) -> Callable[[Sequence[str]], Tensor]:
        with self._loading():
            return self._kind.text_tower(self.device, torch.bfloat16 if has_bf16(self.device) else torch.float32)

    @property
    def _dtype(self) -> torch.dtype:
        """Of the photo tower's weights."""
        return torch.bfloat16 if self._kind.takes_bf16 and self._on_cpu and has_bf16("cpu") else torch.float32

    # What the spec is made of.

    def _normalise_by(self, mean: Sequence[float], std: Sequence[float]) -> None:
        self.mean = torch.tensor(mean, device=self.device)[:, None, None]
        self.std = torch.tensor(std, device=self.device)[:, None, None]

    def _sha256(self) -> str:
        kind = self._kind
        if kind.weights:
            return cache.remembered_digest(" ".join([self.name, *kind.spec]), Path(kind.weights), kind.sha256)
        return kind.pinned.sha256 if kind.pinned else kind.sha256()

    def _shape(self) -> list[int]:
        pinned = self._kind.pinned
        if pinned:
            side = self.grid if 0 < self.grid < pinned.patches else pinned.patches
            return [1 if self.has_text and side == 1 else 1 + side**2, pinned.width]
        try:
            return list(self([np.zeros((self.size, self.size, 3), np.uint8)]).shape[1:])
        except Exception as error:
            raise InputError(f"--backbone {self.name}: it gives no grid of tokens ({root_cause(error)})") from error


def cached(backbone: Backbone, paths: Sequence[Path], cache_dir: Path) -> dict[Path, np.ndarray]:
    """The tokens of each photo that opens, through the cache. The others are named in a warning."""
    features = cache.Features(backbone, cache_dir)
    tokens = features.of(paths)
    for problem in features.problems.values():
        warn(problem)
    return tokens
