"""data.py's Backbone, with more networks (timm's, DINOv2), the regions of a joint CLIP, and the text towers.

photos.py opens a photo in any form, and cache.py keeps what the networks have computed.
"""

import inspect
import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from tqdm import tqdm

import data
from data import CLIP as CLIP
from data import SIGLIP as SIGLIP
from data import has_bf16, root_cause
from decap.cli import InputError, chunks, warn
from decap.images import cache, clip, dino, int8, siglip
from decap.images.dino import DINO as DINO
from decap.images.photos import open_photo

_JOINT_MODELS = r"ViT-[BLH][-/](14|16|32)(-336)?(-quickgelu)?(:.+)?"  # laid out as OpenAI's ViTs are
_OWN_WEIGHTS = "hf-hub:", "local-dir:"  # open_clip's names for a model that brings its weights


def has_text_tower(name: str) -> bool:
    """Whether the backbone can be `joint`. Nothing is loaded to find out."""
    return data.proper_name(name) == SIGLIP or bool(re.fullmatch(_JOINT_MODELS, name))


class Backbone(data.Backbone):
    def __init__(
        self, name: str, grid: int, weights: Any = None, device: str = "cpu", joint: bool = False, facts: Any = None
    ) -> None:
        if joint and not has_text_tower(name):
            raise InputError(f"the backbone {name} has no text tower. {CLIP} and {SIGLIP} have one")
        if weights and not os.path.isfile(weights):
            raise InputError(f"no weights for {name} ({weights}: no such file). Pass a file with --backbone-weights")
        self._text_rows: dict[Path, cache.Rows] = {}
        self._in_int8 = False
        super().__init__(name, grid, weights, device, joint, facts)

    @cached_property
    def for_checking(self) -> "Backbone":
        """SigLIP in int8, on a CPU without bf16, and otherwise this one. No blank gets its caption from it."""
        if self.name != SIGLIP or not int8.is_faster(self.device) or has_bf16(self.device):
            return self
        fast = type(self).of(self.stored, self.weights, self.device)
        fast._in_int8 = fast.spec["int8"] = True
        return fast

    def open(self, photo: Any, **sizes: Any) -> Image.Image:
        return open_photo(photo, **sizes)

    def tokens(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if self.spec.get("joint") and self.grid != 1:
            return clip.photo_tokens(self.visual, x.to(self.visual.proj), self.grid)
        if not self._is_timms:
            return super().tokens(x)
        try:
            whole, grid = _timm_tokens(self.visual, x)
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(f"--backbone {self.name}: it gives no grid of tokens ({root_cause(error)})") from error
        return grid.mean((2, 3)) if "whole" in self.spec else whole, grid

    # Text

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
                for chunk in chunks(missing, 16 if str(self.device) == "cpu" else 256):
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

    @cached_property
    def _text_tower(self) -> Callable[[Sequence[str]], Tensor]:
        tower = siglip.TextTower(self.towers.text, self.weights) if self.name == SIGLIP else clip.TextTower(self.towers)
        return tower.to(self.device, torch.bfloat16 if has_bf16(self.device) else torch.float32)

    # The networks

    @cached_property
    def _is_timms(self) -> bool:
        if self.name == "pixels" or ":" in self.name or has_text_tower(self.name):
            return False
        import timm  # takes seconds, so only when needed

        return self.name == DINO or timm.is_model(self.name.removeprefix("timm/"))

    def load(self) -> Any:
        if self.name == DINO:
            return SimpleNamespace(visual=dino.dinov2(self.weights))
        if self._is_timms:
            import timm

            local = dict(file=self.weights) if self.weights else None
            net = timm.create_model(self.name.removeprefix("timm/"), True, pretrained_cfg_overlay=local)
            return SimpleNamespace(visual=net)
        try:
            towers = super().load()
        except data.NeedsPackage:
            return _without_a_tag(self.name, self.weights)
        if self._in_int8:
            int8.convert(towers.visual.trunk)
        return towers

    def state_dict(self) -> dict[str, Tensor]:
        file = self._googles_file()
        return siglip.renamed(file) if file else super().state_dict()

    def _googles_file(self) -> str | None:
        return siglip.googles_file(self.weights) if self.name == SIGLIP else None

    def facts(self) -> dict[str, Any]:
        if self.name == SIGLIP:  # so that work which is cached loads no network
            side = self.grid if 0 < self.grid < 14 else 14
            return dict(shape=[1 if side == 1 else 1 + side**2, 768], size=224, mean=[0.5] * 3, std=[0.5] * 3)
        if self.name == DINO:
            return dino.FACTS
        if not self._is_timms:
            return super().facts() | (dict(joint=True) if self.has_text else {})
        net = self.towers.visual
        config = net.pretrained_cfg
        facts = dict(size=config["input_size"][-1], mean=list(config["mean"]), std=list(config["std"]))
        net = getattr(net, "embeds", net)  # where NaFlexViT keeps its tokens
        if getattr(net, "reg_token", None) is not None and getattr(net, "cls_token", None) is None:
            facts["whole"] = "mean"  # its first token is a register, which says little of the photo
        return facts

    def sha256(self) -> str:
        if not self.weights:
            return dino.DIGEST if self.name == DINO else super().sha256()
        name = f"{self.name} joint" if self.has_text and self.name != SIGLIP else self.name
        compute = partial(siglip.file_digest, self.weights) if self._googles_file() else super().sha256
        return cache.remembered_digest(name, Path(self.weights), compute)


def _timm_tokens(net: Any, x: Tensor) -> tuple[Tensor, Tensor]:
    """The last layer. Where it has no class token (a ResNet, CaiT), its mean stands for the whole photo."""
    last_layer = partial(net.forward_intermediates, x, indices=1, norm=True, intermediates_only=True)
    offers_prefix = "return_prefix_tokens" in inspect.signature(net.forward_intermediates).parameters
    if offers_prefix and getattr(net, "num_prefix_tokens", 0) > 0:
        grid, prefix = last_layer(return_prefix_tokens=True)[0]
        return prefix[:, 0], grid
    grid = last_layer()[0]
    return grid.mean((2, 3)), grid


def _without_a_tag(name: str, weights: str | None) -> Any:
    """An open_clip model that has no tag to say how its weights want their pixels."""
    import open_clip

    if name.startswith(_OWN_WEIGHTS):
        if weights:  # open_clip would pass over the file
            raise InputError(f"--backbone {name}: it brings its own weights, so leave out --backbone-weights")
        return open_clip.create_model(name, require_pretrained=True).eval()
    model, _, tag = name.replace("/", "-").partition(":")
    if open_clip.get_model_config(model) is None:
        raise InputError(f"--backbone {model}: no such backbone. Use {SIGLIP}, one of timm's, or open_clip's NAME:TAG")
    tags = open_clip.list_pretrained_tags_by_model(model)
    if tag or not weights:
        choices = f"use {model}:TAG, with one of {', '.join(tags)}" if tags else "pass a file with --backbone-weights"
        raise InputError(f"--backbone {model}: it has no weights tagged {tag or 'openai'}; {choices}")
    net = open_clip.create_model(model, weights, require_pretrained=True)
    configs = [open_clip.get_pretrained_cfg(model, each) for each in tags]
    if configs:
        net.visual.preprocess_cfg = configs[0]
    if any(other["mean"] != configs[0]["mean"] for other in configs):
        warn(f"{weights} is taken to want its pixels as {model}:{tags[0]} does. If it doesn't, name its tag")
    return net.eval()


def cached(backbone: Backbone, paths: Sequence[Path], cache_dir: Path) -> dict[Path, np.ndarray]:
    """The tokens of each photo that opens, through the cache. The others are named in a warning."""
    features = cache.Features(backbone, cache_dir, says_cost=True)
    tokens = features.of(paths)
    for problem in features.problems.values():
        warn(problem)
    return tokens
