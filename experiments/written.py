"""Fit sample.WARNING, the weights of a written caption's suspicion, and say how many wrong captions it catches.

    python -m experiments.written DATA

written_captions.tsv has captions that an edit model wrote for 180 validation photos of DATA (see broad.py). They are
model-labelled: wrong is one that names a thing that isn't there, or isn't English.
"""

import argparse
import csv
from pathlib import Path

import torch
from torch import Tensor

import data
import sample
from decap import cli
from decap.images import vision

FOLDS = 6


def fitted(clues: Tensor, is_wrong: Tensor) -> Tensor:
    """Logistic regression, by Newton's method."""
    weights = torch.zeros(clues.shape[1])
    for _ in range(20):
        chances = (clues @ weights).sigmoid()
        weights -= torch.linalg.solve(clues.T * chances * (1 - chances) @ clues, clues.T @ (chances - is_wrong))
    return weights


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", metavar="DATA", type=Path)
    parser.add_argument("--checkpoint", metavar="FILE", type=Path, help="default: the bundled model")
    parser.add_argument("--cache-dir", metavar="DIR", type=Path, default=Path("cache"))
    args = parser.parse_args()
    captioner = sample.load(args.checkpoint, "cpu")
    lines = Path(__file__).with_name("written_captions.tsv").read_text("utf-8").splitlines()
    rows = list(csv.DictReader(lines, delimiter="\t"))
    tokens = vision.cached(captioner.backbone, [args.folder / row["image"] for row in rows], args.cache_dir)

    found = []
    for row in rows:
        photo = captioner.model.see(torch.tensor(tokens[args.folder / row["image"]])[None])
        found.append(sample.reread(captioner.model, photo, data.words(row["caption"])))
    clues = torch.tensor([[*each, 1.0] for each in found])
    is_wrong = torch.tensor([float(row["wrong"]) for row in rows])

    fold = torch.arange(len(rows)) % FOLDS
    log_odds = torch.zeros(len(rows))
    for k in range(FOLDS):
        log_odds[fold == k] = clues[fold == k] @ fitted(clues[fold != k], is_wrong[fold != k])
    wrong, right = log_odds[is_wrong == 1], log_odds[is_wrong == 0]
    print("WARNING =", ", ".join(f"{weight:.2f}" for weight in fitted(clues, is_wrong)))
    print(f"held out, it warns of {(wrong > 0).sum()} of {len(wrong)} wrong captions")
    print(f"and of {(right > 0).sum()} of {len(right)} right ones")
    print(f"AUC {(wrong[:, None] > right).float().mean():.2f}")


if __name__ == "__main__":
    cli.run(main)
