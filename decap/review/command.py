"""The command line of `python sample.py`: read the rows, check everything, get the results, write them out."""

import sys
from argparse import Namespace
from collections import Counter
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from tqdm import tqdm

from decap import cli, flags, show
from decap.cli import InputError, printable, some, warn
from decap.files import records
from decap.files.photo_ids import photos_in
from decap.files.records import Record
from decap.images import cache
from decap.result import CHANGED, FAILED, MISMATCH, STATUSES, UNJUDGED, Result
from decap.review import guards, outputs, prefix, reviewing
from decap.review.batch import Outcomes, Run
from decap.review.write_back import write_back


def main(args: Namespace | None = None) -> None:
    args = args or flags.sample_arguments()
    cli.check_options(args.steps, args.caution)
    rows = _rows(args)
    paths = {} if args.reviewed else _photos(args, rows)
    guards.check(args, paths.values())

    outcomes = reviewing.from_decisions(args, rows) if args.reviewed else _from_model(args, rows, paths)
    counts: Counter[str] = Counter()
    try:
        with closing(outcomes):  # which ends the progress bar before any last line
            _deliver(args, rows, outcomes, counts)
    except KeyboardInterrupt:
        warn(f"stopped after {counts.total()} of {len(rows)} rows: {_tally(counts)}")
        raise
    if not _one_photo(args):
        warn(f"{len(rows)} {'row' if len(rows) == 1 else 'rows'}: {_tally(counts)}")
    if counts[FAILED] and not args.reviewed:
        raise SystemExit(1)


def _tally(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[status]} {status}" for status in STATUSES)


def _one_photo(args: Namespace) -> bool:
    return bool(args.image) and len(args.image) == 1 and not args.image[0].is_dir()


def _rows(args: Namespace) -> list[Record]:
    if args.input:
        return records.read(args.input, args.image_column, args.caption_column, lenient=True)
    photos: list[Path] = []
    for path in args.image:
        photos += photos_in(path) if path.is_dir() else [path]
    return [Record(str(photo), given=args.caption, control=tuple(args.control)) for photo in photos]


def _photos(args: Namespace, rows: list[Record]) -> dict[Any, Path]:
    """The photo of each image_id. Some may be missing, but not all."""
    if args.image:
        paths: dict[Any, Path] = {row.image_id: Path(str(row.image_id)) for row in rows}
        if not any(path.exists() for path in paths.values()):
            raise InputError(f"{some(args.image)}: {'no such photo' if paths else 'no photos here'}")
        return paths
    folder = args.images or (args.input if args.input.is_dir() else args.input.parent)
    paths = records.find_photos(rows, folder)
    if not paths:
        raise InputError(f"{args.input}: none of its photos is in {folder}. Name their folder with --images")
    return paths


def _from_model(args: Namespace, rows: list[Record], paths: dict[Any, Path]) -> Outcomes:
    import sample  # brings torch, which takes seconds: the cheap checks come first

    if args.image:  # every row has the same caption and control words
        _, rest = prefix.split(args.caption, args.prefix)
        sample.controls(replace(rows[0], given=rest))
    cache_dir = args.cache_dir
    if args.input and not cache_dir:
        cache_dir = cache.default_dir()
    if cache_dir:
        guards.make_cache_dir(cache_dir)

    captioner = sample.load(args.checkpoint, args.device, args.backbone_weights)
    if args.compile:
        captioner.compile()
    run = Run(
        captioner,
        paths,
        steps=args.steps,
        caution=args.caution,
        seed=args.seed,
        prefix=args.prefix,
        skip_existing=args.skip_existing,
        cache_dir=cache_dir,
        source=args.input,
    )
    run.warn_of_unknown_words(rows)
    return run.over(rows, progress=True)


def _deliver(args: Namespace, rows: list[Record], outcomes: Outcomes, counts: Counter[str]) -> None:
    """Prints and writes all that was asked for, and counts the rows of each status."""
    changes, entries = {}, []
    first = next(outcomes)  # what can still refuse the whole run does so here, before --output is emptied
    with outputs.results_file(args.output) as add:
        for outcome in chain([first], outcomes):
            row, result = outcome.row, outcome.result
            counts[outcome.status] += 1
            add(row, result, outcome.problem)
            if result and outcome.photo:
                _print(args, outcome.photo, result)
            if result and result.status == CHANGED:
                changes[outcome.number - 1] = result.caption
            if args.html:
                entries.append(outcome)

    if args.html:
        reviewing.write_page(args, entries)
    if args.write_back:
        _write_back(args, rows, changes)


def _write_back(args: Namespace, rows: list[Record], changes: dict[int, str]) -> None:
    rows_now = []
    for file in records.caption_files(args.input, args.image_column, args.caption_column, lenient=True):
        rows_now += file.records
    if rows_now != rows:  # captions go back by position, so they could land on other rows
        raise InputError(f"{args.input}: changed during the run, so nothing was written back. Run again")
    write_back(args.input, args.write_back, changes, args.image_column, args.caption_column)


def _print(args: Namespace, photo: Path, result: Result) -> None:
    alone = _one_photo(args)
    if alone and result.status == UNJUDGED:
        warn("not judged, and left as it is: a tag list, another language, or mostly unknown words")
    if alone and result.status == MISMATCH:
        warn(f"left as it is, but it seems to be about another photo. Proposal: {result.proposal}")

    if args.json:
        text = outputs.as_json(photo, result)
    elif (args.output or args.write_back) and not args.trace:
        return
    else:
        text = printable(result.caption, "\n") if alone else f"{printable(photo)}\t{printable(result.caption)}"
        if args.trace:
            text = f"{show.trace(result)}\n{text}"

    if sys.stdout.isatty():
        tqdm.write(text)  # above the progress bar
    else:
        print(text, flush=True)
