"""What --dataset names, with the package's readers: one of data.py's sets or toys, or any caption file."""

import argparse
import hashlib
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import data
from data import SETS, TOYS, Tokens, photo_key
from decap.cli import InputError
from decap.files.records import Record, find_photos, read

if TYPE_CHECKING:
    from decap.images.vision import Backbone


def add_arguments(parser: argparse.ArgumentParser) -> None:
    data.add_arguments(parser, ", or a caption file")
    add_column_arguments(parser)


def add_column_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--image-column", metavar="NAME", help="the column or key that names the photo")
    parser.add_argument("--caption-column", metavar="NAME", help="the column or key that holds the caption")


def toy(name: str, folder: Path) -> list[Record]:
    return [_record(row, row.given) for row in data.toy(name, folder)]


def _record(row: data.Row, given: str) -> Record:
    return Record(row.image_id, row.caption, given, row.split, row.sample_id)


def load(args: argparse.Namespace, *splits: str | None) -> tuple[list[list[Record]], Path]:
    """The records of each split of `args.dataset` (of all of them, for None), and the folder that holds the photos."""
    name = args.dataset
    if name in SETS or name in TOYS:
        rows, folder = data.load(args, *(data.SPLITS if None in splits else filter(None, splits)))
        records = [_record(row, row.given if name in TOYS else row.given or row.caption) for row in rows]
    else:
        folder = args.images or (Path(name) if Path(name).is_dir() else Path(name).parent)
        records = split_by_photo(read(Path(name), **_columns(args)))

    chosen = []
    for split in splits:
        chosen.append([record for record in records if split in (None, record.split)])
        if not chosen[-1]:
            raise InputError(f"{name}: no captions in its {split} split")
    return chosen, folder


def _columns(args: argparse.Namespace) -> dict[str, Any]:
    """The columns that the user named. An added set has none."""
    names = "image_column", "caption_column"
    return {name: getattr(args, name) for name in names if getattr(args, name, None)}


def features_of(records: list[Record], folder: Path, backbone: "Backbone", cache_dir: Path) -> Tokens:
    """A data set's cached tokens by image_id. A few missing photos are a warning, and most missing is an error."""
    from decap.images.vision import cached  # needs torch, which reading and scoring captions don't

    ids = list(dict.fromkeys(record.image_id for record in records))
    paths = find_photos(records, folder)
    if len(paths) < len(ids) / 2:  # or else it would fail only after a long wait
        data.report_lost(ids, paths, folder)
    found = cached(backbone, list(paths.values()), cache_dir)
    tokens = {image_id: found[path] for image_id, path in paths.items() if path in found}
    data.report_lost(ids, tokens, folder)
    return tokens


def split_by_photo(records: list[Record]) -> list[Record]:
    """Where a file names no validation photos, hold out a tenth of its training photos: always the same ones."""
    records = [record if record.split else replace(record, split="train") for record in records]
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


def sketch(records: list[Record]) -> list[str]:
    """A few of the training rows, as short hashes. A checkpoint keeps them, to know its caption file again."""
    return sorted(_hashes(records))[:32]


def held_out_split(records: list[Record], trained_on: list[str]) -> str:
    """The split of a caption file that a model with this `sketch` has not trained on: test, val or all."""
    if len(_hashes(records).intersection(trained_on)) <= len(trained_on) / 4:
        return "all"
    return "test" if any(record.split == "test" for record in records) else "val"


def _hashes(records: list[Record]) -> set[str]:
    rows = [ascii([photo_key(record.image_id), record.caption]) for record in records if record.split == "train"]
    return {hashlib.sha256(row.encode()).hexdigest()[:8] for row in rows}
