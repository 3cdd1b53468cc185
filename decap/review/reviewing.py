"""The command's two ends of a review: making the page, and taking in what was decided on it."""

import os
import re
import shlex
import sys
from argparse import Namespace
from collections.abc import Generator, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from decap import cli
from decap.cli import InputError, warn
from decap.english.text import words
from decap.files import splicing
from decap.files.guards import same
from decap.files.headers import Reading
from decap.files.records import Record, caption_files, find_photos
from decap.migrations import reviews
from decap.migrations.reading import OldRow, rows_as_in_0_2, unchanged
from decap.result import CHANGED, KEPT, Result
from decap.review import decisions, page, written
from decap.review.fates import Fate, fate_of
from decap.review.identity import Source, data_set_of
from decap.rows import Outcome, failed


def from_decisions(args: Namespace, rows: list[Record]) -> Generator[Outcome, None, None]:
    photos, old_rows = partial(_photos, args, rows), partial(_old_rows, args)
    captions = decisions.read(args.reviewed, rows, _source(args), photos, old_rows, args.other_data_set)
    changes = {index: caption for index, caption in captions.items() if caption != rows[index].given}
    unwritable = _unwritable(args, changes) if args.write_back else set()
    for index, row in enumerate(rows):
        caption = changes.get(index, row.given)
        problem = None if index in changes else row.problem
        if index in unwritable:
            cause = f"{caption[:200]!r} would not be read again as this row's one caption, so it is not written"
            problem = row.problem or f"{args.input}: row {index + 1} ({row.image_id}): {cause}"
        if problem:
            warn(problem)
            yield replace(failed(row, problem), number=index + 1)
        else:
            status = CHANGED if index in changes else KEPT
            yield Outcome(row, Result(words(caption), [], caption, status=status), number=index + 1)


def _unwritable(args: Namespace, changes: dict[int, str]) -> set[int]:
    """A person may type what the input's layout can't hold, such as a list. That must not cost the other rows."""
    found, first = set(), 0
    for file in caption_files(args.input, Reading(args.image_column, args.caption_column, lenient=True)):
        own = {number: changes[first + number] for number in range(len(file.records)) if first + number in changes}
        found |= {first + number for number in splicing.unwritable(file, own)}
        first += len(file.records)
    return found


def _photos(args: Namespace, rows: list[Record]) -> dict[Any, Path]:
    try:
        return find_photos(rows, args.images or (args.input if args.input.is_dir() else args.input.parent))
    except InputError as error:  # a name could be several photos
        warn(f"{error}. No photo's content is compared")
        return {}


def _old_rows(args: Namespace) -> list[OldRow]:
    try:
        return rows_as_in_0_2(args.input, args.image_column, args.caption_column)
    except InputError:  # 0.2 couldn't read this input, so it has no decisions on it
        return []


def write_page(args: Namespace, outcomes: list[Outcome], holds: Iterable[Path] = ()) -> None:
    in_place = bool(args.write_back) and same(args.write_back, args.input)
    ours = written.ours(args.input, [outcome.row for outcome in outcomes]) if args.input else set()
    entries = []
    for index, outcome in enumerate(outcomes):
        row, result = outcome.row, outcome.result
        entry = page.Entry(outcome.number, str(row.image_id), row.given, outcome.photo, result, result.problem or "")
        entry.prefix, entry.column, entry.ours = outcome.prefix.strip(), row.column, index in ours
        entry.applied = in_place and fate_of(row.given, result, prefix=args.prefix) == Fate.CHANGES
        entries.append(entry)
    source = _source(args)
    of_0_2 = _as_in_0_2(args, outcomes)
    page.write(args.html, entries, _next_command(args, source), source=source, of_0_2=of_0_2, holds=holds)


def _source(args: Namespace) -> Source:
    paths = [args.input] if args.input else args.image
    path = Path(os.path.abspath(paths[0]))
    name = f"{path.name} ({args.caption_column})" if args.caption_column else path.name
    return Source(name, str(path), data_set_of(*paths), args.prefix.strip())


def _as_in_0_2(args: Namespace, outcomes: list[Outcome]) -> dict[str, Any]:
    rows = [outcome.row for outcome in outcomes]
    old_rows = _old_rows(args) if args.input else unchanged(rows)
    photos = {outcome.row.image_id: outcome.photo for outcome in outcomes}
    passed_over = [Record(old.image_id) for old in old_rows if old.image_id not in photos]  # such as masks
    if passed_over:
        photos.update(_photos(args, passed_over))
    return reviews.for_page(old_rows, rows, photos)


def _next_command(args: Namespace, source: Source) -> str:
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
