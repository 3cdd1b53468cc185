"""What is checked before anything is written: no output may take the place of an input, or of another output."""

import os
from argparse import Namespace
from collections.abc import Iterable
from itertools import combinations
from pathlib import Path

from decap import cli
from decap.cli import InputError, warn
from decap.files import records
from decap.files.photo_ids import is_photo_name
from decap.review import write_back


def check(args: Namespace, photos: Iterable[Path]) -> None:
    reports = [path for path in (args.output, args.html) if path]
    inputs = _inputs(args, photos)
    for path in reports:
        _check_writable(path)
        _check_not_among(inputs, path)
    if args.html:
        _check_replaceable(args.html)

    outputs = list(reports)
    if args.write_back:
        outputs.append(args.write_back)
        if not _same(args.write_back, args.input):  # in place, each file is first kept as NAME.bak
            _check_not_among(inputs, args.write_back)
        write_back.check(args.input, args.write_back)
        for path in reports:
            _check_not_a_caption_file(path, [args.input, args.write_back])
    for first, second in combinations(outputs, 2):
        if _same(first, second):
            raise InputError(f"{second}: is named for two outputs, and one would overwrite the other")

    if args.output and args.output.suffix.lower() in (".jsonl", ".tsv", ".txt"):
        warn(f"{args.output}: --output writes one JSON array. To get the input's own layout, use --write-back")
    if args.html and args.write_back and _same(args.write_back, args.input):
        warn(f"{args.input}: is changed in place, so --reviewed will refuse decisions on the rows that change")


def make_cache_dir(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: can't be the cache folder ({error.strerror}). See --cache-dir") from error


def _same(a: Path, b: Path) -> bool:
    """One file or folder under two names, whether or not it exists yet."""
    if os.path.exists(a) and os.path.exists(b):
        return os.path.samefile(a, b)
    return os.path.realpath(a) == os.path.realpath(b)


def _inputs(args: Namespace, photos: Iterable[Path]) -> list[Path]:
    inputs = [cli.BUNDLED, cli.FLICKR8K, *photos]
    for path in args.checkpoint, args.backbone_weights, args.reviewed:
        if path:
            inputs.append(Path(path))
    if args.input:
        inputs += records.files_read(args.input)
    return inputs


def _check_not_among(inputs: list[Path], output: Path) -> None:
    if not os.path.isfile(output):
        return
    for path in inputs:
        if _same(path, output):
            alias = "" if path == output else f" ({path})"
            raise InputError(f"{output}: is an input{alias}, and would be overwritten")
    if is_photo_name(output.name):  # one that no row names
        raise InputError(f"{output}: is a photo, and would be overwritten")


def _check_writable(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path}: is a folder. Name a file")
    if not path.parent.is_dir():
        raise InputError(f"{path}: there is no such folder")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"{path}: no permission to write it")


def _check_replaceable(path: Path) -> None:
    """For a file that is written under another name, and then takes the place of `path`."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: is not a plain file")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"{path}: no permission to write in its folder")


def _check_not_a_caption_file(path: Path, data_sets: list[Path]) -> None:
    """Writing a folder back also reads and writes caption files that may not exist yet."""
    real = Path(os.path.realpath(path))
    if real.suffix.lower() not in (".txt", ".caption") and real.stem.lower() != "metadata":
        return
    for data_set in data_sets:
        if any(_same(folder, data_set) for folder in real.parents):
            raise InputError(f"{path}: would be taken for captions of {data_set}. Put it outside that folder")
