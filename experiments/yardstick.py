"""The yardstick: a left-to-right captioner on DECap's own features and blocks, with a KV cache and beam search.

    python -m experiments.yardstick --dataset flickr8k --epochs 8 --out-dir out/yardstick

It takes train.py's flags, so it has the same captions, stand-ins and word evidence. It keeps earliest.pt (a third of an
epoch in), early.pt (one epoch) and best.pt (by beam-3 validation CIDEr), and goes on from last.pt if it was stopped.
Then it writes their val and test captions as COCO results, and prints the validation CIDEr of each way to decode.
"""

import argparse
import json
import math
import random
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

import evaluate
import train
from data import PAD, RANDOM, START, UNKNOWN
from decap import cli, dataset
from decap.cli import chunks
from decap.files import pairing
from decap.images.vision import Backbone
from decap.recipe import corpus
from decap.recipe.network import OurDECap
from decap.training.batches import OurBatches
from decap.training.options import backbone_for, settings_for
from decap.training.preparing import stand_ins_for
from decap.training.runs import prepared_model
from model import Block, load_checkpoint, padded, save_checkpoint, sinusoid
from train import IGNORE, Trainer, learning_rate

END = RANDOM  # a token that this model has no other use for
LONGEST = 24


def first_cache(model: OurDECap, features: Tensor, beam: int = 1) -> list[Tensor]:
    """Each block's keys and values of the photo. The gist is left out, as this model scores higher without it."""
    return _cache_of(model, model.see(features).repeat_interleave(beam, 0))


def _cache_of(model: OurDECap, photos: Tensor) -> list[Tensor]:
    return list(photos.split(2 * model.settings.width, -1)[: len(model.blocks)])


def read_on(
    model: OurDECap, cache: list[Tensor], ids: Tensor, bias: Tensor, first: int, evidence: Tensor | None = None
) -> tuple[Tensor, list[Tensor]]:
    """Hidden states of the words `ids`, which start at position `first`, and the cache with their keys and values."""
    width = model.settings.width
    end = first + ids.shape[1]
    x = F.embedding(ids, model.language_fc.weight) * width**0.5 + sinusoid(torch.arange(first, end), width)
    if model.evidence and evidence is not None:
        x = x + model.evidence_in(evidence.gather(1, ids)[..., None])
    bias = bias[:, :, first:end, : len(model.visual_position) + end]
    grown = []
    for block, before in zip(model.blocks, cache, strict=True):
        assert isinstance(block, Block)
        q, kv = block.qkv(block.norm1(x)).split([width, 2 * width], -1)
        grown.append(torch.cat([before, kv], 1))
        q, k, v = (z.unflatten(-1, (model.settings.heads, -1)).transpose(1, 2) for z in (q, *grown[-1].chunk(2, -1)))
        x = x + block.out(F.scaled_dot_product_attention(q, k, v, bias).transpose(1, 2).flatten(2))
        x = x + block.down(block.up(block.norm2(x)).relu_())
    return model.norm(x), grown


def causal_bias(model: OurDECap, length: int) -> Tensor:
    future = torch.full((length, length), -math.inf).triu(1)
    return model.attention_bias(torch.full((1, length), START)) + F.pad(future, (len(model.visual_position), 0))


@torch.inference_mode()
def write(model: OurDECap, features: Tensor, beam: int, repeat: float) -> list[str]:
    """Beam search by mean log-probability a word, until every beam has ended. A beam of 1 is greedy."""
    n = len(features)
    size = len(model.vocabulary.words)
    bias = causal_bias(model, LONGEST)
    photos = model.see(features)
    evidence = model.word_evidence(photos).repeat_interleave(beam, 0)
    cache = _cache_of(model, photos.repeat_interleave(beam, 0))
    ids = torch.full((n * beam, 1), START)
    totals = torch.tensor([0.0] + [-math.inf] * (beam - 1)).repeat(n)
    ended = torch.zeros(n * beam, dtype=torch.bool)
    only_pad = torch.full((size,), -math.inf)
    only_pad[PAD] = 0
    for at in range(LONGEST):
        x, cache = read_on(model, cache, ids[:, -1:], bias, at, evidence)
        logp = model.logits_given(x[:, 0], evidence).log_softmax(-1)
        logp[:, [PAD, START, UNKNOWN]] = -math.inf
        if repeat:  # DECap's penalty
            logp.scatter_(1, ids, logp.gather(1, ids) - repeat * model.content[ids])
        totals, chosen = (totals[:, None] + torch.where(ended[:, None], only_pad, logp)).view(n, -1).topk(beam)
        totals = totals.flatten()
        parent = (chosen // size + torch.arange(n)[:, None] * beam).flatten()
        ids = torch.cat([ids[parent], chosen.view(-1, 1) % size], 1)
        cache = [kv[parent] for kv in cache]
        ended = ended[parent] | (ids[:, -1] == END)
        if ended.all():
            break
    winners = (totals / (ids[:, 1:] != PAD).sum(1)).view(n, beam).argmax(1) + torch.arange(n) * beam
    return [" ".join(model.vocabulary.words[i] for i in row if i > UNKNOWN) for row in ids[winners].tolist()]


def captions_by(model: OurDECap, photos: list[np.ndarray], beam: int, repeat: float = 0) -> list[str]:
    return [text for few in chunks(photos, 50) for text in write(model, torch.from_numpy(np.stack(few)), beam, repeat)]


def _loss(model: OurDECap, captions: list[list[int]], features: Tensor) -> Tensor:
    ids = padded([[START, *caption] for caption in captions], PAD)
    wanted = padded([[*caption, END] for caption in captions], IGNORE)
    photos = model.see(features)
    evidence = model.word_evidence(photos)
    x, _ = read_on(model, _cache_of(model, photos), ids, causal_bias(model, ids.shape[1]), 0, evidence)
    logits = model.logits_given(x, evidence[:, None])
    return F.cross_entropy(logits.flatten(0, 1), wanted.flatten(), reduction="sum") / len(captions)


def fit(args: argparse.Namespace, backbone: Backbone) -> None:
    s = settings_for(args, None, False)
    s.blind = s.borrowed = 0  # both are for editing
    texts = corpus.Sources.read(args).corpus(backbone, args.cache_dir)
    embed = partial(backbone.embed, cache_dir=args.cache_dir)
    last = args.out_dir / "last.pt"
    state = dict(epoch=0, best=-1.0)
    if last.exists():
        model, saved = load_checkpoint(last)
    else:
        model, saved = prepared_model(s, texts, backbone, embed, None), {}
    optimizer = Trainer(model, "cpu").optimizer
    if saved:
        optimizer.load_state_dict(saved.pop("optimizer"))
        state = saved

    stand_ins = stand_ins_for(model, texts, embed)
    batches = OurBatches(texts.captions, texts.photos, model.vocabulary, s, stand_ins=stand_ins)
    rows, truths = pairing.items(texts.val, "generate")
    milestones = {batches.per_epoch // 3 + 1: "earliest.pt", batches.per_epoch: "early.pt"}
    args.out_dir.mkdir(parents=True, exist_ok=True)
    for epoch in range(int(state["epoch"]), s.epochs):
        rng = random.Random(f"{s.seed} {epoch}")
        plan = tqdm(batches.plan(epoch).tolist(), "yardstick", mininterval=2)
        for step, batch in enumerate(plan, epoch * batches.per_epoch + 1):
            captions = [model.vocabulary.encode(texts.captions[i]) for i in batch]
            features = torch.from_numpy(np.stack([batches.photo(i, rng) for i in batch]))
            optimizer.zero_grad()
            _loss(model.train(), captions, features).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 10.0)
            for group in optimizer.param_groups:
                group["lr"] = learning_rate(s, step, s.epochs * batches.per_epoch)
            optimizer.step()
            if step in milestones:
                save_checkpoint(args.out_dir / milestones[step], model)

        said = captions_by(model.eval(), [texts.tokens[row.image_id] for row in rows], 3)
        cider = evaluate.score(said, truths)["CIDEr"]
        cli.warn(f"epoch {epoch + 1}, beam-3 val_cider {cider:.2f}")
        if cider > state["best"]:
            state["best"] = cider
            save_checkpoint(args.out_dir / "best.pt", model)
        state["epoch"] = epoch + 1
        save_checkpoint(last, model, **state, optimizer=optimizer.state_dict())


def main() -> None:
    args = train.arguments()
    backbone = backbone_for(args, settings_for(args, None, False), None, "cpu")
    if (args.out_dir / "last.pt").exists() or not (args.out_dir / "best.pt").exists():
        fit(args, backbone)
    earliest, early, best = (load_checkpoint(args.out_dir / f"{name}.pt")[0] for name in ("earliest", "early", "best"))
    ways = dict(earliest=(earliest, 1, 0), early=(early, 1, 0), greedy=(best, 1, 0), beam3=(best, 3, 0))
    ways |= {f"beam{beam}_no_repeats": (best, beam, 3) for beam in (1, 2, 3, 5)}
    for split in "val", "test":
        [records], folder = dataset.load(args, split)
        tokens = dataset.features_of(records, folder, backbone, args.cache_dir)
        rows, truths = pairing.items([record for record in records if record.image_id in tokens], "generate")
        for name, (model, beam, repeat) in ways.items():
            said = captions_by(model, [tokens[row.image_id] for row in rows], beam, repeat)
            results = [dict(image_id=row.image_id, caption=text) for row, text in zip(rows, said, strict=True)]
            (args.out_dir / f"{split}_{name}.json").write_text(json.dumps(results))
            if split == "val":
                print(f"{name}: validation CIDEr {evaluate.score(said, truths)['CIDEr']:.1f}")


if __name__ == "__main__":
    cli.run(main)
