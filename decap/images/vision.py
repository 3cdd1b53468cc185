"""A photo becomes visual tokens, through a frozen backbone. SigLIP also puts text in the same space.

photos.py opens the photo, backbones.py and siglip.py hold the networks, and cache.py keeps what they have computed.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from tqdm import tqdm

from decap.cli import InputError, chunks, warn
from decap.images import backbones, cache, siglip
from decap.images.backbones import CLIP as CLIP
from decap.images.backbones import DINO as DINO
from decap.images.backbones import PINNED, SIGLIP
from decap.images.backbones import is_dinov2 as is_dinov2
from decap.images.photos import open_photo

CPU_PHOTOS = 4  # at a time. More are slower, as their activations outgrow the memory that the allocator keeps at hand


def has_bf16(device: str | torch.device) -> bool:
    """Whether the hardware itself multiplies in bf16. A CPU that emulates it can be a hundred times slower."""
    kind = torch.device(device).type
    if kind == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return kind == "cpu" and torch.cpu._is_avx512_bf16_supported()


def autocast(device: str | torch.device) -> AbstractContextManager:
    """Half precision on a GPU. Anywhere else, it changes nothing."""
    if torch.device(device).type != "cuda":
        return nullcontext()
    return torch.autocast("cuda", torch.bfloat16 if has_bf16(device) else torch.float16)


@contextmanager
def _loading(name: str, file: str | Path | None) -> Iterator[None]:
    """Each library has its own errors. They become one line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = f"{file or name}: {_first_line(error)}"
        raise InputError(f"no weights for {name} ({cause}). Pass a local file with --backbone-weights") from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:150]


class Backbone:
    """Frozen. Gives a token for the whole photo, then its patch tokens, pooled to `grid` by `grid` unless that is 0.

    SigLIP's regions are embeddings like that of the whole, so its grid of 1 is the first token alone.
    """

    def __init__(self, name: str, grid: int, weights: str | None = None, device: str = "cpu") -> None:
        self.name = name
        self.grid = grid
        self.device = device
        self.has_text = name == SIGLIP
        self._on_cpu = torch.device(device).type == "cpu"
        self._weights = weights and str(weights)
        self._text_rows: dict[Path, cache.Rows] = {}
        mean: Sequence[float]
        std: Sequence[float]
        with _loading(name, weights):
            if weights and name != "pixels" and not os.path.isfile(weights):
                raise FileNotFoundError("there is no such file")
            if name in PINNED:  # its network is loaded only once there is a photo to look at
                self._weights = self._weights or backbones.hub_file(name)
                size, mean, std = PINNED[name].size, PINNED[name].mean, PINNED[name].std
            else:
                size, mean, std = self._network[2:]
            sha256 = self._sha256(local=bool(weights))
        self.size = size
        self._normalise_by(mean, std)
        # All that the features depend on. It names their cache.
        self.spec: dict[str, Any] = dict(name=name, sha256=sha256, grid=grid, shape=self._shape(), resize="squash")
        self.spec |= dict(size=self.size, mean=list(mean), std=list(std))
        self.stored = self.spec | dict(file=weights and os.path.abspath(weights))  # in a checkpoint

    @classmethod
    def of(cls, spec: dict[str, Any], weights: str | None, device: str) -> "Backbone":
        """The very backbone that a model was trained with."""
        backbone = cls(spec["name"], spec["grid"], weights or spec["file"], device)
        if spec["file"] and spec["mean"] == backbones.OPENAI_MEAN:  # version 0.1 gave that to any open_clip file
            backbone._normalise_by(spec["mean"], spec["std"])
            for facts in backbone.spec, backbone.stored:
                facts.update(mean=spec["mean"], std=spec["std"])
        for key, value in backbone.spec.items():
            if spec[key] != value:
                raise InputError(f"{weights or spec['name']}: not this model's backbone (its {key} differs)")
        return backbone

    def pixels(self, path: Path) -> np.ndarray:
        """Squashed, not cropped, so that the model sees all that a caption may mention."""
        photo = open_photo(path, at_least=2 * self.size if self.name == SIGLIP else None)
        return np.asarray(photo.resize((self.size, self.size), Image.Resampling.BICUBIC))

    @torch.no_grad()
    def __call__(self, pixels: Sequence[np.ndarray]) -> Tensor:
        """Tokens (B, V, C), on the CPU and in float16, as the cache holds them."""
        x = torch.from_numpy(np.stack(pixels)).to(self.device)
        x = x.permute(0, 3, 1, 2) / 255  # (B, 3, size, size)
        x = (x - self.mean) / self.std
        with autocast(self.device):
            whole, grid = self.tokens(x.to(self._dtype))
        whole = whole[:, None].float().cpu()  # (B, 1, C)
        if self.name == SIGLIP and self.grid == 1:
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
            raise InputError(f"the backbone {self.name} has no text tower. {SIGLIP} has one")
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
        net, tokens = self._network[:2]
        net.eval().to(self.device, self._dtype)
        return tokens

    @cached_property
    def _network(self) -> tuple[nn.Module, Callable, int, Sequence[float], Sequence[float]]:
        with _loading(self.name, self._weights):
            if self.name != SIGLIP:
                return backbones.network(self.name, self._weights)
            tower = siglip.photo_tower(str(self._weights))
        pinned = PINNED[SIGLIP]
        return tower, partial(siglip.photo_tokens, tower, grid=self.grid), pinned.size, pinned.mean, pinned.std

    @cached_property
    def _text_tower(self) -> Any:
        file = Path(str(self._weights))
        pieces: str | Path = file.with_name("spiece.model")
        if not os.path.isfile(pieces):
            try:
                pieces = backbones.hub_file(SIGLIP, "spiece.model")
            except Exception as error:
                raise InputError(f"{pieces}: missing, and not downloaded ({_first_line(error)})") from error
        dtype = torch.bfloat16 if has_bf16(self.device) else torch.float32
        with _loading(self.name, file):
            return siglip.TextTower(file, pieces, self.device, dtype)

    @property
    def _dtype(self) -> torch.dtype:
        """Of the photo tower's weights. The other backbones stay in fp32, so that their models' captions don't move."""
        if self.name == SIGLIP and self._on_cpu and has_bf16("cpu"):
            return torch.bfloat16
        return torch.float32

    # What the spec is made of.

    def _normalise_by(self, mean: Sequence[float], std: Sequence[float]) -> None:
        self.mean = torch.tensor(mean, device=self.device)[:, None, None]
        self.std = torch.tensor(std, device=self.device)[:, None, None]

    def _sha256(self, local: bool) -> str:
        def compute() -> str:
            net = self._network[0]  # so a file of another network is refused here
            if self.name == SIGLIP:  # both towers count
                return backbones.file_digest(str(self._weights))
            return backbones.digest(net.state_dict().items())

        if local and self.name != "pixels":
            return cache.remembered_digest(self.name, Path(str(self._weights)), compute)
        return PINNED[self.name].sha256 if self.name in PINNED else compute()

    def _shape(self) -> list[int]:
        if self.name in PINNED:
            pinned = PINNED[self.name]
            side = self.grid if 0 < self.grid < pinned.patches else pinned.patches
            return [1 if self.name == SIGLIP and side == 1 else 1 + side**2, pinned.width]
        try:
            return list(self([np.zeros((self.size, self.size, 3), np.uint8)]).shape[1:])
        except Exception as error:
            raise InputError(f"--backbone {self.name}: it gives no grid of tokens ({_first_line(error)})") from error


def cached(backbone: Backbone, paths: Sequence[Path], cache_dir: Path) -> dict[Path, np.ndarray]:
    """The tokens of each photo that opens, through the cache. The others are named in a warning."""
    features = cache.Features(backbone, cache_dir)
    tokens = features.of(paths)
    for problem in features.problems.values():
        warn(problem)
    return tokens
