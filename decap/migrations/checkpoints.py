"""Checkpoints with `gist`, such as assets/flickr8k.pt: the photo's first token is added to each word."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from data import Vocabulary
from model import DECap, Settings, read_checkpoint, restored


@dataclass
class GistSettings(Settings):
    gist: int = 1


class GistDECap(DECap):
    settings: GistSettings

    def __init__(self, s: Settings, vocabulary: Vocabulary, backbone: dict[str, Any]) -> None:
        super().__init__(s, vocabulary, backbone)
        self.visual_kv = nn.Linear(s.width, (2 * s.layers + 1) * s.width, bias=False)  # the last D are the gist

    def see(self, features: Tensor) -> Tensor:
        """The tokens' gists go between the keys and values and the evidence."""
        photos, tokens, width = super().see(features), len(self.visual_position), self.settings.width
        both = photos[:, : tokens * self.visual_kv.out_features].unflatten(1, (tokens, -1))
        return torch.cat([both[..., :-width].flatten(1), both[..., -width:].flatten(1), self.word_evidence(photos)], 1)

    def embed(self, photos: Tensor, ids: Tensor, t: Tensor) -> Tensor:
        width = self.settings.width
        first = len(self.visual_position) * 2 * self.settings.layers * width
        return super().embed(photos, ids, t) + self.settings.gist * photos[:, None, first : first + width]


def load_checkpoint(path: str | Path) -> tuple[DECap, dict[str, Any]]:
    state = read_checkpoint(path)
    return restored(GistDECap, GistSettings, state, path), state["training"]
