"""Pack a data set's photos and captions into tars, as img2dataset does, with an error planted in a tenth of them.

    python -m experiments.make_shards --dataset coco --rows 2000 --shards 10 --out-dir out/shards
    python -m experiments.make_shards --score out/results --out-dir out/shards

Each sample's .json says whether its error was `planted`. --score reads what sample.py made of the shards. The photos
come from every split, so the score shows that the job works, and is no measure of the model.
"""

import argparse
import math
import random
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import webdataset

import data
from decap import cli, dataset
from decap.files.records import Record, find_photos
from experiments import wrong_captions
from experiments.wrong_captions import Pair

Sample = dict[str, Any]  # as webdataset has it: __key__, and the content for each extension


def samples(args: argparse.Namespace, count: int) -> list[Sample]:
    """Up to `count`, each of another photo."""
    [records], folder = dataset.load(args, None)
    records = list({record.image_id: record for record in records}.values())[:count]
    paths = find_photos(records, folder)
    records = [record for record in records if record.image_id in paths]
    pairs = wrong_captions.make(records, count, count, seed=0)["planted"] or _recoloured(records)
    made = []
    for number, pair in enumerate(pairs):
        key, path = f"{number:09}", paths[pair.image_id]
        notes = dict(caption=pair.wrong, key=key, planted=pair.wrong != pair.right)
        made.append({"__key__": key, path.suffix[1:].lower(): path.read_bytes(), "txt": pair.wrong, "json": notes})
    return made


def _recoloured(records: list[Record]) -> list[Pair]:
    """For captions that name none of COCO's objects, such as those of `shapes`: a colour is swapped."""
    rng, pairs = random.Random(0), []
    for i, record in enumerate(records):
        caption = record.caption
        said = [colour for colour in data.COLOURS if colour in caption.split()]
        if said and i % round(1 / wrong_captions.PLANTED_SHARE) == 0:
            caption = caption.replace(said[0], rng.choice([each for each in data.COLOURS if each not in said]), 1)
        pairs.append(Pair(record.image_id, caption, record.caption, "colour"))
    return pairs


def write_tar(path: Path, some: Iterable[Sample]) -> None:
    """With its metadata beside it."""
    notes = []
    with path.open("wb") as file, webdataset.TarWriter(file) as tar:
        for sample in some:
            tar.write(sample)
            notes.append(sample["json"])
    pq.write_table(pa.Table.from_pylist(notes), path.with_suffix(".parquet"))


def write_tars(folder: Path, made: list[Sample], count: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, some in enumerate(cli.chunks(made, math.ceil(len(made) / count))):
        write_tar(folder / f"{number:05}.tar", some)


def score(shards: Path, results: Path) -> str:
    planted, rows = set(), []
    for file in sorted(shards.glob("*.parquet")):
        planted |= {note["key"] for note in pq.read_table(file).to_pylist() if note["planted"]}
        rows += pq.read_table(results / file.name).to_pylist()
    worst = sorted(rows, key=lambda row: -(row["suspicion"] or 0))[: len(rows) // 10]
    found = sum(row["key"] in planted for row in worst)
    keys = len({row["key"] for row in rows})
    return f"{len(rows)} rows, {keys} keys: {found} of the {len(planted)} planted errors are in the worst {len(worst)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    dataset.add_arguments(parser)
    add = parser.add_argument
    add("--rows", metavar="N", type=int, default=2000, help="in all (2000)")
    add("--shards", metavar="N", type=int, default=10, help="default: 10")
    add("--out-dir", metavar="DIR", type=Path, default=Path("out/shards"), help="default: out/shards")
    add("--score", metavar="DIR", type=Path, help="pack nothing, and score these results")
    args = parser.parse_args()
    if args.score:
        print(score(args.out_dir, args.score))
        return
    if not args.dataset:
        parser.error("name the photos and captions with --dataset")
    if args.rows < 1 or args.shards < 1:
        parser.error("--rows and --shards must be 1 or more")
    if args.out_dir.exists() and any(args.out_dir.iterdir()):
        raise cli.InputError(f"{args.out_dir}: is not empty. Name another --out-dir")
    made = samples(args, args.rows)
    write_tars(args.out_dir, made, args.shards)
    print(f"{args.out_dir}: {len(made)} rows, {sum(sample['json']['planted'] for sample in made)} with an error")


if __name__ == "__main__":
    cli.run(main)
