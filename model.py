"""The network (paper, section 3.3): a Transformer encoder with Edit-FC and Language-FC, and its checkpoint.

Shapes: B captions, L positions ([START] and the words), V visual tokens, D the width, H heads.
"""

import io
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cli import InputError, atomic, chunks
from noise import OPS
from settings import Settings
from text import GLUE, PAD, SPECIALS, Vocabulary

FORMAT = 1  # of the checkpoint: docs/reference.md


def sinusoid(n: Tensor, width: int) -> Tensor:
    angles = n[..., None] * torch.exp(torch.arange(0, width, 2, device=n.device) * (-math.log(10_000) / width))
    return torch.cat([angles.sin(), angles.cos()], -1)


class Block(nn.Module):
    """Self-attention and co-attention in one softmax: each word attends to the photo and to all the words."""

    def __init__(self, s: Settings) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(s.width), nn.LayerNorm(s.width)
        self.qkv, self.out = nn.Linear(s.width, 3 * s.width, bias=False), nn.Linear(s.width, s.width, bias=False)
        self.up, self.down = nn.Linear(s.width, s.mlp, bias=False), nn.Linear(s.mlp, s.width, bias=False)

    def forward(self, x: Tensor, photo_k: Tensor, photo_v: Tensor, bias: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm1(x)).chunk(3, -1)  # (B, L, D)
        k, v = torch.cat([photo_k, k], 1), torch.cat([photo_v, v], 1)  # (B, V + L, D)
        q, k, v = (z.unflatten(-1, (bias.shape[1], -1)).transpose(1, 2) for z in (q, k, v))  # (B, H, ..., D/H)
        y = F.scaled_dot_product_attention(q, k, v, bias)
        x = x + self.out(y.transpose(1, 2).flatten(2))
        return x + self.down(self.up(self.norm2(x)).relu_())


class DECap(nn.Module):
    def __init__(self, s: Settings, vocabulary: Vocabulary, backbone: dict[str, Any]) -> None:
        super().__init__()
        self.settings, self.vocabulary, self.backbone = s, vocabulary, backbone
        self.heads = max(4, s.width // 64)
        tokens, channels = backbone["shape"]
        self.visual = nn.Sequential(
            nn.LayerNorm(channels, elementwise_affine=False),
            nn.Dropout(s.dropout),
            nn.Linear(channels, s.width),
            nn.ReLU(),
        )
        self.visual_position = nn.Parameter(0.1 * torch.randn(tokens, s.width))
        self.visual_norm = nn.LayerNorm(s.width)
        self.visual_kv = nn.Linear(s.width, (2 * s.layers + 1) * s.width, bias=False)
        self.segment = nn.Parameter(torch.zeros(s.width))  # the words'; the photo's is part of visual_position
        self.blocks = nn.ModuleList(Block(s) for _ in range(s.layers))
        self.norm = nn.LayerNorm(s.width)
        self.edit_fc = nn.Linear(s.width, len(OPS))
        self.language_fc = nn.Linear(s.width, len(vocabulary.words))  # its weights are the word embeddings too
        counts = torch.tensor([1] * len(SPECIALS) + list(vocabulary.counts.values()))
        self.log_frequency = nn.Buffer((counts / counts.sum()).log(), persistent=False)
        self.content = nn.Buffer(torch.tensor([w not in GLUE for w in vocabulary.words]), persistent=False)
        self.language_fc.bias.data.copy_(self.log_frequency)

    def see(self, features: Tensor) -> Tensor:
        """The photos' side, computed once for all steps: (B, V, each block's keys and values, then the gist)."""
        return self.visual_kv(self.visual_norm(self.visual(features.float()) + self.visual_position))

    def attention_bias(self, ids: Tensor) -> Tensor:
        """Hides the padding. With `local`, heads look left and right in turn, each pair further than the last."""
        at, head = torch.arange(ids.shape[1], device=ids.device), torch.arange(self.heads, device=ids.device)
        head = head[:, None, None]
        bias = (at - at[:, None] + 1 - head % 2 * 2).abs() * 0.2 ** (head // 2) * -self.settings.local  # (H, L, L)
        bias = torch.where(ids[:, None, None] == PAD, -math.inf, bias)
        return F.pad(bias, (len(self.visual_position), 0))  # (B, H, L, V + L)

    def encode(self, photos: Tensor, ids: Tensor, t: Tensor) -> Tensor:
        """Hidden states (B, L, D) of the word ids (B, L) at the steps t (B)."""
        width, bias = self.settings.width, self.attention_bias(ids)
        *kv, gist = photos.split(width, -1)
        x = F.embedding(ids, self.language_fc.weight) * width**0.5 + gist[:, :1] * self.settings.gist
        x = x + (sinusoid(torch.arange(ids.shape[1], device=ids.device), width) + self.segment)
        if self.settings.timed:
            x = x + sinusoid(t, width).flip(-1)[:, None]  # flipped, or step 3 at word 5 would equal step 5 at word 3
        for block, (k, v) in zip(self.blocks, chunks(kv, 2), strict=True):
            x = block(x, k, v, bias)
        return self.norm(x)

    def forward(self, features: Tensor, ids: Tensor, t: Tensor, asked: Tensor) -> tuple[Tensor, Tensor]:
        """Edit logits at all B·L positions, and word logits at those of them that are `asked`."""
        x = self.encode(self.see(features), ids, t).flatten(0, 1)
        return self.edit_fc(x), self.language_fc(x.index_select(0, asked))


def save_checkpoint(path: Path, model: DECap, **training: Any) -> None:
    state = dict(format=FORMAT, settings=asdict(model.settings), vocabulary=model.vocabulary.counts)
    buffer = io.BytesIO()  # so that a full disk is an OSError, which torch.save would disguise
    torch.save(state | dict(backbone=model.backbone, weights=model.state_dict(), training=training), buffer)
    with atomic(path) as part:
        part.write_bytes(buffer.getbuffer())


def load_checkpoint(path: Path) -> tuple[DECap, dict[str, Any]]:
    """The model, on the CPU, and what training stored with it."""
    with path.open("rb") as file:
        try:
            state = torch.load(file, map_location="cpu", weights_only=True)
            if state["format"] > FORMAT:
                raise InputError(f"{path}: checkpoint format {state['format']} needs a newer DECap")
            model = DECap(Settings(**state["settings"]), Vocabulary(state["vocabulary"]), state["backbone"])
            model.load_state_dict(state["weights"])
            return model.eval(), state["training"]
        except InputError:
            raise
        except Exception as error:  # a damaged file can raise nearly anything
            raise InputError(f"{path}: damaged, or not a DECap checkpoint ({type(error).__name__})") from error
