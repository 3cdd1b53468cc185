"""A batch of captions, and one pass's edits, as tensors: the sampler's state, which can stay on the device.

Shapes: B captions, L positions. Position 0 is [START], and <pad> fills a row after its last word.
"""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from decap.text import MAX_WORDS, PAD, RANDOM, START, Vocabulary
from noise import EFFECTS, KEEP, OPS, REPLACE, Edit, apply

Trace = list[list[Edit]]  # what each pass did to one caption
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
    flagged: Tensor  # taken to be random: it must go, and the model isn't shown it
    pinned: Tensor  # it must stay
    favour: Tensor  # added to the logit of writing a flagged word back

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


def traces_of(xs: Sequence[Sequence[str]], passes: Sequence[Edits], vocabulary: Vocabulary, timed: bool) -> list[Trace]:
    """What the passes did to each of the captions `xs`. A word that is replaced by itself is no edit."""
    xs = list(xs)
    traces: list[Trace] = [[] for _ in xs]
    settled = [False] * len(xs)
    for edits in passes:
        for b, listed in enumerate(edits.listed(vocabulary)):
            made = [edit for edit in listed if edit.op != REPLACE or edit.word != xs[b][edit.at - 1]]
            if listed or timed or not settled[b]:
                traces[b].append(made)
            settled[b] = not listed  # the passes after that ran only for the sake of other captions
            xs[b] = apply(xs[b], made)
    return traces
