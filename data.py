"""Data sets by name, in their real layouts: their splits, their downloads, and the drawn `shapes`.

python data.py coco_ee
"""

import argparse
import hashlib
import random
import shutil
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock
from PIL import Image, ImageDraw

from decap import cli
from decap.cli import InputError, atomic, some, warn
from decap.files.downloads import bytes_left, download
from decap.files.records import Record, find_photos, photo_key, read

if TYPE_CHECKING:
    import numpy as np

    from decap.images.vision import Backbone

ECE = "https://raw.githubusercontent.com/baaaad/ECE/cb54b41c97a2aa86df534d569941648a073f2336/dataset"
KARPATHY = "https://cs.stanford.edu/people/karpathy/deepimagesent/caption_datasets.zip"
COCO = [f"http://images.cocodataset.org/zips/{split}2014.zip" for split in ("train", "val")]
SPLITS = "train", "val", "test"
SETS = {  # name: (its caption file, what can be downloaded)
    "coco_ee": ("COCO_EE_{}.json", [f"{ECE}/COCO-EE/COCO_EE_{split}.json" for split in SPLITS] + COCO),
    "flickr30k_ee": ("Flickr30K_EE_{}.json", [f"{ECE}/Flickr30K-EE/Flickr30K_EE_{split}.json" for split in SPLITS]),
    "coco": ("dataset_coco.json", [KARPATHY, *COCO]),
    "flickr30k": ("dataset_flickr30k.json", [KARPATHY]),
    "flickr8k": ("dataset_flickr8k.json", [KARPATHY]),
}
_BYTES = {KARPATHY: 250_000_000, COCO[0]: 13_700_000_000, COCO[1]: 6_800_000_000}  # unpacked, rounded up
COLOURS = ["red", "green", "blue", "yellow", "purple", "black"]
SHAPES = ["circle", "square", "triangle"]


def shapes(folder: Path) -> list[Record]:
    """One or two coloured shapes in the quarters of a picture, drawn into `folder` unless they are there already."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = random.Random(0)
    records: list[Record] = []
    for split, count in zip(SPLITS, (4000, 200, 200), strict=True):
        for _ in range(count):
            image, caption = _scene(rng)
            path = folder / f"{len(records)}.png"
            if not path.exists():
                with atomic(path) as part:
                    image.save(part, "PNG")
            records.append(Record(path.name, caption, split=split))
    return records


def _scene(rng: random.Random) -> tuple[Image.Image, str]:
    image = Image.new("RGB", (64, 64), "white")
    cells = rng.choice([[0], [1], [2], [3], [0, 1], [2, 3], [0, 2], [1, 3]])  # quarters, in reading order
    names = [_draw_shape(image, cell, rng) for cell in cells]
    if len(cells) == 1:
        place = ["top left", "top right", "bottom left", "bottom right"][cells[0]]
        return image, f"{names[0]} at the {place}"
    relation = "to the left of" if cells[1] - cells[0] == 1 else "above"
    return image, f"{names[0]} {relation} {names[1]}"


def _draw_shape(image: Image.Image, cell: int, rng: random.Random) -> str:
    colour = rng.choice(COLOURS)
    shape = rng.choice(SHAPES)
    radius: float = rng.randint(11, 13)
    if shape == "square":  # its radius reaches its corners
        radius *= 1.3
    row, column = divmod(cell, 2)
    x = 32 * column + 16 + rng.randint(-2, 2)
    y = 32 * row + 16 + rng.randint(-2, 2)
    sides = dict(circle=40, square=4, triangle=3)[shape]
    ImageDraw.Draw(image).regular_polygon((x, y, radius), sides, fill=colour)
    return f"a {colour} {shape}"


def split_by_photo(records: list[Record]) -> list[Record]:
    """Where a file names no validation photos, hold out a tenth of its training photos: always the same ones."""
    records = _in_split(records, "train")
    if any(record.split == "val" for record in records):
        return records
    photos = {photo_key(record.image_id) for record in records if record.split == "train"}
    shuffled = sorted(photos, key=lambda key: hashlib.sha256(ascii(key).encode()).digest())
    count = min(1000, max(2, len(photos) // 10))
    held_out = set(shuffled[:count])
    for i, record in enumerate(records):
        if record.split == "train" and photo_key(record.image_id) in held_out:
            records[i] = replace(record, split="val")
    return records


def _in_split(records: list[Record], split: str) -> list[Record]:
    """The records, with `split` for those that name none."""
    return [record if record.split else replace(record, split=split) for record in records]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dataset", metavar="NAME", help=f"{', '.join(SETS)}, shapes, or a caption file")
    parser.add_argument("--data-dir", metavar="DIR", type=Path, help="default: data/NAME")
    parser.add_argument("--images", metavar="DIR", type=Path, help="the photos, if not beside the captions")
    parser.add_argument("--image-column", metavar="NAME", help="the column or key that names the photo")
    parser.add_argument("--caption-column", metavar="NAME", help="the column or key that holds the caption")
    parser.add_argument("--cache-dir", metavar="DIR", type=Path, default=Path("cache"), help="features; default: cache")


def load(args: argparse.Namespace, *splits: str | None) -> tuple[list[list[Record]], Path]:
    """The records of each split of `args.dataset` (of all of them, for None), and the folder that holds the photos."""
    name = args.dataset
    folder = args.data_dir or Path("data") / name
    if name == "shapes":
        folder = args.cache_dir / "shapes"
        with FileLock(args.cache_dir / "shapes.lock"):  # under torchrun, one process draws
            records = shapes(folder)
    elif name not in SETS:
        folder = Path(name) if Path(name).is_dir() else Path(name).parent
        records = split_by_photo(read(Path(name), **_columns(args)))
    elif name == "flickr8k" and (folder / "Flickr8k.token.txt").exists():
        records = _original_flickr8k(folder)
    else:
        records = _named_set(name, folder, splits)

    chosen = []
    for split in splits:
        chosen.append([record for record in records if split in (None, record.split)])
        if not chosen[-1]:
            raise InputError(f"{name}: no captions in its {split} split")
    return chosen, args.images or folder


def _columns(args: argparse.Namespace) -> dict[str, Any]:
    """The columns that the user named. A caller's own Namespace may lack these flags."""
    names = "image_column", "caption_column"
    return {name: getattr(args, name) for name in names if getattr(args, name, None)}


def _original_flickr8k(folder: Path) -> list[Record]:
    """One file of captions, and a list of photos for each split."""
    split_of = {}
    for split, their_name in zip(SPLITS, ("train", "dev", "test"), strict=True):
        listing = folder / f"Flickr_8k.{their_name}Images.txt"
        for photo in listing.read_text("utf-8-sig").split():
            split_of[photo] = split
    records = read(folder / "Flickr8k.token.txt")
    return [replace(record, split=split_of.get(str(record.image_id), "")) for record in records]


def _named_set(name: str, folder: Path, splits: tuple[str | None, ...]) -> list[Record]:
    """The editing sets have a file for each split. Karpathy's one file names each photo's split."""
    pattern = SETS[name][0]
    files = {folder / pattern.format(split): split or "" for split in splits}
    missing = [str(file) for file in files if not file.exists()]
    if missing:
        advice = f"Run: {cli.command_for('data')} {name} --data-dir {folder}"
        raise InputError(f"{' and '.join(missing)}: missing. {advice}")
    records = []
    for file, split in files.items():
        records += _in_split(read(file), split)
    return records


def features_of(records: list[Record], folder: Path, backbone: "Backbone", cache_dir: Path) -> "dict[Any, np.ndarray]":
    """A data set's cached tokens by image_id. A few missing photos are a warning, and most missing is an error."""
    from decap.images.vision import cached  # needs torch, which reading and scoring captions don't

    ids = list(dict.fromkeys(record.image_id for record in records))
    paths = find_photos(records, folder)
    if len(paths) < len(ids) / 2:  # or else it would fail only after a long wait
        _report_lost(ids, paths, folder)
    found = cached(backbone, list(paths.values()), cache_dir)
    tokens = {image_id: found[path] for image_id, path in paths.items() if path in found}
    _report_lost(ids, tokens, folder)
    return tokens


def _report_lost(ids: list, present: dict, folder: Path) -> None:
    lost = [image_id for image_id in ids if image_id not in present]
    message = f"{len(lost)} of {len(ids)} photos are missing or broken in {folder}: {some(lost)}"
    if len(lost) > len(ids) / 2:
        advice = f"Name their folder with --images; `{cli.command_for('data')} NAME` downloads COCO's"
        raise InputError(f"{message}. {advice}")
    if lost:
        warn(f"{message}. Going on without them")


def _check_room(urls: list[str], folder: Path) -> None:
    need = sum(bytes_left(url, folder, _BYTES[url]) for url in urls if url in _BYTES)
    free = shutil.disk_usage(folder).free
    message = f"{folder}: this needs {need / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free"
    if need > free:
        raise InputError(f"{message}. See --data-dir")
    if need > 0:
        warn(message)


def main() -> None:
    parser = argparse.ArgumentParser(description="Download what can be downloaded of a data set.")
    parser.add_argument("name", choices=SETS)
    parser.add_argument("--data-dir", type=Path, help="default: data/NAME")
    args = parser.parse_args()
    folder = args.data_dir or Path("data") / args.name
    folder.mkdir(parents=True, exist_ok=True)
    if args.name.startswith("flickr"):
        warn(f"Flickr's photos come by request form or from Kaggle. Put them anywhere under {folder}")
    urls = SETS[args.name][1]
    _check_room(urls, folder)
    for url in urls:
        download(url, folder)


if __name__ == "__main__":
    cli.run(main)
