"""Ablations: short runs of equal length, each with one change, scored on the validation split.

python -m experiments.ablate COCO_EE_val.json --dataset coco --size tiny --epochs 1 --out-dir out/ablate

The first argument is an EE file over the validation photos. The others are train.py's. `--only NAME ...` picks rows.
Finished runs are not trained again.
"""

import argparse
import random
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

import evaluate
import sample
import train
from decap import cli, dataset
from decap.captioner import run_rows
from decap.files import pairing
from decap.files.records import Record, read
from decap.recipe import corpus
from decap.recipe.network import OurDECap
from decap.settings import PAPER, Settings
from decap.training.batches import OurBatches
from experiments.paper import repeats, table
from train import collate

DECODING = "paced", "repeat", "drafts"  # these need no run of their own
OFF = dict(paced=0, repeat=0) | PAPER
LADDER = [[name] for name in OFF if name != "judged"]  # the additions, each left out by itself
VARIANTS: dict[str, dict[str, Any]] = {
    "default": {},
    "seed1": dict(seed=1),
    "seed2": dict(seed=2),
    "paper": dict(PAPER),
    "T15": dict(T=15),
    "even": dict(alpha=1.0, beta=1.0, gamma=1.0),
    "replace": dict(beta=0.0, gamma=0.0),
}


@torch.no_grad()
def _word_loss(model: OurDECap, records: list[Record], tokens: dict) -> float:
    """Nats for each flagged word, under the same noise for every model. It varies far less by chance than CIDEr."""
    captions, image_ids = corpus.training_set(records)
    s = Settings(told=1, blind=0, borrowed=0, plausible=0)
    batches = OurBatches(captions, [tokens[image_id] for image_id in image_ids], model.vocabulary, s)
    rng = random.Random(0)
    examples = [batches.example(i, rng) for i in range(min(2000, len(captions)))]
    total, count = 0.0, 0
    for few in cli.chunks(examples, 64):
        *inputs, _, words = (x.to(model.segment.device) for x in collate(few))
        total += float(F.cross_entropy(model(*inputs)[1], words, reduction="sum"))
        count += len(words)
    return total / count


def main() -> None:
    variants = VARIANTS | {name: {name: OFF[name]} for [name] in LADDER}
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("edits", type=Path)
    parser.add_argument("--only", nargs="+", choices=variants, default=list(variants))
    own, flags = parser.parse_known_args()
    edits = read(own.edits)
    [records], folder = dataset.load(train.arguments(flags), "val")
    photos, truths = pairing.items(records, "generate")

    rows = []
    for title in own.only:
        changes = variants[title]
        trained = {name: value for name, value in changes.items() if name not in DECODING}
        args = train.arguments([*flags, "--resume", "--judged=0", *(f"--{k}={v}" for k, v in trained.items())])
        args.out_dir /= title if trained else "default"
        train.train(args)

        captioner = sample.load(args.out_dir / "last.pt", args.device, args.backbone_weights)
        model = captioner.model
        model.settings = replace(model.settings, **changes)
        tokens = dataset.features_of(records + edits, folder, captioner.backbone, args.cache_dir)
        written = [result.caption for result in run_rows(model, photos, tokens)]
        edited = [result.caption for result in run_rows(model, edits, tokens, 6)]
        row: dict[str, Any] = {"": title, "Writing": evaluate.score(written, truths)["CIDEr"]}
        row["Word twice in a row, %"] = repeats(written)
        row["Editing"] = evaluate.score(edited, [[edit.caption] for edit in edits])["CIDEr"]
        row["Word loss"] = f"{_word_loss(model, records, tokens):.3f}" if model.settings.told else ""
        rows.append(row)
        cli.warn(row)
    print(table("Ablations, on the validation split", rows))


if __name__ == "__main__":
    cli.run(main)
