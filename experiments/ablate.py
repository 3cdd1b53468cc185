"""Ablations: short runs of equal length, each scored on the validation split. Finished runs are not trained again.

python -m experiments.ablate similar_dev.json --dataset flickr8k --size tiny --epochs 3 --out-dir out/ablate

The first argument is an EE file over the validation photos. The others are train.py's.
"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import cli
import data
import evaluate
import sample
import train
from experiments.paper import repeats, table
from records import read
from settings import PAPER

DECODING = "paced", "repeat", "drafts"  # these need no run of their own
LADDER = [step.split("+") for step in "paced plausible told timed local gist dropout+decay blind repeat drafts".split()]
VARIANTS: dict[str, dict[str, Any]] = {
    "Default, seed 1": dict(seed=1),
    "Default, seed 2": dict(seed=2),
    "T = 15, 15 steps": dict(T=15),
    "α = β = γ": dict(alpha=1.0, beta=1.0, gamma=1.0),
    "β = γ = 0": dict(beta=0.0, gamma=0.0),
}


def main() -> None:
    edits, flags = read(Path(sys.argv[1])), sys.argv[2:]
    base = train.arguments(flags)
    [records], folder = data.load(base, "val")
    photos, truths = evaluate.items(records, "generate")
    off, variants, rows = dict(PAPER), {"`--recipe paper`": dict(PAPER)}, []
    for names in LADDER:
        off = {name: value for name, value in off.items() if name not in names}
        variants["+ " + ", ".join(names).replace("timed", "not timed")] = off
    for title, changes in (variants | VARIANTS).items():
        trained = {name: value for name, value in changes.items() if name not in DECODING}
        args = train.arguments([*flags, "--resume", *(f"--{name}={value}" for name, value in trained.items())])
        args.out_dir /= "_".join(f"{name}{value}" for name, value in trained.items()) or "default"
        train.train(args)
        captioner = sample.load(args.out_dir / "last.pt", args.device, args.backbone_weights)
        model, tokens = captioner.model, sample.features_of(records + edits, folder, captioner.backbone, args.cache_dir)
        model.settings = replace(model.settings, **changes)
        written = [result.caption for result in sample.run(model, photos, tokens)]
        edited = [result.caption for result in sample.run(model, edits, tokens, 6)]
        rows.append(
            {"": title, "Writing": evaluate.score(written, truths)["CIDEr"], "Word twice in a row, %": repeats(written)}
        )
        rows[-1]["Editing"] = evaluate.score(edited, [[row.caption] for row in edits])["CIDEr"]
        cli.warn(rows[-1])
    print(table("Ablations, validation CIDEr", rows))


if __name__ == "__main__":
    cli.run(main)
