"""Average the weights of checkpoints that one model passed through. That evens out the noise of its last steps.

    python -m experiments.average out/first/best.pt out/second/best.pt out/second/last.pt --output mean.pt

The settings are the last one's. The mean has no judge until fit_judge.py gives it one.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import torch

from decap import cli
from decap.recipe.network import OurDECap
from decap.settings import RECIPES
from model import load_checkpoint, save_checkpoint


def averaged(models: list[OurDECap]) -> OurDECap:
    """The last model, with the mean of them all as its weights."""
    last = models[-1]
    for model in models:
        shapes = [[weight.shape for weight in each.parameters()] for each in (model, last)]
        if model.vocabulary.words != last.vocabulary.words or shapes[0] != shapes[1]:
            raise cli.InputError("these checkpoints differ in their words or their size")
    with torch.no_grad():
        for weights in zip(*(model.parameters() for model in models), strict=True):
            weights[-1].copy_(torch.stack(weights).mean(0))
    last.judge = None
    last.settings = replace(last.settings, judged=last.settings.judged or RECIPES["default"]["judged"])
    return last


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoints", type=Path, nargs="+")
    parser.add_argument("--output", type=Path, required=True)
    args = parser.parse_args()
    if args.output.exists():
        raise cli.InputError(f"{args.output} exists already")
    loaded = [load_checkpoint(path) for path in args.checkpoints]
    save_checkpoint(args.output, averaged([model for model, _ in loaded]), step=loaded[-1][1]["step"])


if __name__ == "__main__":
    cli.run(main)
