"""The paper's table 1: an editing set's Ref-Caps, then each checkpoint's edits of them, with CLIP-Score.

python -m experiments.table1 out/paper/best.pt out/best.pt --dataset coco_ee
"""

import argparse
from pathlib import Path

import data
import evaluate
import sample
from decap import cli, dataset
from decap.files.records import find_photos
from experiments.extra_metrics import clip_score
from experiments.paper import repeats, table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoints", type=Path, nargs="+")
    dataset.add_arguments(parser)
    parser.add_argument("--split", choices=data.SPLITS, default="test")
    parser.add_argument("--steps", type=int, nargs="+", default=[4, 5, 6])
    parser.add_argument("--device", help="default: the best one present")
    args = parser.parse_args()
    [records], folder = dataset.load(args, args.split)
    paths = find_photos(records, folder)
    rows = [record for record in records if record.image_id in paths]

    edited = {"Ref-Caps": [row.given for row in rows]}
    for checkpoint in args.checkpoints:
        captioner = sample.load(checkpoint, args.device)
        tokens = dataset.features_of(rows, folder, captioner.backbone, args.cache_dir)
        for steps in args.steps:
            edited[f"{checkpoint}, {steps} steps"] = [result.caption for result in captioner.run(rows, tokens, steps)]

    metric = clip_score()
    references = [[row.caption] for row in rows]
    photos = [paths[row.image_id] for row in rows]
    lines = []
    for name, captions in edited.items():
        more = {"CLIP-Score": f"{metric(captions, references, photos):.4f}", "A word twice, %": repeats(captions)}
        lines.append({"": name, **evaluate.score(captions, references), **more})
    print(table(f"{args.dataset}, {len(rows)} {args.split} rows", lines))


if __name__ == "__main__":
    cli.run(main)
