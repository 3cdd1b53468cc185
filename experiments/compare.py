"""Runs that can be set side by side: they have the same size, features and steps.

    python -m experiments.compare DATA --out-dir out/compare

DATA is that of experiments/broad.py, of which only COCO is trained on. A run that has finished is not trained again.
With --only, several processes can share the work. Other flags are train.py's: on a GPU, raise --width and --epochs.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

import evaluate
from decap import cli
from decap.settings import RECIPES
from experiments import broad
from experiments.everyday import editing, trained, writing
from experiments.paper import table
from model import SIZES, best_device

ALIKE = dict(layers=2, width=128, mlp=256, regions=0, min_count=broad.MIN_COUNT, batch_size=128, lr=3e-3, epochs=2)
RUNS: dict[str, tuple[float, dict[str, Any]]] = {  # the share of COCO's captions without photos, and the recipe
    "paper": (1, {}),
    "ours": (1, RECIPES["ours"]),
    "baseline": (1, RECIPES["ours"]),
    "paper-third": (0.3, {}),
    "paper-tenth": (0.05, {}),
    "paper-base": (1, SIZES["base"] | dict(batch_size=32, epochs=2)),  # no peer of the others: it shows that it learns
}
SEEDS = 3  # of the random words that the paper's recipe writes from


def with_interval(values: np.ndarray, photos: list, form: str = ".1f") -> str:
    low, high = evaluate.interval(values, photos)
    return f"{values.mean():{form}} ({low:{form}} to {high:{form}})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", metavar="DATA", type=Path)
    parser.add_argument("--out-dir", metavar="DIR", type=Path, default=Path("out/compare"))
    parser.add_argument("--cache-dir", metavar="DIR", type=Path, default=Path("cache"))
    parser.add_argument("--split", choices=["val", "test"], default="test")
    parser.add_argument("--only", nargs="+", choices=RUNS, default=list(RUNS)[:-1])
    parser.add_argument("--steps-an-epoch", metavar="N", type=int, default=1000)
    args, flags = parser.parse_known_args()
    pack = broad.pack_in(args.out_dir, args.folder, args.cache_dir, best_device())
    photos = list(dict.fromkeys(row.image_id for row in pack.sources[args.split]))
    edited = [row.image_id for row in pack.sources[f"ee_{args.split}"]]

    rows, first = [], None
    for name in args.only:
        share, recipe = RUNS[name]
        mix = dict(coco_photos=1, coco=share)
        own = [f"--out-dir={args.out_dir / name}", *flags]
        model = trained(pack, mix, ALIKE | recipe, own, None, name == "baseline", args.steps_an_epoch)
        written = np.mean(
            [writing(model, pack, args.split, seed) for seed in range(SEEDS if "paper" in name else 1)], 0
        )
        first = written if first is None else first
        row = {"Run": name, "Captions": len(pack.corpus(mix).captions), "Writing": with_interval(written, photos)}
        row["Its gain over the first"] = with_interval(written - first, photos, "+.1f")
        if name != "baseline":
            before, after = editing(model, pack, args.split)
            row["COCO-EE"] = f"{before.mean():.1f} -> {after.mean():.1f}"
            row["Its gain, %"] = with_interval(100 * (after - before) / before.mean(), edited, "+.0f")
        rows.append(row)
    print(table(f"CIDEr on the {args.split} split, with 95% intervals", rows))


if __name__ == "__main__":
    cli.run(main)
