"""What sample.py checks before anything is written: its outputs against its inputs, and against each other."""

import os
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

from decap import cli
from decap.cli import InputError, warn
from decap.files import records
from decap.files.guards import check_apart, check_not_an_input, check_outputs, same
from decap.files.photo_ids import SIDECARS
from decap.review import write_back


def check(args: Namespace, photos: Iterable[Path]) -> None:
    reports = [path for path in (args.output, args.html) if path]
    inputs = _inputs(args, photos)
    check_outputs(reports, inputs, streamed=[args.output])
    if args.write_back:
        if not same(args.write_back, args.input):  # in place, each file is first kept as NAME.bak
            check_not_an_input(args.write_back, inputs)
        write_back.check(args.input, args.write_back)
        for path in reports:
            _check_not_a_caption_file(path, [args.input, args.write_back])
        check_apart([*reports, args.write_back])

    if args.output and args.output.suffix.lower() in (".jsonl", ".tsv", ".txt"):
        warn(f"{args.output}: --output writes one JSON array. To get the input's own layout, use --write-back")


def make_cache_dir(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: can't be the cache folder ({error.strerror}). See --cache-dir") from error


def _inputs(args: Namespace, photos: Iterable[Path]) -> list[Path]:
    inputs = [cli.BUNDLED, cli.FLICKR8K, *photos]
    for path in args.checkpoint, args.backbone_weights, args.reviewed:
        if path:
            inputs.append(Path(path))
    if args.input:
        inputs += records.files_read(args.input)
    return inputs


def _check_not_a_caption_file(path: Path, data_sets: list[Path]) -> None:
    """Writing a folder back also reads and writes caption files that may not exist yet."""
    real = Path(os.path.realpath(path))
    if real.suffix.lower() not in SIDECARS and real.stem.lower() != "metadata":
        return
    for data_set in data_sets:
        if any(same(folder, data_set) for folder in real.parents):
            raise InputError(f"{path}: would be taken for captions of {data_set}. Put it outside that folder")
