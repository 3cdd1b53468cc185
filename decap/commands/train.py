"""train.py beside the package: its flags, with those of our recipes and of more sources."""

import argparse
from pathlib import Path

import train
from decap import dataset
from decap.recipe import corpus
from decap.settings import RECIPES, Settings
from decap.training import runs


def arguments(flags: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Train DECap. Captions are taken as right: train on wrong ones and it learns their errors.",
        usage="%(prog)s --dataset NAME [options]",
        epilog="Every other setting in model.py and decap/settings.py is a flag too, such as --T or --min-count.",
        formatter_class=lambda prog: argparse.HelpFormatter(prog, max_help_position=32),
    )
    add = parser.add_argument
    dataset.add_arguments(parser)
    corpus.add_arguments(parser)
    add("--init", metavar="FILE", type=Path, help="fine-tune this checkpoint")
    add("--recipe", metavar="NAME", choices=RECIPES, help="default: our best; or paper, or detailed (long captions)")
    train.add_arguments(parser, Settings)
    add("--nearby", dest="local", type=int, help=argparse.SUPPRESS)  # torchrun takes --local for one of its own
    args = parser.parse_args(flags)
    if not args.dataset:
        parser.error("--dataset is required")
    return args


def main() -> None:
    runs.run(arguments())
