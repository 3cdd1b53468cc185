"""The network (paper, section 3.3): a Transformer encoder with Edit-FC and Language-FC.

After it come captions and edits as tensors, and the checkpoint. `--recipe paper` sets `evidence`, `gist` and `local` to
0, so you can pass over the lines that they guard.

Shapes: B captions, L positions ([START] and the words), W words in the vocabulary, D the width, H heads;
P photos of V visual tokens with C channels. Each photo serves B / P captions in a row, so that drafts can share it.
"""

import io
import math
from collections.abc import Collection, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from decap.cli import InputError, atomic, some
from decap.english.text import GLUE, MAX_WORDS, PAD, RANDOM, SPECIALS, START, Vocabulary
from decap.migrations.checkpoints import BEFORE_IT_EXISTED
from decap.recipe.evidence import Evidence
from decap.settings import Settings
from noise import EFFECTS, KEEP, OPS, Edit

FORMAT = 3  # of the checkpoint: docs/reference.md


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
        self.norm1 = nn.LayerNorm(s.width)
        self.norm2 = nn.LayerNorm(s.width)
        self.qkv = nn.Linear(s.width, 3 * s.width, bias=False)
        self.out = nn.Linear(s.width, s.width, bias=False)
        self.up = nn.Linear(s.width, s.mlp, bias=False)
        self.down = nn.Linear(s.mlp, s.width, bias=False)

    def forward(self, x: Tensor, photo_k: Tensor, photo_v: Tensor, bias: Tensor) -> Tensor:
        heads = bias.shape[1]
        q, k, v = self.qkv(self.norm1(x)).chunk(3, -1)  # (B, L, D)
        q = q.unflatten(-1, (heads, -1)).transpose(1, 2)  # (B, H, L, D/H)
        k = _photo_then_words(photo_k, k, heads)
        v = _photo_then_words(photo_v, v, heads)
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
        self.backbone = backbone
        self.judge: dict[str, Tensor] | None = None  # the weights of decap/checking/judge.py, once they are fitted
        self.heads = max(4, s.width // 64)
        tokens, channels = backbone["shape"]

        self.visual = nn.Sequential(
            nn.LayerNorm(channels, elementwise_affine=False),
            nn.Dropout(s.dropout),
            nn.Linear(channels, s.width),
            nn.ReLU(),
        )
        self.visual_position = nn.Parameter(0.1 * torch.randn(tokens if s.regions else 1, s.width))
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

        self.evidence = Evidence(len(vocabulary.words), tokens, channels) if s.evidence else None
        if self.evidence:
            self.evidence_in = nn.Linear(1, s.width, bias=False)  # tells a word how well it suits the photo
            self.evidence_out = nn.Linear(s.width, 1)  # how much the evidence counts in choosing a new word
            nn.init.zeros_(self.evidence_out.weight)
            nn.init.ones_(self.evidence_out.bias)

    def see(self, features: Tensor) -> Tensor:
        """The photos' side (P, V, ...), computed once for all steps.

        A token holds each block's key and value, then the gist, then (with `evidence`) its own centred features.
        """
        features = features[:, : len(self.visual_position)].float()
        if self.evidence:
            features = self.evidence.centred_photos(features)
        tokens = self.visual_norm(self.visual(features) + self.visual_position)  # (P, V, D)
        seen = self.visual_kv(tokens)
        if self.evidence:
            seen = torch.cat([seen, features.to(seen.dtype)], -1)
        return seen

    def attention_bias(self, ids: Tensor) -> Tensor:
        """(B, H, L, V + L). Hides the padding. With `local`, heads look left and right in turn, ever further."""
        at = torch.arange(ids.shape[1], device=ids.device)
        head = torch.arange(self.heads, device=ids.device)[:, None, None]
        favourite = at[:, None] - 1 + 2 * (head % 2)  # (H, L, 1): the word before, or the word after
        slope = self.settings.local * 0.2 ** (head // 2)
        bias = -slope * (at - favourite).abs()  # (H, L, L)
        bias = torch.where(ids[:, None, None] == PAD, -math.inf, bias)
        return F.pad(bias, (len(self.visual_position), 0))

    def encode(self, photos: Tensor, ids: Tensor, t: Tensor) -> Tensor:
        """Hidden states (B, L, D) of the word ids (B, L) at the steps t (B), beside the photos that `see` gave."""
        s = self.settings
        *kv, gist = photos[..., : self.visual_kv.out_features].split(s.width, -1)
        drafts = len(ids) // len(photos)
        positions = torch.arange(ids.shape[1], device=ids.device)

        x = F.embedding(ids, self.language_fc.weight) * s.width**0.5
        if s.gist:
            x = x + gist[:, :1].repeat_interleave(drafts, 0)
        x = x + (sinusoid(positions, s.width) + self.segment)
        if s.timed:
            x = x + sinusoid(t, s.width).flip(-1)[:, None]  # flipped, or step 3 at word 5 would equal step 5 at word 3
        if self.evidence:
            centred = self._centred(photos).repeat_interleave(drafts, 0)
            x = x + self.evidence_in(self.evidence.of(centred, ids))

        bias = self.attention_bias(ids)
        for block, k, v in zip(self.blocks, kv[0::2], kv[1::2], strict=True):
            x = block(x, k, v, bias)
        return self.norm(x)

    def _centred(self, photos: Tensor) -> Tensor:
        return photos[:, 0, self.visual_kv.out_features :]  # (P, C)

    def word_evidence(self, photos: Tensor) -> Tensor:
        """(P, W): how well each word suits each photo. A model without `evidence` gives zeros, (P, 1)."""
        if self.evidence:
            return self.evidence(self._centred(photos))
        return photos.new_zeros(len(photos), 1)

    def word_logits(self, h: Tensor, evidence: Tensor) -> Tensor:
        """Language-FC: (..., W), from hidden states (..., D) and the `word_evidence` of their photos."""
        return self.with_evidence(self.language_fc(h), h, evidence)

    def with_evidence(self, logits: Tensor, h: Tensor, evidence: Tensor) -> Tensor:
        """Each position decides how much the evidence counts."""
        return torch.addcmul(logits, self.evidence_out(h), evidence) if self.evidence else logits

    def forward(self, features: Tensor, ids: Tensor, t: Tensor, asked: Tensor) -> tuple[Tensor, Tensor]:
        """Edit logits at all B·L positions, and word logits at those of them that are `asked`."""
        photos = self.see(features)
        h = self.encode(photos, ids, t).flatten(0, 1)  # (B·L, D)
        evidence = self.word_evidence(photos).index_select(0, asked // ids.shape[1])
        return self.edit_fc(h), self.word_logits(h.index_select(0, asked), evidence)


# Captions and their edits as tensors: the state of sample.py, which can stay on the device.
# Position 0 is [START], and <pad> fills a row after its last word.

NOWHERE = math.inf


def padded(rows: list[list[int]], filler: int) -> Tensor:
    longest = max(map(len, rows))
    filled = [row + [filler] * (longest - len(row)) for row in rows]
    return torch.from_numpy(np.array(filled, np.int64))


def mask_of(positions: Sequence[Collection[int]], like: Tensor) -> Tensor:
    """(B, L), true at each row's `positions`."""
    mask = np.zeros(like.shape, bool)
    for row, places in zip(mask, positions, strict=True):
        row[list(places)] = True
    return torch.from_numpy(mask).to(like.device)


class Captions(NamedTuple):
    """x_t. Each field is (B, L)."""

    ids: Tensor
    flagged: Tensor  # ours. Taken to be random: it must go, and the model isn't shown it
    pinned: Tensor  # it must stay, as a control word does
    favour: Tensor  # ours. Added to the logit of writing a flagged word back

    @classmethod
    def of(cls, xs: Sequence[Sequence[str]], vocabulary: Vocabulary, device: torch.device) -> "Captions":
        """With no word flagged or pinned."""
        ids = padded([[START, *vocabulary.encode(x)] for x in xs], PAD).to(device)
        none = torch.zeros_like(ids, dtype=torch.bool)
        return cls(ids, none, none, none.float())

    def shown(self) -> Tensor:
        """The ids that the model reads."""
        return self.ids.masked_fill(self.flagged, RANDOM)

    def is_word(self) -> Tensor:
        return self.ids > START

    def resized(self, length: int) -> "Captions":
        """With more padding, or less."""
        return Captions(*(F.pad(field, (0, length - field.shape[1])) for field in self))


class Edits(NamedTuple):
    """E_t and C_t: the operation and the content word at each position. Each field is (B, L)."""

    ops: Tensor  # indices into OPS
    words: Tensor  # used only where the operation writes a word
    confidence: Tensor

    def changing(self) -> Tensor:
        return self.ops != OPS.index(KEEP)

    def only(self, mask: Tensor) -> "Edits":
        """These edits where the mask is true, and KEEP elsewhere."""
        return self._replace(ops=self.ops.masked_fill(~mask, OPS.index(KEEP)))

    def listed(self, vocabulary: Vocabulary) -> list[list[Edit]]:
        """Each caption's edits, read back from the device. KEEP is left out."""
        lists: list[list[Edit]] = [[] for _ in self.ops]
        changing = self.changing()
        ops, words, confidences = (field[changing].tolist() for field in self)
        for i, (b, at) in enumerate(changing.nonzero().tolist()):
            op = OPS[ops[i]]
            word = None if EFFECTS[op].new is None else vocabulary.words[words[i]]
            lists[b].append(Edit(op, at, word, confidences[i]))
        return lists


def likeliest_word(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Its chance and its id, from Language-FC's logits. <pad>, <unk> and their like are never written."""
    chance, index = logits[..., len(SPECIALS) :].float().softmax(-1).max(-1)
    return chance, index + len(SPECIALS)


class Effects(NamedTuple):
    """noise.EFFECTS as tensors, with an entry for each operation."""

    old: Tensor
    new: Tensor

    @classmethod
    def on(cls, device: torch.device) -> "Effects":
        table = [[NOWHERE if place is None else place for place in effect] for effect in EFFECTS.values()]
        return cls(*torch.tensor(table, device=device).T)


def allowed(x: Captions, op_chances: Tensor, effects: Effects) -> Tensor:
    """The chances (B, L, operations), with -1 for an operation that a position can't take."""
    stays = effects.old == 0
    goes = effects.old == NOWHERE
    idle = stays & (effects.new == NOWHERE)
    barred = x.flagged[..., None] & ~goes  # a flagged word must go
    barred |= (x.pinned | (x.ids == START))[..., None] & ~stays  # a pinned one must stay, and so must [START]
    closed = (x.ids == PAD) | ((x.ids == START) & x.pinned)  # to pin [START] is to allow no new first word
    barred |= closed[..., None] & ~idle
    return op_chances.masked_fill(barred, -1)


def apply_edits(x: Captions, edits: Edits, effects: Effects, fixed: bool = False) -> tuple[Captions, Edits]:
    """x_{t-1}, as noise.apply would give it, and the edits that were made. With `fixed`, L stays as it is."""
    length = x.ids.shape[1]
    limit = min(MAX_WORDS, length - 1) if fixed else MAX_WORDS

    # Where the caption would be left empty or too long, only its replacements are made.
    growth = (effects.new != NOWHERE).long() - (effects.old == NOWHERE).long()
    count = x.is_word().sum(1) + growth[edits.ops].sum(1)
    fits = (count > 0) & (count <= limit)
    edits = edits.only(fits[:, None] | (growth[edits.ops] == 0))

    # Put the old words and the new ones side by side, (B, 2L), and sort them by where each lands.
    written_back = x.flagged & (edits.words == x.ids)  # doubted once is enough, so it is pinned
    new = Captions(edits.words, torch.zeros_like(x.flagged), written_back, torch.zeros_like(x.favour))
    at = torch.arange(length, device=x.ids.device)
    old_places = (at + effects.old[edits.ops]).masked_fill(x.ids == PAD, NOWHERE)
    new_places = at + effects.new[edits.ops]
    places, order = torch.cat([old_places, new_places], 1).sort(1)
    there = places != NOWHERE
    if not fixed:
        length = int(there.sum(1).max())
    order, there = order[:, :length], there[:, :length]
    fields = [torch.cat(pair, 1).gather(1, order) * there for pair in zip(x, new, strict=True)]
    return Captions(*fields), edits


# The checkpoint


def save_checkpoint(path: Path, model: DECap, **training: Any) -> None:
    state = dict(
        format=FORMAT,
        settings=asdict(model.settings),
        vocabulary=model.vocabulary.counts,
        backbone=model.backbone,
        weights=model.state_dict(),
        judge=model.judge,
        training=training,
    )
    buffer = io.BytesIO()  # so that a full disk is an OSError, which torch.save would disguise
    torch.save(state, buffer)
    with atomic(path) as part:
        part.write_bytes(buffer.getbuffer())


def _model_of(state: dict[str, Any], path: Path) -> DECap:
    if state["format"] > FORMAT:
        raise InputError(f"{path}: checkpoint format {state['format']} needs a newer DECap")
    foreign = [name for name in state["settings"] if name not in Settings.__dataclass_fields__]
    if foreign:
        raise InputError(f"{path}: has the setting {some(foreign)}, which this DECap lacks. Is it from a fork?")
    settings = Settings(**BEFORE_IT_EXISTED | state["settings"])
    model = DECap(settings, Vocabulary(state["vocabulary"]), state["backbone"])
    model.load_state_dict(state["weights"])
    model.judge = state.get("judge")
    return model.eval()


def load_checkpoint(path: Path) -> tuple[DECap, dict[str, Any]]:
    """The model, on the CPU, and what training stored with it."""
    with path.open("rb") as file:
        try:
            state = torch.load(file, map_location="cpu", weights_only=True)
            return _model_of(state, path), state["training"]
        except InputError:
            raise
        except Exception as error:  # a damaged file can raise nearly anything
            raise InputError(f"{path}: damaged, or not a DECap checkpoint ({type(error).__name__})") from error
