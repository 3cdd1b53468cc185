"""Fine-tuning against training from scratch, on a few hundred photos whose captions use new words.

    python -m experiments.finetune --dataset flickr8k --out-dir out/finetune

The captions are those of validation photos, which the bundled model never trained on, with common words renamed.
"""

import csv
import re

import cli
import data
import evaluate
import sample
import train
from experiments.paper import percent, table
from records import read
from vision import DINO

RENAMED = dict(dog="hound", dogs="hounds", man="gent", boy="lad", girl="lass", shirt="chemise", grass="sward")


def main() -> None:
    args = train.arguments()
    [records], folder = data.load(args, "val")
    photos = list(dict.fromkeys(record.image_id for record in records))
    split = dict(zip(photos, ["train"] * 300 + ["val"] * 50 + ["test"] * 300, strict=False))
    args.out_dir.mkdir(parents=True, exist_ok=True)
    with (file := args.out_dir / "captions.csv").open("w", newline="", encoding="utf-8") as sheet:
        csv.writer(sheet).writerow(["image", "caption", "split"])
        for record in (record for record in records if record.image_id in split):
            caption = re.sub(r"\w+", lambda word: RENAMED.get(word[0], word[0]), record.caption.lower())
            csv.writer(sheet).writerow([record.image_id, caption, split[record.image_id]])
    held_out, truths = evaluate.items([record for record in read(file) if record.split == "test"], "generate")
    rows, starts = [], dict(scratch=f"--backbone={DINO}", bundled=f"--init={cli.BUNDLED}")
    for name, start in starts.items():
        flags = dict(dataset=file, images=folder, cache_dir=args.cache_dir, out_dir=args.out_dir / name)
        epochs = ["--epochs", str(args.epochs)] if args.epochs else []
        train.train(
            train.arguments([start, "--resume", *epochs, *(f"--{k.replace('_', '-')}={v}" for k, v in flags.items())])
        )
        captioner = sample.load(args.out_dir / name / "best.pt")
        tokens = sample.features_of(held_out, folder, captioner.backbone, args.cache_dir)
        captions = [result.caption for result in sample.run(captioner.model, held_out, tokens)]
        new = percent(not set(RENAMED.values()).isdisjoint(caption.split()) for caption in captions)
        rows.append({"From": name, "CIDEr": evaluate.score(captions, truths)["CIDEr"], "With a new word, %": new})
    print(table("300 training photos, 300 held out", rows))


if __name__ == "__main__":
    cli.run(main)
