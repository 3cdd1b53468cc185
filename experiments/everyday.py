"""Build the bundled model, assets/everyday.pt. A stopped run goes on from where it was.

    python -m experiments.everyday DATA --out-dir out/everyday

It packs the data (broad.py), trains in the three STAGES, and fits the judge. Other flags are train.py's,
and hold for the first stage. With --no-judge it stops after training, which needs only the pack.
"""

import argparse
import random
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import data
import evaluate
import sample
import train
from data import Row
from decap import cli
from decap.checking import fit_judge
from decap.files.records import Record, read
from decap.images import vision
from decap.recipe import evidence
from decap.settings import RECIPES
from decap.training import runs
from experiments import baseline, broad
from experiments.broad import Pack
from model import DECap, Settings, best_device, load_checkpoint, save_checkpoint

# How often each source is seen in an epoch.
BROAD = dict(coco_photos=1, flickr8k=1, teacher=3, coco=1, nocaps=2, imagenet=2, pascal=1, flickr30k=0.5, multi30k=1)
BROAD |= dict(vatex=0.5, ade20k=0.3, artcap=0.5, conceptual=1, imageinwords=1, stl10=1, textures=1)
PLAIN = dict(coco_photos=2, flickr8k=0.2, teacher=4, coco=1, nocaps=1.5, imagenet=2, pascal=1, stl10=0.5, textures=0.5)
PLAIN |= dict(flickr30k=0.05, vatex=0.1, artcap=0.1, conceptual=0.2)
LAST = PLAIN | dict(teacher=1, nocaps=2, imagenet=4, vatex=0.2, conceptual=0.3)

FIRST = RECIPES["ours"] | dict(layers=3, width=256, mlp=768, min_count=broad.MIN_COUNT, batch_size=256)
FIRST |= dict(epochs=5, lr=2e-3, warmup=300, spare=0.9)
STAGES: list[tuple[str, dict[str, float], dict[str, float], int]] = [  # the mix, what changes, and the steps if not all
    ("broad", BROAD, FIRST, 0),
    ("plain", PLAIN, dict(lr=1e-3, epochs=3), 0),
    ("last", LAST, dict(lr=1e-4, epochs=1, spare=0.7, slips=0.4), 300),  # or it stops a word too soon
]


def trained(
    pack: Pack,
    mix: Mapping[str, float],
    settings: Mapping[str, Any],
    flags: Sequence[str],
    init: DECap | None = None,
    is_baseline: bool = False,
    steps_an_epoch: int = 0,
) -> DECap:
    """The model of a run on the pack. Its `flags` are train.py's, and take the place of those `settings`."""
    given = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    args = train.arguments(["--dataset=coco", "--size=small", "--resume", *given, *flags])
    *_, device = train.own_place(args.device)
    with train.owning(args.out_dir, 0):
        model, state = train.stopped_run(args)
        if model and state["step"] == model.settings.epochs * steps_an_epoch:  # it has finished
            return baseline.LeftToRight.of(model) if is_baseline else model
        texts = pack.corpus(mix)
        model = model or runs.new_model(train.settings_for(args, None), texts, pack.backbone, pack.embed, init)
        state = train.state_for(state, model.settings, texts.captions, args)
        batches = runs.batches_for(model, texts, pack.embed, state["step"])
        if is_baseline:
            model = baseline.LeftToRight.of(model)
            batches = baseline.NextWords(**{field.name: getattr(batches, field.name) for field in fields(batches)})
        batches.per_epoch = steps_an_epoch or batches.per_epoch
        train.fit(model, batches, lambda: float(writing(model, pack, "val").mean()), state, args, device)
    return model.eval()


def captions_for(model: DECap, pack: Pack, rows: list[Row], seed: int = 0) -> list[str]:
    if isinstance(model, baseline.LeftToRight):
        return baseline.captions_by(model, [pack.tokens[row.image_id] for row in rows])
    return sample.captions_for(model, rows, pack.tokens, sample.Decoding.of(model.settings), seed=seed)


def writing(model: DECap, pack: Pack, split: str, seed: int = 0) -> np.ndarray:
    """Each photo's CIDEr."""
    photos, references = data.items(pack.sources[split], editing=False)
    return evaluate.scores_by_item(captions_for(model, pack, photos, seed), references)[1]["CIDEr"]


def editing(model: DECap, pack: Pack, split: str) -> tuple[np.ndarray, np.ndarray]:
    """The CIDEr of each of COCO-EE's rows as it is given, and after six steps."""
    rows, references = data.items(pack.sources[f"ee_{split}"], editing=True)
    both = [row.given for row in rows], captions_for(model, pack, rows)
    before, after = (evaluate.scores_by_item(captions, references)[1]["CIDEr"] for captions in both)
    return before, after


def names(caption: str, thing: str) -> bool:
    """Whether a caption has that word, plural or not."""
    thing = thing.lower()
    return not {thing, f"{thing}s", f"{thing}es", f"{thing[:-1]}ies"}.isdisjoint(data.words(caption))


@torch.no_grad()
def word_loss(model: DECap, pack: Pack) -> float:
    """Nats for each masked word of the validation captions. It varies far less by chance than CIDEr does."""
    captions, photos = data.training_set(pack.sources["val"], pack.tokens)
    batches = train.Batches(captions, photos, model.vocabulary, Settings(told=1))
    rng = random.Random(0)
    *inputs, _, words = train.collate([batches.example(i, rng) for i in range(len(captions))])
    _, logits = model(*(each.to(model.segment.device) for each in inputs))
    return float(F.cross_entropy(logits.cpu(), words))


def report(model: DECap, pack: Pack, split: str) -> str:
    things = pack.sources["things"]
    said = captions_for(model, pack, [Row(row.image_id) for row in things])
    named = np.mean([names(caption, row.caption) for caption, row in zip(said, things, strict=True)])
    line = f"things named {named:.1%}; on {split}, writing {writing(model, pack, split).mean():.1f}"
    if isinstance(model, baseline.LeftToRight):
        return line
    before, after = editing(model, pack, split)
    return f"{line}, COCO-EE {before.mean():.1f} -> {after.mean():.1f}; word loss {word_loss(model, pack):.3f}"


def add_judge(model: DECap, pack: Pack, folder: Path, args: argparse.Namespace, output: Path) -> None:
    """The judge reads each photo's regions, which the pack lacks. The weights are kept in half precision."""
    device = best_device(args.device)
    backbone = vision.Backbone(data.SIGLIP, broad.GRID, device=device)
    used = {*pack.corpus(LAST).owners, *(row.image_id for row in pack.sources["val"])}
    paths = {name: folder / name for name in pack.tokens if name in used}
    found = vision.cached(backbone, list(paths.values()), args.cache_dir)
    texts = replace(pack, tokens=pack.tokens | {name: found[path] for name, path in paths.items()}).corpus(LAST)
    for record in read(Path(__file__).with_name("detailed_captions.tsv")):
        texts.val.append(Record(broad.coco_photo(data.photo_key(record.image_id)), record.caption))

    settings = replace(model.settings, lr=STAGES[1][2]["lr"])  # fine-tuning starts from a third of it
    whole = DECap(settings, model.vocabulary, backbone.stored)
    assert whole.evidence
    evidence.fit(whole.evidence, model.vocabulary.words, texts.photos, pack.embed, model.evidence)
    weights = {name: weight.half() for name, weight in model.named_parameters()}
    whole.load_state_dict(weights, strict=False)
    whole.judge = fit_judge.fitted(whole.eval(), texts, partial(backbone.embed, cache_dir=args.cache_dir))
    for weight in whole.parameters():
        weight.data = weight.data.half()
    save_checkpoint(output, whole, judge_fitted=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", metavar="DATA", type=Path)
    parser.add_argument("--out-dir", metavar="DIR", type=Path, default=Path("out/everyday"))
    parser.add_argument("--cache-dir", metavar="DIR", type=Path, default=Path("cache"))
    parser.add_argument("--device")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--split", choices=["val", "test"], default="val", help="of the last line")
    parser.add_argument("--baseline", action="store_true", help="train the left-to-right captioner alike")
    parser.add_argument("--no-judge", action="store_true")
    args, flags = parser.parse_known_args()
    pack = broad.pack_in(args.out_dir, args.folder, args.cache_dir, best_device(args.device))
    hardware = [f"--{name}={getattr(args, name)}" for name in ("device", "workers") if getattr(args, name) is not None]

    out_dir = args.out_dir / ("baseline" if args.baseline else "decap")
    if not (out_dir / "trained.pt").exists():
        model = None
        for name, mix, changes, steps in STAGES:
            settings: dict[str, Any] = vars(model.settings) if model else {}
            own = [f"--out-dir={out_dir / name}", *hardware, *([] if model else flags)]
            model = trained(pack, mix, settings | changes, own, model and model.cpu(), args.baseline, steps)
            print(f"after the stage {name}:", report(model, pack, "val"), flush=True)
        assert model
        save_checkpoint(out_dir / "trained.pt", model)
    model, _ = load_checkpoint(out_dir / "trained.pt")
    model = baseline.LeftToRight.of(model) if args.baseline else model
    print(report(model.to(best_device(args.device)), pack, args.split), flush=True)
    if not (args.no_judge or args.baseline):
        add_judge(model.cpu(), pack, args.folder, args, args.out_dir / "everyday.pt")


if __name__ == "__main__":
    cli.run(main)
