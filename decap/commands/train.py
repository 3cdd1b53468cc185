"""The flags that the package adds to train.py's: more sources, and a model to fine-tune."""

import argparse
from pathlib import Path

import train
from decap import dataset
from decap.recipe import corpus


def arguments(flags: list[str] | None = None) -> argparse.Namespace:
    parser = train.parser()
    parser.epilog = "--dataset may be a caption file. It is taken as right, so the model learns its errors."
    parser.set_defaults(extended=True)
    dataset.add_column_arguments(parser)
    corpus.add_arguments(parser)
    parser.add_argument("--init", metavar="FILE", type=Path, help="fine-tune this checkpoint")
    return train.checked(parser.parse_args(flags))
