"""model.py's network with our additions. Each has a setting, and with all of them off it is the paper's.

Shapes are those of model.py.
"""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from data import PAD, START, Vocabulary
from decap.cli import InputError, some
from decap.migrations.checkpoints import BEFORE_IT_EXISTED
from decap.recipe.evidence import Evidence
from decap.settings import Settings
from model import DECap, padded


class OurDECap(DECap):
    settings: Settings

    def __init__(self, s: Settings, vocabulary: Vocabulary, backbone: dict[str, Any]) -> None:
        tokens, channels = backbone["shape"]
        super().__init__(s, vocabulary, dict(shape=[tokens if s.regions else 1, channels]))
        self.backbone = backbone
        self.judge: dict[str, Tensor] | None = None  # the weights of checking/judge.py, once they are fitted
        self.evidence = Evidence(len(vocabulary.words), tokens, channels) if s.evidence else None
        if self.evidence:
            self.evidence_in = nn.Linear(1, s.width, bias=False)  # tells a word how well it suits the photo
            self.evidence_out = nn.Linear(s.width, 1)  # how much the evidence counts in choosing a new word
            nn.init.zeros_(self.evidence_out.weight)
            nn.init.ones_(self.evidence_out.bias)

    def see(self, features: Tensor) -> Tensor:
        """With `evidence`, a token also holds its own centred features, after its keys and values."""
        features = features[:, : len(self.visual_position)].float()
        if not self.evidence:
            return super().see(features)
        features = self.evidence.centred_photos(features)
        seen = super().see(features)
        return torch.cat([seen, features.to(seen.dtype)], -1)

    def embed(self, photos: Tensor, ids: Tensor, t: Tensor) -> Tensor:
        x = super().embed(photos, ids, t)
        drafts = len(ids) // len(photos)
        if self.settings.gist:
            end = self.visual_kv.out_features
            x = x + photos[:, :1, end - self.settings.width : end].repeat_interleave(drafts, 0)
        if self.evidence:
            centred = self._centred(photos).repeat_interleave(drafts, 0)
            x = x + self.evidence_in(self.evidence.of(centred, ids))
        return x

    def embed_step(self, t: Tensor) -> Tensor:
        return super().embed_step(t) if self.settings.timed else self.segment.new_zeros(1, 1)

    def attention_bias(self, ids: Tensor) -> Tensor:
        """(B, H, L, V + L). With `local`, heads look left and right in turn, ever further."""
        if not self.settings.local:
            return super().attention_bias(ids)
        at = torch.arange(ids.shape[1], device=ids.device)
        head = torch.arange(self.settings.heads, device=ids.device)[:, None, None]
        favourite = at[:, None] - 1 + 2 * (head % 2)  # (H, L, 1): the word before, or the word after
        nearness = -(0.2 ** (head // 2)) * (at - favourite).abs()  # (H, L, L)
        return super().attention_bias(ids) + F.pad(nearness, (len(self.visual_position), 0))

    def word_logits(self, h: Tensor, photos: Tensor, owners: Tensor) -> Tensor:
        logits = super().word_logits(h, photos, owners)
        if not self.evidence:
            return logits
        return torch.addcmul(logits, self.evidence_out(h), self.word_evidence(photos).index_select(0, owners))

    def stored(self) -> dict[str, Any]:
        return super().stored() | dict(judge=self.judge)

    # For those who weigh words, and don't sample them.

    def word_evidence(self, photos: Tensor) -> Tensor:
        """(P, W): how well each word suits each photo. A model without `evidence` gives zeros, (P, 1)."""
        if self.evidence:
            return self.evidence(self._centred(photos))
        return photos.new_zeros(len(photos), 1)

    def logits_given(self, h: Tensor, evidence: Tensor) -> Tensor:
        """Language-FC's logits (..., W), from hidden states (..., D) and any evidence (..., W)."""
        logits = self.language_fc(h)
        return torch.addcmul(logits, self.evidence_out(h), evidence) if self.evidence else logits

    def ids_of(self, captions: list[list[str]]) -> Tensor:
        """(B, L), on the model's device: [START], then the words."""
        return padded([[START, *self.vocabulary.encode(x)] for x in captions], PAD).to(self.segment.device)

    def _centred(self, photos: Tensor) -> Tensor:
        return photos[:, 0, self.visual_kv.out_features :]  # (P, C)


def model_of(state: dict[str, Any], path: str | Path) -> OurDECap:
    """For model.load_checkpoint, which puts in the weights."""
    foreign = [name for name in state["settings"] if name not in Settings.__dataclass_fields__]
    if foreign:
        raise InputError(f"{path}: has the setting {some(foreign)}, which this DECap lacks. Is it from a fork?")
    settings = Settings(**BEFORE_IT_EXISTED | state["settings"])
    model = OurDECap(settings, Vocabulary(state["vocabulary"]), state["backbone"])
    model.judge = state.get("judge")
    return model
