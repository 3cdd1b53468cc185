"""The command line of `python sample.py`: read the rows, check everything, get the results, write them out."""

import argparse
import shlex
import sys
from argparse import Namespace
from collections import Counter
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from tqdm import tqdm

import cache
import cli
import records
import show
from cli import InputError, printable, some, warn
from photo_ids import photos_in
from records import Record
from result import CHANGED, FAILED, KEPT, MISMATCH, STATUSES, UNJUDGED, Result
from review import decisions, guards, outputs, page, prefix
from review.batch import Outcome, Outcomes, Run
from review.write_back import write_back
from text import words


def main() -> None:
    args = _arguments()
    cli.check_options(args.steps, args.caution)
    rows = _rows(args)
    paths = {} if args.reviewed else _photos(args, rows)
    guards.check(args, paths.values())

    outcomes = _from_decisions(args, rows) if args.reviewed else _from_model(args, rows, paths)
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


def _arguments() -> Namespace:
    parser = argparse.ArgumentParser(
        usage="%(prog)s (--image PATH [PATH ...] | --input PATH) [options]",
        description="Write a caption for a photo, or correct one; or check a whole data set.",
        formatter_class=lambda prog: argparse.HelpFormatter(prog, max_help_position=28),
    )
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--image", metavar="PATH", type=Path, nargs="+", help="photos, or folders of them")
    source.add_argument("--input", metavar="PATH", type=Path, help="a caption file, or a folder with captions")
    add = parser.add_argument
    add("--caption", metavar="TEXT", default="", help="correct this, instead of writing from scratch")
    add("--control", metavar="[SLOT:]WORD", nargs="+", default=[], help="words to hold, in this order")
    add("--prefix", metavar="TEXT", default="", help="put before written captions, and never edited")
    cli.add_model_arguments(parser)
    add("--compile", action="store_true", help="compile the sampler first, for a long run on a GPU")
    add("--trace", action="store_true", help="print each pass's edits, and the doubts")
    add("--json", action="store_true", help="print a line of JSON for each row")
    add("--output", metavar="FILE", type=Path, help="write COCO results, or a sheet if it ends in .csv")
    add("--html", metavar="FILE", type=Path, help="write a page to review the edits")
    add = parser.add_argument_group("with --input").add_argument
    add("--images", metavar="DIR", type=Path, help="its photos, if not beside it")
    add("--image-column", metavar="NAME", help="the column or key that names the photo")
    add("--caption-column", metavar="NAME", help="the column or key that holds the caption")
    add("--skip-existing", action="store_true", help="only write the captions that are missing")
    add("--reviewed", metavar="FILE", type=Path, help="take the captions from the page's export")
    add("--write-back", metavar="PATH", type=Path, help="write the input again, with its new captions")
    add("--cache-dir", metavar="DIR", type=Path, help="for what is embedded (default: your cache folder)")
    args = parser.parse_args()

    if args.input and (args.caption or args.control):
        parser.error("with --input, captions and control words come from its rows")
    for name in "image_column", "caption_column", "skip_existing", "reviewed", "write_back":
        if getattr(args, name) and not args.input:
            raise InputError(f"--{name.replace('_', '-')} needs --input, which takes a folder of photos too")
    if args.reviewed and (args.json or args.trace or args.html):
        raise InputError("--reviewed runs no model, so it has nothing for --json, --trace or --html")
    if args.reviewed and not (args.write_back or args.output):
        raise InputError("--reviewed needs --write-back or --output, to say where the captions go")
    if not args.prefix.isprintable():
        raise InputError(f"--prefix {args.prefix!r}: must be plain text on one line")
    return args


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


def _from_decisions(args: Namespace, rows: list[Record]) -> Outcomes:
    captions = decisions.read(args.reviewed, rows)
    for index, row in enumerate(rows):
        caption = captions.get(index, row.given)
        status = KEPT if caption == row.given else CHANGED
        if row.problem and status == KEPT:
            warn(row.problem)
            yield Outcome(index + 1, row, None, problem=row.problem)
        else:
            yield Outcome(index + 1, row, None, Result(words(caption), [], caption, status=status))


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
                entries.append(_entry(outcome))

    if args.html:
        page.write(args.html, entries, _next_command(args))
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


def _entry(outcome: Outcome) -> page.Entry:
    return page.Entry(
        row=outcome.number,
        image=str(outcome.row.image_id),
        original=outcome.row.given,
        photo=outcome.photo,
        result=outcome.result,
        problem=outcome.problem,
        prefix=outcome.prefix.strip(),
    )


def _next_command(args: Namespace) -> str:
    """The command that writes the page's export back, from the folder that this one was run in."""
    if not args.input:
        return ""
    installed = __name__.startswith("decap.")
    command = ["decap", "sample"] if installed else ["python", sys.argv[0]]
    # A file stays as it is, so that a later export still fits it. A folder's copy would need its photos too.
    target = args.input if args.input.is_dir() else args.input.with_stem(f"{args.input.stem}.fixed")
    flags = {
        "--input": args.input,
        "--image-column": args.image_column,
        "--caption-column": args.caption_column,
        "--reviewed": "decisions.json",
        "--write-back": args.write_back or target,
    }
    for flag, value in flags.items():
        if str(value).startswith("-"):  # or it would be read as a flag
            command.append(f"{flag}={value}")
        elif value:
            command += [flag, str(value)]
    return shlex.join(command)
