"""The command's two ends of a review: making the page, and taking in what was decided on it."""

import os
import re
import shlex
import sys
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

from decap import cli
from decap.cli import InputError, warn
from decap.english.text import words
from decap.files.records import Record, find_photos
from decap.migrations import reviews
from decap.migrations.reading import OldRow, rows_as_in_0_2
from decap.result import CHANGED, KEPT, Result
from decap.review import decisions, page
from decap.review.batch import Outcome, Outcomes


def from_decisions(args: Namespace, rows: list[Record]) -> Outcomes:
    captions = decisions.read(args.reviewed, rows, partial(_photos, args, rows), partial(_old_rows, args))
    for index, row in enumerate(rows):
        caption = captions.get(index, row.given)
        status = KEPT if caption == row.given else CHANGED
        if row.problem and status == KEPT:
            warn(row.problem)
            yield Outcome(index + 1, row, None, problem=row.problem)
        else:
            yield Outcome(index + 1, row, None, Result(words(caption), [], caption, status=status))


def _photos(args: Namespace, rows: list[Record]) -> dict[Any, Path]:
    try:
        return find_photos(rows, args.images or (args.input if args.input.is_dir() else args.input.parent))
    except InputError as error:  # a name could be several photos
        warn(f"{error}. Decisions are matched by the photos' names")
        return {}


def _old_rows(args: Namespace) -> list[OldRow]:
    try:
        return rows_as_in_0_2(args.input, args.image_column, args.caption_column)
    except InputError:  # 0.2 couldn't read this input, so it has no decisions on it
        return []


def write_page(args: Namespace, outcomes: list[Outcome]) -> None:
    source = _source(args, outcomes)
    page.write(args.html, [_entry(outcome, source) for outcome in outcomes], _next_command(args, source))


def _source(args: Namespace, outcomes: list[Outcome]) -> page.Source:
    path = Path(os.path.abspath(args.input or args.image[0]))
    name = f"{path.name} ({args.caption_column})" if args.caption_column else path.name
    if not args.input:
        return page.Source(name, str(path), args.prefix.strip())

    rows = [outcome.row for outcome in outcomes]
    old_rows = _old_rows(args)
    photos = {outcome.row.image_id: outcome.photo for outcome in outcomes}
    passed_over = [Record(old.image_id) for old in old_rows if old.image_id not in photos]  # such as masks
    if passed_over:
        photos.update(_photos(args, passed_over))
    return page.Source(name, str(path), args.prefix.strip(), reviews.for_page(old_rows, rows, photos))


def _entry(outcome: Outcome, source: page.Source) -> page.Entry:
    return page.Entry(
        row=outcome.number,
        image=str(outcome.row.image_id),
        original=outcome.row.given,
        photo=outcome.photo,
        result=outcome.result,
        problem=outcome.problem,
        prefix=outcome.prefix.strip(),
        column=outcome.row.column,
        source=source,
    )


def _next_command(args: Namespace, source: page.Source) -> str:
    """The command that writes the page's export back, from the folder that this one was run in."""
    if not args.input:
        return ""
    command = ["decap", "sample"] if cli.INSTALLED or cli.launched else ["python", sys.argv[0]]
    # A file is left as it is unless the user says otherwise. A folder's copy would need its photos too.
    target = args.input if args.input.is_dir() else args.input.with_stem(f"{args.input.stem}.fixed")
    flags = {
        "--input": args.input,
        "--images": args.images,
        "--image-column": args.image_column,
        "--caption-column": args.caption_column,
        "--reviewed": source.export_name(),
        "--write-back": args.write_back or target,
    }
    for flag, value in flags.items():
        if str(value).startswith("-"):  # or it would be read as a flag
            command.append(f"{flag}={value}")
        elif value:
            command += [flag, str(value)]
    return " ".join(_quoted(word, sys.platform == "win32") for word in command)


def _quoted(word: str, on_windows: bool) -> str:
    """In double quotes where those do, since Windows' cmd knows no others. Otherwise for this system's shell."""
    if re.fullmatch(r"[\w./:=+-]+", word):
        return word
    if not re.search(r'[$`\\!"%]', word):
        return f'"{word}"'
    if not on_windows:
        return shlex.quote(word)
    pieces = []
    for piece in word.split("%"):  # cmd looks for variables even within quotes
        piece = re.sub(r'(\\+)(?="|$)', r"\1\1", piece)  # a backslash before a quote would escape it
        pieces.append('"' + piece.replace('"', '""') + '"')
    return "^%".join(pieces)
