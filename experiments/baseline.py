"""The autoregressive baseline: a left-to-right captioner on DECap's own network, with a KV cache and beam search.

It has the same blocks, features, stand-ins and word evidence, and trains in train.py's loop. compare.py and
everyday.py train and score it.
"""

import math
import random
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from data import PAD, RANDOM, START, UNKNOWN
from decap.cli import chunks
from decap.training.batches import OurBatches
from model import Block, DECap, sinusoid
from train import IGNORE, Example

END = RANDOM  # a token that this model has no other use for
LONGEST = 24


class LeftToRight(DECap):
    @classmethod
    def of(cls, model: DECap) -> "LeftToRight":
        """With the same weights. A checkpoint of it opens as a DECap."""
        own = cls(model.settings, model.vocabulary, model.backbone)
        own.load_state_dict(model.state_dict())
        return own.eval()

    def attention_bias(self, ids: Tensor) -> Tensor:
        future = torch.full((ids.shape[1],) * 2, -math.inf, device=ids.device).triu(1)
        return super().attention_bias(ids) + F.pad(future, (len(self.visual_position), 0))


@dataclass(eq=False)
class NextWords(OurBatches):
    def example(self, i: int, rng: random.Random) -> Example:
        ids = self.vocabulary.encode(self.captions[i])
        return Example(self.photo(i, rng), [START, *ids], 0, [IGNORE] * (1 + len(ids)), [*ids, END])


def _read_on(
    model: DECap, cache: list[Tensor], ids: Tensor, bias: Tensor, at: int, evidence: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """Hidden states (B, D) of the words `ids` (B, 1) at one position, and the cache with their keys and values."""
    width = model.settings.width
    x = F.embedding(ids, model.language_fc.weight) * width**0.5 + sinusoid(ids.new_tensor(at), width) + model.segment
    if model.evidence:
        x = x + model.evidence_in(evidence.gather(1, ids)[..., None])
    bias = bias[:, :, at : at + 1, : len(model.visual_position) + at + 1]
    grown = []
    for block, before in zip(model.blocks, cache, strict=True):
        assert isinstance(block, Block)
        q, kv = block.qkv(block.norm1(x)).split([width, 2 * width], -1)
        grown.append(torch.cat([before, kv], 1))
        q, k, v = (z.unflatten(-1, (model.settings.heads, -1)).transpose(1, 2) for z in (q, *grown[-1].chunk(2, -1)))
        x = x + block.out(F.scaled_dot_product_attention(q, k, v, bias).transpose(1, 2).flatten(2))
        x = x + block.down(block.up(block.norm2(x)).relu_())
    return model.norm(x[:, 0]), grown


@torch.inference_mode()
def write(model: LeftToRight, features: Tensor, beam: int, repeat: float) -> list[str]:
    """Beam search by mean log-probability a word, until every beam has ended. A beam of 1 is greedy."""
    n, size, s = len(features), len(model.vocabulary.words), model.settings
    device = features.device
    ids = torch.full((n * beam, 1), START, device=device)
    bias = model.attention_bias(ids.new_full((1, LONGEST), START))
    photos = model.see(features).repeat_interleave(beam, 0)
    evidence = model.word_evidence(photos)
    shape = len(model.visual_position), s.layers, 2 * s.width
    cache = list(photos[:, : math.prod(shape)].unflatten(1, shape).unbind(2))
    totals = torch.tensor([0.0] + [-math.inf] * (beam - 1), device=device).repeat(n)
    ended = torch.zeros(n * beam, dtype=torch.bool, device=device)
    only_pad = torch.full((size,), -math.inf, device=device)
    only_pad[PAD] = 0
    firsts = torch.arange(n, device=device) * beam
    for at in range(LONGEST):
        h, cache = _read_on(model, cache, ids[:, -1:], bias, at, evidence)
        logp = model.word_logits(h, evidence).log_softmax(-1)
        logp[:, [PAD, START, UNKNOWN]] = -math.inf
        if repeat:  # DECap's penalty
            logp.scatter_(1, ids, logp.gather(1, ids) - repeat * model.content[ids])
        totals, chosen = (totals[:, None] + torch.where(ended[:, None], only_pad, logp)).view(n, -1).topk(beam)
        totals = totals.flatten()
        parent = (chosen // size + firsts[:, None]).flatten()
        ids = torch.cat([ids[parent], chosen.view(-1, 1) % size], 1)
        cache = [kv[parent] for kv in cache]
        ended = ended[parent] | (ids[:, -1] == END)
        if ended.all():
            break
    winners = (totals / (ids[:, 1:] != PAD).sum(1)).view(n, beam).argmax(1) + firsts
    return [" ".join(model.vocabulary.words[i] for i in row if i > UNKNOWN) for row in ids[winners].tolist()]


def captions_by(model: LeftToRight, photos: list[np.ndarray], beam: int = 3) -> list[str]:
    batches = (torch.from_numpy(np.stack(few)).to(model.segment.device) for few in chunks(photos, 64))
    return [text for features in batches for text in write(model, features, beam, model.settings.repeat)]
