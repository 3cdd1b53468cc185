"""Fine-tuning against training from scratch, on up to 300 photos whose captions use new words.

    python -m experiments.finetune --dataset coco --out-dir out/finetune

The captions are those of validation photos, which the bundled model never trained on, with common words renamed.
"""

import csv
import re

import data
import evaluate
import sample
import train
from decap import cli, dataset
from decap.captioner import run_rows
from decap.files.records import read
from experiments.paper import percent, table

RENAMED = dict(dog="hound", dogs="hounds", man="gent", boy="lad", girl="lass", shirt="chemise", grass="sward")


def main() -> None:
    args = train.arguments()
    [records], folder = dataset.load(args, "val")
    photos = list(dict.fromkeys(record.image_id for record in records))
    count = min(300, len(photos) * 6 // 13)
    split = dict(zip(photos, ["train"] * count + ["val"] * (count // 6) + ["test"] * count, strict=False))
    args.out_dir.mkdir(parents=True, exist_ok=True)
    with (file := args.out_dir / "captions.csv").open("w", newline="", encoding="utf-8") as sheet:
        csv.writer(sheet).writerow(["image", "caption", "split"])
        for record in (record for record in records if record.image_id in split):
            caption = re.sub(r"\w+", lambda word: RENAMED.get(word[0], word[0]), record.caption.lower())
            csv.writer(sheet).writerow([record.image_id, caption, split[record.image_id]])
    held_out, truths = data.items([record for record in read(file) if record.split == "test"], editing=False)
    init = args.init or cli.BUNDLED
    backbone = sample.load(init).backbone.name
    rows, starts = [], dict(scratch=f"--backbone={backbone}", bundled=f"--init={init}")
    for name, start in starts.items():
        flags = dict(dataset=file, images=folder, cache_dir=args.cache_dir, out_dir=args.out_dir / name)
        epochs = ["--epochs", str(args.epochs)] if args.epochs else []
        train.train(
            train.arguments(
                [start, "--resume", "--judged=0", *epochs, *(f"--{k.replace('_', '-')}={v}" for k, v in flags.items())]
            )
        )
        captioner = sample.load(args.out_dir / name / "best.pt")
        tokens = dataset.features_of(held_out, folder, captioner.backbone, args.cache_dir)
        captions = [result.caption for result in run_rows(captioner.model, held_out, tokens)]
        new = percent(not set(RENAMED.values()).isdisjoint(caption.split()) for caption in captions)
        rows.append({"From": name, "CIDEr": evaluate.score(captions, truths)["CIDEr"], "With a new word, %": new})
    print(table(f"{count} training photos, {count} held out", rows))


if __name__ == "__main__":
    cli.run(main)
