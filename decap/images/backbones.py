"""One small object for each kind of frozen network that can see for DECap. `kind_of` picks it by the backbone's name.

Each says how it wants its pixels, turns them into tokens, and loads its network only when that is first needed.
"""

import inspect
import os
import re
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from data import clip_tokens, pixel_tokens
from decap.cli import InputError, warn
from decap.images import clip, siglip
from decap.images.dino import dinov2 as dinov2
from decap.images.dino import is_dinov2 as is_dinov2
from decap.images.pinned import CLIP as CLIP
from decap.images.pinned import CLIP_BOTH_TOWERS, root_cause
from decap.images.pinned import DINO as DINO
from decap.images.pinned import OPENAI_MEAN as OPENAI_MEAN
from decap.images.pinned import PINNED as PINNED
from decap.images.pinned import SIGLIP as SIGLIP
from decap.images.pinned import Pinned as Pinned
from decap.images.pinned import digest as digest
from decap.images.pinned import file_digest as file_digest
from decap.images.pinned import hub_file as hub_file

_TextTower = Callable[[Sequence[str]], Tensor]  # texts -> their unit vectors (texts, C), on the CPU
_OPENAI_MODELS = r"RN50(x4|x16|x64)?|RN101|ViT-B[-/](16|32)|ViT-L[-/]14(-336)?"
_JOINT_MODELS = r"ViT-[BLH][-/](14|16|32)(-336)?(-quickgelu)?(:.+)?"  # laid out as OpenAI's ViTs are
_PINNED_CLIP = r"ViT-B[-/]16(-quickgelu|(-quickgelu)?:openai)"


class _Input(NamedTuple):
    """How a network wants its pixels."""

    size: int
    mean: Sequence[float]
    std: Sequence[float]


class Kind:
    """What `vision.Backbone` asks of a network. One with `pinned` facts answers all but `tokens` without loading it."""

    pinned: Pinned | None = None
    has_text = False  # whether its tokens lie in one space with text
    spec: dict[str, Any] = {}  # what it adds to the backbone's spec
    takes_bf16 = False  # on a CPU. Most stay in fp32, so that their models' captions don't move
    takes_drafts = False  # whether a big JPEG may be decoded at a fraction of its size

    def __init__(self, name: str, weights: str | None) -> None:
        self.name = name
        self.weights = weights  # the user's own file

    @cached_property
    def net(self) -> Any:
        """The photo tower."""
        raise NotImplementedError

    def tokens(self, x: Tensor, grid: int) -> tuple[Tensor, Tensor]:
        """From normalised pixels to the whole photo (B, C) and its grid (B, C, rows, columns), still to be pooled."""
        return _timm_tokens(self.net, x)

    def wants(self) -> _Input:
        assert self.pinned
        return _Input(self.pinned.size, self.pinned.mean, self.pinned.std)

    def sha256(self) -> str:
        """Computed from the weights. So a file of another network is refused here."""
        return digest(self.net.state_dict().items())

    def text_tower(self, device: str, dtype: torch.dtype) -> _TextTower:
        raise NotImplementedError

    def has_only_registers(self) -> bool:
        """Whether it has no class token, so that its first token is a register, which says little of the photo."""
        if self.pinned or self.has_text:
            return False
        net = getattr(self.net, "trunk", self.net)
        net = getattr(net, "embeds", net)  # where NaFlexViT keeps them
        return getattr(net, "reg_token", None) is not None and getattr(net, "cls_token", None) is None


class _Pixels(Kind):
    """No network, for the toy data: the whole picture at half size, then its four quarters."""

    net = nn.Identity()

    def tokens(self, x: Tensor, grid: int) -> tuple[Tensor, Tensor]:
        return pixel_tokens(x)

    def wants(self) -> _Input:
        return _Input(32, [1.0] * 3, [1.0] * 3)


class _Dino(Kind):
    pinned = PINNED[DINO]

    def __init__(self, name: str, weights: str | None) -> None:
        super().__init__(name, weights)
        self.file = weights or hub_file(DINO)

    @cached_property
    def net(self) -> Any:
        return dinov2(self.file)


class _Siglip(Kind):
    pinned = PINNED[SIGLIP]
    has_text = takes_bf16 = takes_drafts = True

    def __init__(self, name: str, weights: str | None) -> None:
        super().__init__(name, weights)
        self.file = weights or hub_file(SIGLIP)

    @cached_property
    def net(self) -> Any:
        return siglip.photo_tower(self.file)

    def tokens(self, x: Tensor, grid: int) -> tuple[Tensor, Tensor]:
        return siglip.photo_tokens(self.net, x, grid)

    def sha256(self) -> str:
        self.net.eval()  # loads it
        return file_digest(self.file)  # both towers count

    def text_tower(self, device: str, dtype: torch.dtype) -> _TextTower:
        pieces: str | Path = Path(self.file).with_name("spiece.model")
        if not os.path.isfile(pieces):
            try:
                pieces = hub_file(SIGLIP, "spiece.model")
            except Exception as error:
                raise InputError(f"{pieces}: missing, and not downloaded ({root_cause(error)})") from error
        return siglip.TextTower(self.file, pieces, device, dtype)


class _Timm(Kind):
    @cached_property
    def net(self) -> Any:
        import timm

        local = dict(file=self.weights) if self.weights else None
        return timm.create_model(self.name.removeprefix("timm/"), True, pretrained_cfg_overlay=local)

    def wants(self) -> _Input:
        config = self.net.pretrained_cfg
        return _Input(config["input_size"][-1], config["mean"], config["std"])


class _OpenClip(Kind):
    """Any of open_clip's models, as the paper takes CLIP: the last layer, before the projection."""

    def __init__(self, name: str, weights: str | None) -> None:
        super().__init__(name, weights)
        if not weights and re.fullmatch(_PINNED_CLIP, name):
            self.pinned, self.file = PINNED[CLIP], hub_file(CLIP)

    def _load(self) -> Any:
        return clip.towers(CLIP, self.file) if self.pinned else _open_clip(self.name, self.weights)

    @cached_property
    def net(self) -> Any:
        return self._load().visual

    def tokens(self, x: Tensor, grid: int) -> tuple[Tensor, Tensor]:
        if hasattr(self.net, "trunk"):  # one of timm's, wrapped
            return _timm_tokens(self.net.trunk, x)
        return clip_tokens(self.net, x)

    def wants(self) -> _Input:
        if self.pinned:
            return super().wants()
        size, config = self.net.image_size, self.net.preprocess_cfg
        return _Input(size if isinstance(size, int) else size[0], config["mean"], config["std"])


class _JointClip(_OpenClip):
    """CLIP's tokens in the space that it shares with text."""

    has_text = True
    spec = dict(joint=True)

    def __init__(self, name: str, weights: str | None) -> None:
        super().__init__(name, weights)
        if self.pinned:
            self.pinned = self.pinned._replace(sha256=CLIP_BOTH_TOWERS, width=512)

    @cached_property
    def _towers(self) -> Any:
        return self._load().eval()

    @cached_property
    def net(self) -> Any:
        return self._towers.visual

    def tokens(self, x: Tensor, grid: int) -> tuple[Tensor, Tensor]:
        return clip.photo_tokens(self.net, x, grid)

    def sha256(self) -> str:
        return digest(sorted(self._towers.state_dict().items()))

    def text_tower(self, device: str, dtype: torch.dtype) -> _TextTower:
        return clip.TextTower(self._towers).to(device, dtype)


def proper_name(name: str, weights: str | None = None) -> str:
    """The name under which a backbone is stored. OpenAI's weights need QuickGELU, which open_clip's plain names lack.

    With a file of weights, only OpenAI's own spelling, with its slash, says that they are OpenAI's.
    """
    if re.fullmatch(_OPENAI_MODELS, name) and ("/" in name or not weights):
        return name.replace("/", "-") + "-quickgelu"
    return name


def has_text_tower(name: str) -> bool:
    """Whether the backbone can be `joint`. Nothing is loaded to find out."""
    return name == SIGLIP or bool(re.fullmatch(_JOINT_MODELS, name))


def kind_of(name: str, weights: str | None, joint: bool = False) -> Kind:
    if joint and not has_text_tower(name):
        raise InputError(f"the backbone {name} has no text tower. {CLIP} and {SIGLIP} have one")
    if name == "pixels":
        return _Pixels(name, None)
    if weights and not os.path.isfile(weights):
        raise FileNotFoundError("there is no such file")
    if name in (DINO, SIGLIP):
        return {DINO: _Dino, SIGLIP: _Siglip}[name](name, weights)
    if has_text_tower(name):
        return (_JointClip if joint else _OpenClip)(name, weights)
    import timm  # takes seconds, so only when needed

    is_timms = ":" not in name and timm.is_model(name.removeprefix("timm/"))
    return (_Timm if is_timms else _OpenClip)(name, weights)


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


def _open_clip(name: str, weights: str | None) -> Any:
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
    return open_clip.create_model_from_pretrained(
        model,
        source,
        force_quick_gelu=bool(tag) and config.get("quick_gelu", False),
        image_mean=config.get("mean"),
        image_std=config.get("std"),
        return_transform=False,
    )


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
