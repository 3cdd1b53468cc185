"""The network (paper, section 3.3): a Transformer encoder with Edit-FC and Language-FC.

Its settings come before it, and the checkpoint after it.

Shapes: B captions, L positions ([START] and the words), W words in the vocabulary, D the width, H heads;
P photos of V visual tokens with C channels. Each photo serves B / P captions in a row, so that they can share it.
"""

import io
import math
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from data import GLUE, MAX_WORDS, PAD, SPECIALS, InputError, Vocabulary, atomic, needs_package, package
from noise import OPS, Noise

# The settings


@dataclass
class Settings(Noise):
    """With T, α, β and γ from noise.py. Each is a flag of train.py, and is stored in the checkpoint."""

    layers: int = 3
    width: int = 256
    mlp: int = 512  # the inner size of a block's MLP
    dropout: float = 0.0  # on the photo's features
    epochs: int = 30
    batch_size: int = 64  # over all processes
    lr: float = 2e-3  # at its peak
    warmup: int = 100  # steps to reach it
    decay: float = 0.0  # Adam's weight decay
    min_count: int = 1  # rarer words are unknown
    seed: int = 0  # of the weights, the order and the noise
    length: int = 10  # the random words that writing starts from
    # Without these three the model writes "a train train train". Each has its reason where it is used, and 0 is off.
    frequent: int = 1  # draw random words as often as the captions use them: noise.random_words
    paced: int = 1  # apply the surest edits first: sample.surest_first
    repeat: float = 3.0  # the penalty on writing a word again: sample.penalise_repeats
    sure: float = 1.0  # with `paced`, an edit that is more confident than this need not wait

    LEAST: ClassVar[dict[str, float]] = dict(  # or else 0
        T=1, alpha=0.01, layers=1, width=64, mlp=1, epochs=1, batch_size=1, warmup=1, min_count=1, length=1
    )
    MOST: ClassVar[dict[str, float]] = dict(
        T=1000, dropout=0.9, seed=2**63 - 1, length=MAX_WORDS, frequent=1, paced=1, sure=1
    )

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            least, most = self.LEAST.get(name, 0), self.MOST.get(name, math.inf)
            if not least <= value <= most:
                raise InputError(f"--{name.replace('_', '-')} must be from {least} to {most}")
        if self.width % 64:
            raise InputError("--width must be a multiple of 64")

    @property
    def heads(self) -> int:
        return max(4, self.width // 64)


# A run's settings are those above, then its size's, then its data set's, and last its flags.
SIZES: dict[str, dict[str, Any]] = {
    "tiny": dict(layers=2, width=128, mlp=256, lr=3e-3),
    "small": dict(layers=3, width=256, mlp=512),
    # The paper gives the depth, the learning rate and the epochs. Width, batch size and warm-up are ours.
    "base": dict(layers=12, width=768, mlp=3072, lr=1e-4, epochs=50, batch_size=256, warmup=1000),
}
DATASETS: dict[str, dict[str, Any]] = {
    "coco_ee": dict(size="base"),
    "flickr30k_ee": dict(size="base", T=6),
    "coco": dict(size="base"),
    "flickr30k": dict(size="base"),
    "flickr8k": dict(size="small", min_count=3, batch_size=128),
    "shapes": dict(size="tiny", epochs=14, sure=0.25),  # a picture has one right caption, so few edits need wait
    "scenes": dict(size="tiny", epochs=6, batch_size=32, lr=2e-3),
}


# The network


def sinusoid(n: Tensor, width: int) -> Tensor:
    """The usual encoding (..., width) of positions, or of steps."""
    exponents = torch.arange(0, width, 2, device=n.device)
    frequencies = torch.exp(exponents * (-math.log(10_000) / width))
    angles = n[..., None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], -1)


def _photo_then_words(photo: Tensor, words: Tensor, heads: int) -> Tensor:
    """Keys or values (B, H, V + L, D/H), from the photos' (P, V, D) and the words' (B, L, D)."""
    words = words.unflatten(0, (len(photo), -1))  # (P, B/P, L, D)
    photo = photo[:, None].expand(-1, words.shape[1], -1, -1)  # (P, B/P, V, D)
    both = torch.cat([photo, words], 2).flatten(0, 1)  # (B, V + L, D)
    return both.unflatten(-1, (heads, -1)).transpose(1, 2)


class Block(nn.Module):
    """Self-attention and co-attention in one softmax: each word attends to the photo and to all the words."""

    def __init__(self, s: Settings) -> None:
        super().__init__()
        self.heads = s.heads
        self.norm1 = nn.LayerNorm(s.width)
        self.norm2 = nn.LayerNorm(s.width)
        self.qkv = nn.Linear(s.width, 3 * s.width, bias=False)
        self.out = nn.Linear(s.width, s.width, bias=False)
        self.up = nn.Linear(s.width, s.mlp, bias=False)
        self.down = nn.Linear(s.mlp, s.width, bias=False)

    def forward(self, x: Tensor, photo_k: Tensor, photo_v: Tensor, bias: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm1(x)).chunk(3, -1)  # (B, L, D)
        q = q.unflatten(-1, (self.heads, -1)).transpose(1, 2)  # (B, H, L, D/H)
        k = _photo_then_words(photo_k, k, self.heads)
        v = _photo_then_words(photo_v, v, self.heads)
        if q.is_mps:  # its attention is reported to go wrong on short queries that aren't contiguous
            q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        y = F.scaled_dot_product_attention(q, k, v, bias)
        x = x + self.out(y.transpose(1, 2).flatten(2))
        return x + self.down(self.up(self.norm2(x)).relu_())


class DECap(nn.Module):
    def __init__(self, s: Settings, vocabulary: Vocabulary, backbone: dict[str, Any]) -> None:
        super().__init__()  # Adam's saved state goes by position, so new layers go last
        self.settings = s
        self.vocabulary = vocabulary
        self.backbone = backbone  # what the features come from
        tokens, channels = backbone["shape"]

        self.visual = nn.Sequential(
            nn.LayerNorm(channels, elementwise_affine=False),
            nn.Dropout(s.dropout),
            nn.Linear(channels, s.width),
            nn.ReLU(),
        )
        self.visual_position = nn.Parameter(0.1 * torch.randn(tokens, s.width))
        self.visual_norm = nn.LayerNorm(s.width)
        self.visual_kv = nn.Linear(s.width, (2 * s.layers + 1) * s.width, bias=False)  # one D is spare, for `embed`
        self.segment = nn.Parameter(torch.zeros(s.width))  # the words'; the photo's is part of visual_position
        self.blocks = nn.ModuleList(Block(s) for _ in range(s.layers))
        self.norm = nn.LayerNorm(s.width)
        self.edit_fc = nn.Linear(s.width, len(OPS))
        self.language_fc = nn.Linear(s.width, len(vocabulary.words))  # its weights are the word embeddings too

        counts = torch.tensor([1] * len(SPECIALS) + list(vocabulary.counts.values()))
        self.log_frequency = nn.Buffer((counts / counts.sum()).log(), persistent=False)
        self.language_fc.bias.data.copy_(self.log_frequency)  # so that it starts out knowing which words are common
        self.content = nn.Buffer(torch.tensor([word not in GLUE for word in vocabulary.words]), persistent=False)

    def see(self, features: Tensor) -> Tensor:
        """Each block's keys and values (P, V, ...) for the photos' features (P, V, C).

        The paper updates the visual tokens in each block. Ours stay as they are, so that they serve all the steps.
        """
        tokens = self.visual_norm(self.visual(features.float()) + self.visual_position)  # (P, V, D)
        return self.visual_kv(tokens)

    def embed(self, photos: Tensor, ids: Tensor, t: Tensor) -> Tensor:
        """The word tokens (B, L, D): the sum of the word's embedding, its position, its segment and the step t."""
        width = self.settings.width
        positions = torch.arange(ids.shape[1], device=ids.device)
        x = F.embedding(ids, self.language_fc.weight) * width**0.5
        return x + (sinusoid(positions, width) + self.segment) + self.embed_step(t)[:, None]

    def embed_step(self, t: Tensor) -> Tensor:
        """(B, D). It is flipped, or step 3 at word 5 would equal step 5 at word 3."""
        return sinusoid(t, self.settings.width).flip(-1)

    def attention_bias(self, ids: Tensor) -> Tensor:
        """(B, 1, 1, V + L), which hides the padding."""
        hidden = torch.where(ids == PAD, -math.inf, 0.0)
        return F.pad(hidden, (len(self.visual_position), 0))[:, None, None]

    def encode(self, photos: Tensor, ids: Tensor, t: Tensor) -> Tensor:
        """Hidden states (B, L, D) of the word ids (B, L) at the steps t (B), beside the photos that `see` gave."""
        x = self.embed(photos, ids, t)
        bias = self.attention_bias(ids)
        kv = photos.split(self.settings.width, -1)
        for i, block in enumerate(self.blocks):
            x = block(x, kv[2 * i], kv[2 * i + 1], bias)
        return self.norm(x)

    def word_logits(self, h: Tensor, photos: Tensor, owners: Tensor) -> Tensor:
        """Language-FC: (N, W) from hidden states (N, D). A subclass may look again at each one's photo, in `owners`."""
        return self.language_fc(h)

    def forward(self, features: Tensor, ids: Tensor, t: Tensor, asked: Tensor) -> tuple[Tensor, Tensor]:
        """Figure 3: Edit-FC's logits at all B·L positions, and Language-FC's at those of them that are `asked`."""
        photos = self.see(features)
        h = self.encode(photos, ids, t).flatten(0, 1)  # (B·L, D)
        return self.edit_fc(h), self.word_logits(h.index_select(0, asked), photos, asked // ids.shape[1])

    def stored(self) -> dict[str, Any]:
        """What a checkpoint holds of it."""
        facts = dict(settings=asdict(self.settings), vocabulary=self.vocabulary.counts, backbone=self.backbone)
        return dict(facts, weights=self.state_dict())


def padded(rows: list[list[int]], filler: int) -> Tensor:
    """(B, L), from rows of any lengths."""
    longest = max(map(len, rows))
    filled = [row + [filler] * (longest - len(row)) for row in rows]
    return torch.from_numpy(np.array(filled, np.int64))


def best_device(device: str | None = None) -> str:
    if device is None:
        return "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    try:
        chosen = torch.device(device)
        if chosen.type == "cuda":  # asked without opening it: under torchrun, each process may open only its own
            assert (chosen.index or 0) < torch.cuda.device_count()
        else:
            torch.zeros(1, device=chosen)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"--device {device}: there is none here") from error
    return device


# The checkpoint

FORMAT = 4
PLAIN = dict(timed=1, regions=1, local=0, gist=0, evidence=0, told=0)  # at these settings, decap/ builds this network


def save_checkpoint(path: Path, model: DECap, **training: Any) -> None:
    buffer = io.BytesIO()  # so that a full disk is an OSError, which torch.save would disguise
    torch.save(dict(format=FORMAT, **model.stored(), training=training), buffer)
    with atomic(path) as part:
        part.write_bytes(buffer.getbuffer())


def load_checkpoint(path: str | Path) -> tuple[Any, dict[str, Any]]:
    """The model, on the CPU, and what training stored with it. Beside the package, it is of the package's subclass."""
    ours = package("recipe.network")
    with open(path, "rb") as file:
        try:
            state = torch.load(file, map_location="cpu", weights_only=True)
            if state["format"] > FORMAT:
                raise InputError(f"{path}: checkpoint format {state['format']} needs a newer DECap")
            model = ours.model_of(state, path) if ours else _model_of(state, path)
            model.load_state_dict(state["weights"])
            return model.eval(), state["training"]
        except InputError:
            raise
        except Exception as error:  # a damaged file can raise nearly anything
            raise InputError(f"{path}: damaged, or not a DECap checkpoint ({type(error).__name__})") from error


def _model_of(state: dict[str, Any], path: str | Path) -> DECap:
    stored = dict(frequent=0) | state["settings"]  # before format 4, random words were drawn evenly
    if any(stored.get(name, value) != value for name, value in PLAIN.items()):
        needs_package(f"{path} is not of the paper's recipe, so it")
    s = Settings(**{field.name: stored[field.name] for field in fields(Settings) if field.name in stored})
    return DECap(s, Vocabulary(state["vocabulary"]), state["backbone"])
