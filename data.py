"""Data sets by name, in their real layouts: their splits, their downloads, and the drawn `shapes`.

python data.py coco_ee
"""

import argparse
import hashlib
import random
import urllib.request
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

import cli
from cli import InputError, atomic, some, warn
from records import Record, find_photos, photo_key, read

if TYPE_CHECKING:
    import numpy as np

    from vision import Backbone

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
COLOURS, SHAPES = ["red", "green", "blue", "yellow", "purple", "black"], ["circle", "square", "triangle"]


def shapes(folder: Path) -> list[Record]:
    """One or two coloured shapes in the quarters of a picture, drawn into `folder` unless they are there already."""
    from PIL import Image, ImageDraw

    folder.mkdir(parents=True, exist_ok=True)
    rng, records = random.Random(0), []
    for i in range(4400):
        image, names = Image.new("RGB", (64, 64), "white"), []
        cells = rng.choice([[0], [1], [2], [3], [0, 1], [2, 3], [0, 2], [1, 3]])
        for cell in cells:
            colour, shape, radius = rng.choice(COLOURS), rng.choice(SHAPES), rng.randint(11, 13)
            x, y = (32 * place + 16 + rng.randint(-2, 2) for place in (cell % 2, cell // 2))
            sides = dict(circle=40, square=4, triangle=3)[shape]
            ImageDraw.Draw(image).regular_polygon((x, y, radius * (1.3 if sides == 4 else 1)), sides, fill=colour)
            names.append(f"a {colour} {shape}")
        if len(cells) == 1:
            caption = f"{names[0]} at the {['top', 'bottom'][cells[0] // 2]} {['left', 'right'][cells[0] % 2]}"
        else:
            caption = (" to the left of " if cells[1] - cells[0] == 1 else " above ").join(names)
        if not (path := folder / f"{i}.png").exists():
            with atomic(path) as part:
                image.save(part, "PNG")
        records.append(Record(path.name, caption, split="train" if i < 4000 else "val" if i < 4200 else "test"))
    return records


def split_by_photo(records: list[Record]) -> list[Record]:
    """Where a file names no validation photos, hold out a tenth of its training photos: always the same ones."""
    records = [record if record.split else replace(record, split="train") for record in records]
    if any(record.split == "val" for record in records):
        return records
    photos = {photo_key(record.image_id) for record in records if record.split == "train"}
    ordered = sorted(photos, key=lambda key: hashlib.sha256(ascii(key).encode()).digest())
    held = set(ordered[: min(1000, max(2, len(photos) // 10))])
    return [replace(r, split="val") if r.split == "train" and photo_key(r.image_id) in held else r for r in records]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dataset", metavar="NAME", help=f"{', '.join(SETS)}, shapes, or a caption file")
    parser.add_argument("--data-dir", metavar="DIR", type=Path, help="default: data/NAME")
    parser.add_argument("--images", metavar="DIR", type=Path, help="the photos, if not beside the captions")
    parser.add_argument("--image-column", metavar="NAME", help="the column or key that names the photo")
    parser.add_argument("--caption-column", metavar="NAME", help="the column or key that holds the caption")
    parser.add_argument("--cache-dir", metavar="DIR", type=Path, default=Path("cache"), help="features; default: cache")


def _columns(args: argparse.Namespace) -> dict[str, str]:
    """The columns that the user named. A caller's own Namespace may lack these flags."""
    names = "image_column", "caption_column"
    return {name: getattr(args, name) for name in names if getattr(args, name, None)}


def load(args: argparse.Namespace, *splits: str | None) -> tuple[list[list[Record]], Path]:
    """The records of each split of `args.dataset` (of all of them, for None), and the folder that holds the photos."""
    name = args.dataset
    folder = args.data_dir or Path("data") / name
    if name == "shapes":
        from filelock import FileLock

        with FileLock(args.cache_dir / "shapes.lock"):  # under torchrun, one process draws
            records = shapes(folder := args.cache_dir / "shapes")
    elif name not in SETS:
        folder = Path(name) if Path(name).is_dir() else Path(name).parent
        records = split_by_photo(read(Path(name), **_columns(args)))
    elif name == "flickr8k" and (folder / "Flickr8k.token.txt").exists():  # the original layout
        lists = {split: folder / f"Flickr_8k.{split.replace('val', 'dev')}Images.txt" for split in SPLITS}
        split_of = {photo: split for split, file in lists.items() for photo in file.read_text("utf-8-sig").split()}
        records = [replace(r, split=split_of.get(str(r.image_id), "")) for r in read(folder / "Flickr8k.token.txt")]
    else:
        files = {folder / SETS[name][0].format(split): split or "" for split in splits}
        if missing := [str(file) for file in files if not file.exists()]:
            raise InputError(f"{' and '.join(missing)}: missing. Run: python data.py {name} --data-dir {folder}")
        records = [r if r.split else replace(r, split=split) for file, split in files.items() for r in read(file)]
    chosen = [[record for record in records if split in (None, record.split)] for split in splits]
    if [] in chosen:
        raise InputError(f"{name}: no captions in its {splits[chosen.index([])]} split")
    return chosen, args.images or folder


def features_of(records: list[Record], folder: Path, backbone: "Backbone", cache_dir: Path) -> "dict[Any, np.ndarray]":
    """A data set's cached tokens by image_id. A few missing photos are a warning, and most missing is an error."""
    from vision import cached  # needs torch, which reading and scoring captions don't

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
        raise InputError(f"{message}. Name their folder with --images; `python data.py NAME` downloads COCO's")
    if lost:
        warn(f"{message}. Going on without them")


def download(url: str, folder: Path) -> None:
    """Fetch a file, unless that was done before. An archive is unpacked and removed."""
    path = folder / url.rpartition("/")[2]
    if (unpacked := path.with_suffix(".unpacked")).exists():
        return
    try:
        if not path.exists():
            with atomic(path) as part, tqdm(desc=path.name, unit="B", unit_scale=True, leave=False) as bar:

                def progress(blocks: int, block: int, total: int) -> None:
                    bar.total = max(total, 0)
                    bar.update(block)

                urllib.request.urlretrieve(url, part, progress)  # raises where the file is cut short
        if path.suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                archive.extractall(folder)
            unpacked.touch()
            path.unlink()
    except (InputError, zipfile.BadZipFile) as error:
        raise InputError(f"{url}: {error}. Download it by hand to {path}, and run this again") from error


def main() -> None:
    parser = argparse.ArgumentParser(description="Download what can be downloaded of a data set.")
    parser.add_argument("name", choices=SETS)
    parser.add_argument("--data-dir", type=Path, help="default: data/NAME")
    args = parser.parse_args()
    folder = args.data_dir or Path("data") / args.name
    folder.mkdir(parents=True, exist_ok=True)
    if args.name.startswith("flickr"):
        warn(f"Flickr's photos come by request form or from Kaggle. Put them anywhere under {folder}")
    for url in SETS[args.name][1]:
        download(url, folder)


if __name__ == "__main__":
    cli.run(main)
