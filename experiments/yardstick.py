"""The yardstick: a left-to-right captioner on DECap's own features and blocks, with a KV cache and beam search.

    python -m experiments.yardstick --dataset flickr8k --epochs 8 --out-dir out/yardstick

It takes train.py's flags, and keeps earliest.pt (a third of an epoch in), early.pt (one epoch) and best.pt (by beam-3
validation CIDEr). Then it writes their val and test captions as COCO results. Where best.pt exists, it does only that.
"""

import argparse
import json
import math
import random

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import cli
import data
import evaluate
import sample
import train
from batches import IGNORE, POOL, padded
from cli import chunks
from model import Block, DECap, load_checkpoint, save_checkpoint, sinusoid
from text import PAD, RANDOM, START, UNKNOWN
from vision import Backbone

END = RANDOM  # a token that this model has no other use for
LONGEST = 24


def first_cache(model: DECap, features: Tensor, beam: int = 1) -> list[Tensor]:
    """Each block's keys and values of the photo. The gist is left out, as this model scores higher without it."""
    return list(model.see(features).repeat_interleave(beam, 0).split(2 * model.settings.width, -1)[:-1])


def read_on(model: DECap, cache: list[Tensor], ids: Tensor, bias: Tensor, first: int) -> tuple[Tensor, list[Tensor]]:
    """Hidden states of the words `ids`, which start at position `first`, and the cache with their keys and values."""
    width, end = model.settings.width, first + ids.shape[1]
    x = F.embedding(ids, model.language_fc.weight) * width**0.5 + sinusoid(torch.arange(first, end), width)
    bias, grown = bias[:, :, first:end, : len(model.visual_position) + end], []
    for block, before in zip(model.blocks, cache, strict=True):
        assert isinstance(block, Block)
        q, kv = block.qkv(block.norm1(x)).split([width, 2 * width], -1)
        grown.append(torch.cat([before, kv], 1))
        q, k, v = (z.unflatten(-1, (model.heads, -1)).transpose(1, 2) for z in (q, *grown[-1].chunk(2, -1)))
        x = x + block.out(F.scaled_dot_product_attention(q, k, v, bias).transpose(1, 2).flatten(2))
        x = x + block.down(block.up(block.norm2(x)).relu_())
    return model.norm(x), grown


def causal_bias(model: DECap, length: int) -> Tensor:
    future = torch.full((length, length), -math.inf).triu(1)
    return model.attention_bias(torch.full((1, length), START)) + F.pad(future, (len(model.visual_position), 0))


@torch.inference_mode()
def write(model: DECap, features: Tensor, beam: int, repeat: float) -> list[str]:
    """Beam search by mean log-probability a word, until every beam has ended. A beam of 1 is greedy."""
    n, size, bias = len(features), len(model.vocabulary.words), causal_bias(model, LONGEST)
    cache = first_cache(model, features, beam)
    ids, totals = torch.full((n * beam, 1), START), torch.tensor([0.0] + [-math.inf] * (beam - 1)).repeat(n)
    ended, only_pad = torch.zeros(n * beam, dtype=torch.bool), torch.tensor([0.0] + [-math.inf] * (size - 1))
    for at in range(LONGEST):
        x, cache = read_on(model, cache, ids[:, -1:], bias, at)
        logp = model.language_fc(x[:, 0]).log_softmax(-1)
        logp[:, [PAD, START, UNKNOWN]] = -math.inf
        if repeat:  # DECap's penalty, to see how much of its lead is owed to that
            logp.scatter_(1, ids, logp.gather(1, ids) - repeat * model.content[ids])
        totals, chosen = (totals[:, None] + torch.where(ended[:, None], only_pad, logp)).view(n, -1).topk(beam)
        totals, parent = totals.flatten(), (chosen // size + torch.arange(n)[:, None] * beam).flatten()
        ids, cache = torch.cat([ids[parent], chosen.view(-1, 1) % size], 1), [kv[parent] for kv in cache]
        if (ended := ended[parent] | (ids[:, -1] == END)).all():
            break
    winners = (totals / (ids[:, 1:] != PAD).sum(1)).view(n, beam).argmax(1) + torch.arange(n) * beam
    return [" ".join(model.vocabulary.words[i] for i in row if i > UNKNOWN) for row in ids[winners].tolist()]


def captions_by(model: DECap, photos: list[np.ndarray], beam: int, repeat: float = 0) -> list[str]:
    return [text for few in chunks(photos, 50) for text in write(model, torch.from_numpy(np.stack(few)), beam, repeat)]


def fit(args: argparse.Namespace, backbone: Backbone) -> None:
    s = train.settings_for(args, None, False)
    (train_records, val_records), folder = data.load(args, "train", "val")
    tokens = sample.features_of(train_records + val_records, folder, backbone, args.cache_dir)
    captions, image_ids = train.training_set([r for r in train_records if r.image_id in tokens])
    rows, truths = evaluate.items(val_records, "generate")
    model = train.new_model(s, captions, backbone.stored, None)
    optimizer, rng = train.Trainer(model, "cpu").optimizer, random.Random(s.seed)
    encoded, per_epoch = [model.vocabulary.encode(c) for c in captions], math.ceil(len(captions) / s.batch_size)
    step, total, best = 0, s.epochs * per_epoch, -1.0
    args.out_dir.mkdir(parents=True, exist_ok=True)
    for epoch in range(1, s.epochs + 1):
        pools = chunks(rng.sample(range(len(captions)), len(captions)), POOL * s.batch_size)
        batches = [b for pool in pools for b in chunks(sorted(pool, key=lambda i: len(encoded[i])), s.batch_size)]
        for batch in rng.sample(batches, len(batches)):
            step, ids = step + 1, padded([[START, *encoded[i]] for i in batch], PAD)
            wanted = padded([[*encoded[i], END] for i in batch], IGNORE).flatten()
            cache = first_cache(model.train(), torch.from_numpy(np.stack([tokens[image_ids[i]] for i in batch])))
            x, _ = read_on(model, cache, ids, causal_bias(model, ids.shape[1]), 0)
            optimizer.zero_grad()
            (F.cross_entropy(model.language_fc(x).flatten(0, 1), wanted, reduction="sum") / len(batch)).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 10.0)
            for group in optimizer.param_groups:
                group["lr"] = train.learning_rate(s, step, total)
            optimizer.step()
            if name := {per_epoch // 3 + 1: "earliest.pt", per_epoch: "early.pt"}.get(step):
                save_checkpoint(args.out_dir / name, model)
        cider = evaluate.score(captions_by(model.eval(), [tokens[row.image_id] for row in rows], 3), truths)["CIDEr"]
        cli.warn(f"epoch {epoch}, beam-3 val_cider {cider:.2f}")
        if cider > best:
            best = cider
            save_checkpoint(args.out_dir / "best.pt", model)


def main() -> None:
    args = train.arguments()
    backbone = train.backbone_for(args, train.settings_for(args, None, False), None, "cpu")
    if not (args.out_dir / "best.pt").exists():
        fit(args, backbone)
    earliest, early, best = (load_checkpoint(args.out_dir / f"{name}.pt")[0] for name in ("earliest", "early", "best"))
    ways = dict(earliest=(earliest, 1, 0), early=(early, 1, 0), greedy=(best, 1, 0))
    ways |= dict(beam3=(best, 3, 0), beam3_no_repeats=(best, 3, 3))
    for split in "val", "test":
        [records], folder = data.load(args, split)
        tokens = sample.features_of(records, folder, backbone, args.cache_dir)
        for name, (model, beam, repeat) in ways.items():
            said = zip(tokens, captions_by(model, list(tokens.values()), beam, repeat), strict=True)
            results = [dict(image_id=image_id, caption=caption) for image_id, caption in said]
            (args.out_dir / f"{split}_{name}.json").write_text(json.dumps(results))


if __name__ == "__main__":
    cli.run(main)
